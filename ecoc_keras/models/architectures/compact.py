"""A small network for photographs that learns in few epochs, after Jordan's airbench (2024)."""

import math
from typing import Self

import numpy as np

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.profiles import Profile
from ecoc_keras.models.architecture import Builder, BuiltIn, Member, scaled
from ecoc_keras.settings import Count

# A larger image is brought down to about this many positions a side by the first layer's stride.
_POSITIONS = 40
_PATCHES = 200_000


class Compact(BuiltIn):
    name = "compact"
    description = "small and modern, for photographs of any size"
    recipe = "fast"

    widths: tuple[Count, ...] | None = None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        """Four members together cost about as much as one wide network."""
        return self.filled(widths=(32, 64, 96) if ensemble else (48, 128, 192))

    def widened(self, factor: float) -> Self:
        return self.but(widths=tuple(scaled(width, factor) for width in self.widths or ()))

    def logits(self, images: Tensor, member: Member) -> Tensor:
        make, x = Builder(member), _whitened(images, member)
        for width in self.widths or ():
            x = layers.MaxPooling2D([min(2, side) for side in x.shape[1:3]])(_convolved(make, x, width))
            x = _activated(_convolved(make, _activated(x), width))
        make.gain = 0.2
        return make.dense(layers.GlobalMaxPooling2D()(x), member.bits)


def _activated(x: Tensor) -> Tensor:
    return layers.Activation("relu")(layers.BatchNormalization(momentum=0.8, epsilon=1e-5, scale=False)(x))


def _convolved(make: Builder, x: Tensor, filters: int) -> Tensor:
    """It starts by passing its inputs on, so that the first steps train a shallow network."""
    layer, inputs = layers.Conv2D(filters, 3, padding="same", use_bias=False, kernel_initializer="zeros"), x.shape[-1]
    kernel = make.rng.uniform(-1, 1, (3, 3, inputs, filters)) / math.sqrt(9 * inputs)
    shared = min(inputs, filters)
    kernel[..., :shared] = 0
    kernel[1, 1, range(shared), range(shared)] = 1
    outputs = layer(x)
    layer.kernel.assign(kernel.astype(np.float32))
    return outputs


def _whitened(images: Tensor, member: Member) -> Tensor:
    """A fixed convolution onto the main directions of the images' patches, each scaled to unit variance."""
    stride = math.ceil(max(member.image_shape[:2]) / _POSITIONS)
    size, channels = [min(stride + 1, side) for side in member.image_shape[:2]], member.image_shape[2]
    examples = np.random.default_rng(0).random((8, *member.image_shape)) if member.examples is None else member.examples
    windows = np.lib.stride_tricks.sliding_window_view(examples, size, axis=(1, 2))[:, ::stride, ::stride]
    windows = windows[: max(1, _PATCHES // math.prod(windows.shape[1:3]))]
    patches = as_floats(windows).transpose(0, 1, 2, 4, 5, 3).reshape(-1, math.prod(size) * channels).astype(np.float64)
    variances, directions = np.linalg.eigh(np.cov(patches, rowvar=False))
    kernel = (directions / np.sqrt(np.maximum(variances, 0) + 3e-5))[:, ::-1][:, : 12 if stride == 1 else 24]
    kernel *= np.sign(np.sin(np.arange(1, len(kernel) + 1)) @ kernel)  # libraries differ in the signs that they give
    kernel = np.hstack([kernel, -kernel])  # both signs, so that the ReLU loses nothing
    layer = layers.Conv2D(kernel.shape[1], size, stride, activation="relu", trainable=False, dtype="float32")
    outputs = layer(images)
    layer.set_weights([kernel.reshape(*size, channels, -1), -patches.mean(axis=0) @ kernel])
    return outputs
