"""Checking arrays of pixels: which axis is which, and which value means white.

Every array that enters the package is judged here, whether it comes from a file or from a caller. The argument
`source` of these functions is what to call the array in error messages.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.settings import described

_IMAGES_AT_A_TIME = 1024
_ROUNDING = 1e-6  # Floats may stray this far outside their range.


def as_array(source: str, values: Any) -> np.ndarray:
    """Return an array, a list or a tensor of any Keras backend as a NumPy array with at least one axis."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise EcocError(f"{source} can't be read as one array ({first_line(error)}). Pass a NumPy array.") from error
    if not array.ndim:
        raise EcocError(f"{source} must be an array with a row for each example; got {described(values)}.")
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def channels_last(source: str, images: np.ndarray) -> np.ndarray:
    """Return images in the shape (count, height, width, channels). They may have channels first, or none."""
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] not in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] > 4 or not images.size or images.dtype.kind not in "buif":
        raise EcocError(
            f"{source} has shape {images.shape} and type {images.dtype}. Images are numbers of shape "
            "(count, height, width) or (count, height, width, channels), with up to 4 channels: reshape flat rows."
        )
    return images


def white_of(source: str, arrays: Sequence[np.ndarray], pixel_max: float | None = None) -> float:
    """Return the one value that means white in all of these arrays: `pixel_max` if it is given, or 1, 255 or 65535.

    A range that fits none of these clearly is refused, since a wrong guess would silently darken every image.
    """
    ranges = [(float(images.min()), float(images.max())) for images in arrays]
    for images, ends in zip(arrays, ranges, strict=True):
        if not np.isfinite(ends).all():
            index = next(index for index, image in enumerate(images) if not np.isfinite(image).all())
            raise EcocError(f"{source}: image {index} contains NaN or infinity. Fix or remove it.")
    low, high = min(map(min, ranges)), max(map(max, ranges))
    if pixel_max is not None:
        require_range(source, low, high, pixel_max)
        return pixel_max
    types = {images.dtype.name for images in arrays}
    if low >= -_ROUNDING and high <= 1 + _ROUNDING:
        return 1
    if types == {"uint8"} or (low >= 0 and 127 < high <= 255):
        return 255
    if types == {"uint16"} and high > 32767:
        return 65535
    raise unclear_range(source, low, high)


def whites_of(
    source: str, splits: Sequence[np.ndarray], pixel_max: float | None, *, shared: bool | None = None
) -> list[float]:
    """Return the value that means white in each split. One may be in [0, 1] while the others are in bytes.

    With `shared` true, all splits get one value, and with it false, each gets its own without regard to the others.
    """
    if shared is not None:
        return [white_of(source, splits if shared else [images], pixel_max) for images in splits]
    above_one = [images.max() > 1 + _ROUNDING for images in splits]
    common = white_of(source, list(compress(splits, above_one)) or splits, pixel_max)
    whites = [
        common if pixel_max or is_above_one else white_of(source, [images])
        for images, is_above_one in zip(splits, above_one, strict=True)
    ]
    for images, white in zip(splits, whites, strict=True):
        if white != common and images.any() and np.isin(images, (0, 1)).all():
            raise EcocError(
                f"{source}: one split holds only 0 and 1, where another reaches {common:g}. It may be black and white, "
                f"or nearly black. Multiply it by {common:g} if 1 is white, or else pass --pixel-max {common:g}."
            )
    return whites


def require_range(source: object, low: float, high: float, white: float) -> None:
    """Refuse pixels from `low` to `high` unless they lie between 0 and `white`."""
    if not (low >= -_ROUNDING and high <= white * (1 + _ROUNDING)):
        raise EcocError(f"{source} has pixels from {low:g} to {high:g}, outside 0 to {white:g}. Check --pixel-max.")


def unclear_range(source: object, low: float, high: float) -> EcocError:
    """Return the error for pixels whose range doesn't show which value means white."""
    option = ", or give the value for white with --pixel-max (4095 for 12 bits, 65535 for 16)" if low >= 0 else ""
    return EcocError(
        f"{source} has an unclear pixel range, {low:g} to {high:g}. "
        f"Scale it to floats in [0, 1] or bytes in [0, 255]{option}."
    )


def as_bytes(images: np.ndarray, white: float) -> np.ndarray:
    """Scale pixels from the range 0 to `white` into bytes."""
    if images.dtype == np.uint8 and white == 255:
        return images
    result = np.empty(images.shape, np.uint8)
    # Working in blocks avoids a second copy of the whole data set as floats.
    for start in range(0, len(images), _IMAGES_AT_A_TIME):
        block = slice(start, start + _IMAGES_AT_A_TIME)
        result[block] = np.rint(images[block].astype(np.float32) * (255 / white))
    return result


def as_floats(images: np.ndarray) -> np.ndarray:
    """Return pixels as float32 in [0, 1]. They must be checked already, and so be bytes or floats in [0, 1]."""
    return images.astype(np.float32) / 255 if images.dtype == np.uint8 else images.astype(np.float32, copy=False)


def checked_pixels(values: Any) -> np.ndarray:
    """Check a caller's images, and return them with channels last, as bytes or as floats in [0, 1]."""
    images = channels_last("images", as_array("images", values))
    white = white_of("images", [images])
    if images.dtype == np.uint8 and white == 255:
        return images
    return np.clip(images.astype(np.float32) / np.float32(white), 0, 1)
