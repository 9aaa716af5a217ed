"""Random changes to the training images. They are made inside the compiled loop, and aren't part of the saved model."""

import math

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.data.profiles import Augmentation
from ecoc_keras.data.resizing import LUMINANCE

# The authors' scripts move an image like this before they blend it into another.
_BEFORE_BLENDING = Augmentation(degrees=180, shift=1 / 8, as_released=True)


def augment(
    images: Tensor,
    rows: Tensor,
    turns: Tensor,
    settings: Augmentation,
    seed: keras.random.SeedGenerator,
    grey: bool = False,
) -> Tensor:
    """Return a batch of images that are flipped, moved, cropped, lit differently, partly erased, noised and blended.

    That is their order. With `settings.as_released`, which follows the code that the paper's authors released, the
    noise comes first.

    Args:
        images: All training images as bytes, of shape (count, height, width, channels).
        rows: The indices of the batch's images, of shape (batch,).
        turns: For each of those, a number that goes up by one each time that the image is used.
        settings: The changes to make.
        seed: The source of the random numbers.
        grey: Whether to turn colour images grey first.

    Returns:
        float32 images in [0, 1].
    """
    if len(images.shape) == 2:  # These are features, and their images were augmented before they were computed.
        return ops.take(images, rows, axis=0)
    batch = _take_as_floats(images, rows)
    if grey and batch.shape[-1] == 3:
        batch = ops.matmul(batch, LUMINANCE[:, None])
    # Each of these has a uniform number in [0, 1) for each image.
    mirror, angle, across, down, left, top, partner = ops.unstack(keras.random.uniform((7, rows.shape[0]), seed=seed))
    if settings.as_released:
        batch = _add_noise(batch, settings.noise, seed)
    if settings.flip:
        is_mirrored = turns % 2 == 1 if settings.flips_alternate else mirror < 0.5
        batch = ops.where(is_mirrored[:, None, None, None], ops.flip(batch, 2), batch)
    if settings.degrees or settings.shift:
        batch = _rotate_and_shift(batch, settings, angle, across, down)
    if settings.crop:
        batch = _crop(batch, settings.crop, seed)
    if settings.brightness or settings.colour:
        batch = _change_the_light(batch, settings, seed)
    if settings.erase:
        in_rows = _erased_span(batch.shape[1], settings.erase, top)
        in_columns = _erased_span(batch.shape[2], settings.erase, left)
        batch = ops.where((in_rows[:, :, None] & in_columns[:, None])[..., None], 0.5, batch)
    if not settings.as_released:
        batch = _add_noise(batch, settings.noise, seed)
    if settings.blend:
        if settings.as_released:
            others = _shuffled_and_turned(batch, partner, seed)
        else:
            others = _take_as_floats(images, _whole_number_below(ops.shape(images)[0], partner))
        batch = (1 - settings.blend) * batch + settings.blend * others
    return ops.clip(batch, 0, 1)


def _take_as_floats(images: Tensor, rows: Tensor) -> Tensor:
    return ops.cast(ops.take(images, rows, axis=0), "float32") / 255


def _add_noise(batch: Tensor, deviation: float, seed: keras.random.SeedGenerator) -> Tensor:
    return batch + deviation * keras.random.normal(batch.shape, seed=seed) if deviation else batch


def _crop(batch: Tensor, share: float, seed: keras.random.SeedGenerator) -> Tensor:
    """Resize a random window on each image to the image's size. Beyond the image, its edges are repeated."""
    count, height, width, _ = batch.shape
    growth, across, down = ops.unstack(keras.random.uniform((3, count), -share, share, seed=seed))
    left, top = (across - growth) * (width - 1) / 2, (down - growth) * (height - 1) / 2
    zero = ops.zeros_like(growth)
    transforms = ops.stack([1 + growth, zero, left, zero, 1 + growth, top, zero, zero], axis=1)
    return ops.image.affine_transform(batch, transforms, "bilinear", "nearest")


def _change_the_light(batch: Tensor, settings: Augmentation, seed: keras.random.SeedGenerator) -> Tensor:
    """Change each image's gamma, its exposure and the balance of its colours at random."""

    def factors(change: float, channels: int = 1) -> Tensor:
        return (1 + change) ** keras.random.uniform((batch.shape[0], 1, 1, channels), -1, 1, seed=seed)

    toned = ops.maximum(batch, 0) ** factors(settings.brightness / 2)
    lit = toned * factors(settings.brightness)
    return ops.minimum(lit * factors(settings.colour, 3) if batch.shape[3] == 3 else lit, 1)


def _shuffled_and_turned(batch: Tensor, uniform: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
    """Return the images that the paper's code blends into a batch: the batch itself, shuffled and freely rotated."""
    shuffled = ops.take(batch, ops.argsort(uniform), axis=0)
    angle, across, down = ops.unstack(keras.random.uniform((3, batch.shape[0]), seed=seed))
    return ops.clip(_rotate_and_shift(shuffled, _BEFORE_BLENDING, angle, across, down), 0, 1)


def _whole_number_below(limit: Tensor, uniform: Tensor) -> Tensor:
    """Turn uniform numbers in [0, 1) into whole numbers from 0 to `limit - 1`."""
    return ops.minimum(ops.cast(uniform * ops.cast(limit, "float32"), "int32"), limit - 1)


def _erased_span(length: int, share: float, uniform: Tensor) -> Tensor:
    """Return which pixels along one side each image's erased patch covers, as booleans of shape (batch, length)."""
    size = round(share * length)
    from_start = ops.arange(length) - _whole_number_below(length - size + 1, uniform)[:, None]
    return (from_start >= 0) & (from_start < size)


def _rotate_and_shift(batch: Tensor, settings: Augmentation, angle: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Rotate each image about its middle, and shift it. The last three arguments are uniform numbers in [0, 1)."""
    _, height, width, _ = batch.shape

    def shift(side: int, uniform: Tensor) -> Tensor:
        reach = round(settings.shift * side)  # Shifts are whole pixels, since a fraction would blur every image.
        return ops.cast(_whole_number_below(2 * reach + 1, uniform) - reach, "float32")

    radians = (2 * angle - 1) * math.radians(settings.degrees)
    cos, sin, zero = ops.cos(radians), ops.sin(radians), ops.zeros_like(radians)
    middle_x, middle_y = (width - 1) / 2, (height - 1) / 2
    # These two rows of a matrix say where each pixel of the result is taken from.
    from_x = (cos, -sin, middle_x - cos * middle_x + sin * middle_y + shift(width, across))
    from_y = (sin, cos, middle_y - sin * middle_x - cos * middle_y + shift(height, down))
    transforms = ops.stack([*from_x, *from_y, zero, zero], axis=1)
    if settings.as_released:  # The noise has been added already, and interpolating would smooth it.
        return ops.image.affine_transform(batch, transforms, "nearest", "constant", 0.5)
    return ops.image.affine_transform(batch, transforms, "bilinear" if settings.degrees else "nearest", "nearest")
