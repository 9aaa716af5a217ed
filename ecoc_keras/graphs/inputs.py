"""From our images, which are channels last and in [0, 1], to the input that a user's model takes.

A model may take flat vectors, grey images without a channel axis, channels first, or pixels from 0 to 255.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
from keras import layers
from numpy.typing import ArrayLike

from ecoc_keras.backend import Tensor
from ecoc_keras.errors import EcocError, require_whole

# A shape without its batch axis. A side that may have any length is None.
type Shape = tuple[int | None, ...]
_UNKNOWN = (None, None, None)


def declared_shape(model: keras.Model) -> Shape | None:
    """Return the model's input shape without the batch axis, or None for a model that doesn't declare one."""
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise EcocError(f"The model has {len(inputs)} inputs. Pass one that takes images alone.")
    return tuple(inputs[0].shape[1:]) if inputs else None


def implied_shape(declared: Shape | None) -> Shape:
    """Return the height, width and channels that an input shape stands for, with None for each that it leaves open.

    >>> implied_shape((784,)), implied_shape((28, 28)), implied_shape((3, 32, 32))
    ((28, 28, 1), (28, 28, 1), (32, 32, 3))
    """
    if declared is None or declared == (None,):
        return _UNKNOWN
    if len(declared) == 1 and declared[0]:
        # A flat input is taken to be a square image, in grey or in colour.
        for channels in (1, 3):
            side = math.isqrt(declared[0] // channels)
            if side * side * channels == declared[0]:
                return side, side, channels
        return _UNKNOWN
    if is_channels_first(declared):
        return *declared[1:], declared[0]
    return (*declared, 1)[:3]


def required_size(declared: Shape | None) -> tuple[int, int] | None:
    """Return the height and width that a model with this input shape needs, or None if the shape doesn't fix them.

    A flat input doesn't fix them: it says how many pixels there are, but not how they are arranged.
    """
    height, width, _ = implied_shape(declared)
    return (height, width) if height and width and declared and len(declared) > 1 else None


@dataclass(frozen=True)
class InputAdapter:
    """Converts our images to a model's input.

    Attributes:
        image_shape: The height, width and channels of our images.
        input_shape: The shape in which the model takes one image.
        pixel_scale: The value that the model expects for white, usually 1 or 255.
    """

    image_shape: tuple[int, ...]
    input_shape: tuple[int, ...]
    pixel_scale: float

    @classmethod
    def of(cls, model: keras.Model, image_shape: Sequence[int] | None, pixel_scale: float) -> InputAdapter:
        """Return the adapter for a model. Without `image_shape`, the model's input shape must say what it is."""
        declared = declared_shape(model)
        implied = implied_shape(declared)
        if image_shape is None and None in implied:
            raise EcocError(
                f"The model's input shape is {declared or 'unknown'}. Pass image_shape=(height, width, channels)."
            )
        shape = _checked_image_shape(implied if image_shape is None else image_shape)
        return cls(shape, shape if declared is None else _arranged_like(declared, shape), pixel_scale)

    @property
    def changes_nothing(self) -> bool:
        """Whether the model takes our images as they are."""
        return self.pixel_scale == 1 and self.input_shape == self.image_shape

    def __call__(self, images: Tensor) -> Tensor:
        """Return the model's input for a batch of images, which may be symbolic or real."""
        if self.pixel_scale != 1:
            images = layers.Rescaling(self.pixel_scale, dtype="float32")(images)
        if self.input_shape == self.image_shape:
            return images
        if len(self.input_shape) == 3:
            return layers.Permute((3, 1, 2), dtype="float32")(images)
        return layers.Reshape(self.input_shape, dtype="float32")(images)


@dataclass(frozen=True)
class Standardisation:
    """The preparation `(white * pixel - mean) / std` that a model's images had in training, for pixels in [0, 1].

    `mean` and `std` hold one number, or one for each of red, green and blue. With `bgr`, the colours are then reversed.
    """

    white: float = 1
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    bgr: bool = False

    @classmethod
    def of(cls, white: float | None, mean: ArrayLike | None, std: ArrayLike | None, bgr: bool) -> Self | None:
        """Return the preparation that a user's options describe, or None if they ask for a pixel scale at most."""
        if mean is None and std is None and not bgr:
            return None
        means, stds = np.ravel(0 if mean is None else mean), np.ravel(1 if std is None else std)
        if not (np.isfinite(means).all() and np.isfinite(stds).all() and (stds > 0).all()):
            raise EcocError(f"The mean must be finite, and std above zero; got {means.tolist()} and {stds.tolist()}.")
        if white is None and means.max(initial=0) > 1:
            raise EcocError(
                f"A mean of {means.max():g} is brighter than white, since pixels run from 0 to 1. If the model's ran "
                "from 0 to 255, pass --pixel-scale 255 too."
            )
        return cls(white or 1, tuple(means.tolist()), tuple(stds.tolist()), bgr)

    @property
    def scale(self) -> np.ndarray:
        return self.white / np.array(self.std)

    @property
    def offset(self) -> np.ndarray:
        return -np.array(self.mean) / np.array(self.std)

    def __call__(self, images: Tensor) -> Tensor:
        """Prepare a batch of images, which may be symbolic or real."""
        prepared = layers.Rescaling(self.scale.squeeze().tolist(), self.offset.squeeze().tolist(), dtype="float32")(
            images
        )
        return prepared[..., ::-1] if self.bgr else prepared

    def in_front_of(self, model: keras.Model, image_shape: tuple[int, ...]) -> keras.Model:
        """Return a model that takes our images, prepares them, and passes them to `model`."""
        channels = image_shape[-1]
        if not {len(self.mean), len(self.std)} <= {1, channels} or (self.bgr and channels != 3):
            raise EcocError(
                f"The model takes images with {channels} channel(s). Give --mean and --std one number, or one for "
                "each channel, and give --bgr only for colour."
            )
        images = keras.Input(image_shape)
        return keras.Model(images, model(InputAdapter.of(model, image_shape, 1)(self(images))))


def is_channels_first(declared: Shape) -> bool:
    """Return whether an input shape has the channels before the height and the width."""
    return len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 3)


def _checked_image_shape(given: object) -> tuple[int, ...]:
    if not isinstance(given, Sequence) or len(given) != 3:
        raise EcocError(f"image_shape is (height, width, channels); got {given!r}.")
    for side in given:
        require_whole("Each part of image_shape", side)
    return tuple(map(int, given))


def _arranged_like(declared: Shape, image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that an image has once it is laid out as the model declares. Refuse it if it doesn't fit."""
    height, width, channels = image_shape
    arranged = image_shape
    if len(declared) == 1:
        arranged = (height * width * channels,)
    elif len(declared) == 2 and channels == 1:
        arranged = (height, width)
    elif is_channels_first(declared):
        arranged = (channels, height, width)
    sides_fit = all(wanted in (None, side) for wanted, side in zip(declared, arranged, strict=False))
    if len(arranged) != len(declared) or not sides_fit:
        raise EcocError(f"The model takes inputs of shape {declared}, which images of {image_shape} don't fit.")
    return arranged
