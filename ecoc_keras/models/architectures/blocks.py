"""The layers and sizes that our architectures share."""

import math

import numpy as np

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architecture import Member


class SeededLayers:
    """Applies new layers to symbolic tensors, with initial weights that are the same on every backend.

    The kernels are drawn by NumPy from Glorot's uniform distribution, since Keras's initialisers give other numbers on
    each backend.

    Args:
        member: The member that is being built. Its seed and its index decide the weights.
        gain: A factor on the initial kernels.
    """

    def __init__(self, member: Member, gain: float = 1.0) -> None:
        self.rng = np.random.default_rng((member.seed, member.index))
        self.gain = gain

    def conv(
        self, x: Tensor, filters: int, size: int = 3, stride: int = 1, activation: str | None = "elu", branches: int = 1
    ) -> Tensor:
        """Apply a convolution with "same" padding. With several `branches`, one layer holds that many of them."""
        layer = layers.Conv2D(
            filters * branches, size, stride, "same", activation=activation, kernel_initializer="zeros"
        )
        return self._initialised(layer, x, size * size * (x.shape[-1] + filters))

    def dense(self, x: Tensor, units: int, activation: str | None = None) -> Tensor:
        return self._initialised(layers.Dense(units, activation, kernel_initializer="zeros"), x, x.shape[-1] + units)

    def branch_dense(self, x: Tensor, units: int, activation: str | None = None) -> Tensor:
        """Apply a separate dense layer to each branch, as one operation.

        `x` has the shape (batch, branches, inputs) or (batch, positions, branches, inputs). The result has the shape
        (batch, branches, units).
        """
        equation = "bpki,kpio->bko" if len(x.shape) == 4 else "bki,kio->bko"
        branches = x.shape[-2]
        layer = layers.EinsumDense(equation, (branches, units), activation, "ko", kernel_initializer="zeros")
        return self._initialised(layer, x, math.prod(x.shape[1:]) // branches + units)

    def _initialised(self, layer: layers.Layer, x: Tensor, fan_in_and_out: int) -> Tensor:
        """Apply a new layer to `x`, and then fill its kernel from Glorot's uniform distribution."""
        outputs = layer(x)
        limit = self.gain * math.sqrt(6 / fan_in_and_out)
        layer.kernel.assign(self.rng.uniform(-limit, limit, layer.kernel.shape).astype(np.float32))
        return outputs


def scaled_units(units: int, factor: float | None) -> int:
    """Return `units` times `factor`, rounded to a multiple of four, which processors handle best."""
    return 4 * max(1, round(units * (factor or 1) / 4))


def stage_count(images: Tensor) -> int:
    """Return how many times the paper's networks halve an image: three times, or more for one above 32 pixels."""
    return max(3, math.ceil(math.log2(max(images.shape[1:3]) / 4)))


def flattened(x: Tensor) -> Tensor:
    """Flatten feature maps. Large ones are first pooled to at most 8x8, so that the next dense layer stays small."""
    factor = math.ceil(max(x.shape[1:3]) / 8)
    return layers.Flatten()(x if factor == 1 else layers.AveragePooling2D(factor, padding="same")(x))
