"""Turning arrays of any pixel range, axis order and kind of label into a data set of bytes and class numbers."""

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.labels import encode_labels
from ecoc_keras.data.pixels import as_bytes, channels_last, whites_of
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.data.resizing import resized, shrunk_size
from ecoc_keras.errors import EcocError


def from_arrays(source: str, given: dict[Side, Split], class_names: np.ndarray | None, options: ReadOptions) -> RawData:
    """Turn each split's images into bytes of one size, and its labels into class numbers.

    `source` names the data in error messages, and `class_names` is the file's own list of classes, if it has one.
    """
    given_labels = [split.labels for split in given.values()]
    labels, names = encode_labels(source, given_labels, class_names, by_name=bool(options.labels_by_name))
    images = [channels_last(source, split.images) for split in given.values()]
    whites = whites_of(source, images, options.pixel_max, shared=options.one_white)
    size = options.image_size or shrunk_size((images[0].shape[1], images[0].shape[2]), options.longest_side)
    splits = {}
    for side, pixels, white, numbers in zip(given, images, whites, labels, strict=True):
        if not options.unchecked_pixels:
            _require_ordinary_images(source, pixels, white)
        splits[side] = Split(resized(source, as_bytes(pixels, white), size), numbers, groups=given[side].groups)
    ordered = class_names is not None or given_labels[0].dtype.kind not in "SU"
    return RawData.of(splits, names, ordered=ordered, pixel_max=min(whites) if min(whites) > 255 else options.pixel_max)


def _require_ordinary_images(source: str, images: np.ndarray, white: float) -> None:
    """Refuse an array that may hold flat rows, or a last channel that may be something other than transparency."""
    height, width, bands = images.shape[1:]
    if min(height, width) < limits.MIN_SIDE:
        raise EcocError(
            f"{source} has images of {height}x{width}, too thin for pictures. "
            "If they are flat rows, reshape them to (count, height, width, channels)."
        )
    if bands in (2, 4) and (images[..., -1] != white).any():
        raise EcocError(
            f"{source} has {bands} bands, and the last may be transparency or a measurement such as infrared. "
            f"Models take 1 or 3: keep those that you want, as with images[..., :{bands - 1}], "
            "or lay transparent images on a background first."
        )
