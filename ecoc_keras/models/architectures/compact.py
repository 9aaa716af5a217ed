"""A small network for photographs that learns in few epochs, after Jordan's airbench (2024)."""

import math
from typing import Self

import numpy as np

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.profiles import Profile
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers, scaled_units
from ecoc_keras.settings import Count

# The first layer's stride brings a larger image down to about this many positions a side.
_POSITIONS = 40
# The first layer is fitted to about this many patches of the training images.
_PATCHES = 200_000


class Compact(BuiltIn):
    """A fixed whitening layer, blocks of two convolutions with pooling between them, and global max pooling.

    Attributes:
        widths: The number of filters in each block.
    """

    name = "compact"
    description = "a small, modern network for photographs of any size"
    recipe = "fast"

    widths: tuple[Count, ...] | None = None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        # Four narrow members together cost about as much as one wide network.
        return self.filled(widths=(32, 64, 96) if ensemble else (48, 128, 192))

    def widened(self, factor: float) -> Self:
        return self.but(widths=tuple(scaled_units(width, factor) for width in self.widths or ()))

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Whiten the images, apply a block of two convolutions for each width, and pool the result into logits."""
        make = SeededLayers(member, gain=0.2)
        x = _whitened(images, member)
        for width in self.widths or ():
            pool_size = [min(2, length) for length in x.shape[1:3]]
            x = layers.MaxPooling2D(pool_size)(_identity_conv(x, width, make.rng))
            x = _normalised_relu(x)
            x = _normalised_relu(_identity_conv(x, width, make.rng))
        return make.dense(layers.GlobalMaxPooling2D()(x), member.bits)


def _normalised_relu(x: Tensor) -> Tensor:
    return layers.Activation("relu")(layers.BatchNormalization(momentum=0.8, epsilon=1e-5, scale=False)(x))


def _identity_conv(x: Tensor, filters: int, rng: np.random.Generator) -> Tensor:
    """Apply a 3x3 convolution whose first filters start by copying its inputs, so that the network starts shallow."""
    inputs = x.shape[-1]
    kernel = rng.uniform(-1, 1, (3, 3, inputs, filters)) / math.sqrt(9 * inputs)
    copied = min(inputs, filters)
    kernel[..., :copied] = 0
    kernel[1, 1, range(copied), range(copied)] = 1
    layer = layers.Conv2D(filters, 3, padding="same", use_bias=False, kernel_initializer="zeros")
    outputs = layer(x)
    layer.kernel.assign(kernel.astype(np.float32))
    return outputs


def _whitened(images: Tensor, member: Member) -> Tensor:
    """Apply a fixed convolution onto the principal components of the images' patches, each scaled to unit variance."""
    height, width, channels = member.image_shape
    stride = math.ceil(max(height, width) / _POSITIONS)
    size = [min(stride + 1, height), min(stride + 1, width)]
    patches = _patches(member, size, stride)

    variances, directions = np.linalg.eigh(np.cov(patches, rowvar=False))
    components = 12 if stride == 1 else 24
    kernel = (directions / np.sqrt(np.maximum(variances, 0) + 3e-5))[:, ::-1][:, :components]
    # Libraries differ in the signs that they give to eigenvectors, so each is turned to agree with one fixed vector.
    kernel *= np.sign(np.sin(np.arange(1, len(kernel) + 1)) @ kernel)
    kernel = np.hstack([kernel, -kernel])  # With both signs of each component, the ReLU loses nothing.

    layer = layers.Conv2D(kernel.shape[1], size, stride, activation="relu", trainable=False, dtype="float32")
    outputs = layer(images)
    layer.set_weights([kernel.reshape(*size, channels, -1), -patches.mean(axis=0) @ kernel])
    return outputs


def _patches(member: Member, size: list[int], stride: int) -> np.ndarray:
    """Return patches of the member's example images, or of noise if it has none, with one flattened patch in a row."""
    examples = np.random.default_rng(0).random((8, *member.image_shape)) if member.examples is None else member.examples
    windows = np.lib.stride_tricks.sliding_window_view(examples, size, axis=(1, 2))[:, ::stride, ::stride]
    windows = windows[: max(1, _PATCHES // math.prod(windows.shape[1:3]))]
    channels_last = as_floats(windows).transpose(0, 1, 2, 4, 5, 3)
    return channels_last.reshape(-1, math.prod(size) * member.image_shape[2]).astype(np.float64)
