"""Layers for our own architectures, whose initial weights follow from one seed on any backend."""

import math

import numpy as np

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architecture import Architecture, Member


class Builder:
    def __init__(self, member: Member, gain: float = 1.0) -> None:
        self.rng, self.gain = np.random.default_rng((member.seed, member.index)), gain

    def _glorot(self, layer: "layers.Layer", x: Tensor, fans: int) -> Tensor:
        outputs, limit = layer(x), self.gain * math.sqrt(6 / fans)
        layer.kernel.assign(self.rng.uniform(-limit, limit, layer.kernel.shape).astype(np.float32))
        return outputs

    def conv(
        self, x: Tensor, filters: int, size: int = 3, stride: int = 1, activation: str | None = "elu", branches: int = 1
    ) -> Tensor:
        layer = layers.Conv2D(
            filters * branches, size, stride, "same", activation=activation, kernel_initializer="zeros"
        )
        return self._glorot(layer, x, size * size * (x.shape[-1] + filters))

    def dense(self, x: Tensor, units: int, activation: str | None = None) -> Tensor:
        return self._glorot(layers.Dense(units, activation, kernel_initializer="zeros"), x, x.shape[-1] + units)

    def branch_dense(self, x: Tensor, units: int, activation: str | None = None) -> Tensor:
        """A separate dense layer for each branch (the axis before the last), as one operation."""
        equation = "bpki,kpio->bko" if len(x.shape) == 4 else "bki,kio->bko"
        branches = x.shape[-2]
        layer = layers.EinsumDense(equation, (branches, units), activation, "ko", kernel_initializer="zeros")
        return self._glorot(layer, x, math.prod(x.shape[1:]) // branches + units)


class BuiltIn(Architecture):
    @property
    def members_are_alike(self) -> bool:
        return True


def scaled(units: int, factor: float | None) -> int:
    """To a multiple of four, which processors work in."""
    return 4 * max(1, round(units * (factor or 1) / 4))


def halvings(images: Tensor) -> int:
    """The paper's three, and more for images larger than its own."""
    return max(3, math.ceil(math.log2(max(images.shape[1:3]) / 4)))


def flattened(x: Tensor) -> Tensor:
    """The feature maps of large images are pooled first, so that the dense layer after them stays the same size."""
    factor = math.ceil(max(x.shape[1:3]) / 8)
    return layers.Flatten()(x if factor == 1 else layers.AveragePooling2D(factor, padding="same")(x))
