"""Data sets in `.npz` files."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ecoc_keras import files, limits
from ecoc_keras.data import resizing as pictures
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.labels import encode_labels, flat_labels
from ecoc_keras.data.pixels import as_bytes, channels_last, whites_of
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

_NOUNS = (("x", "y"), ("images", "labels"), ("data", "labels"), ("data", "target"), ("images", "target"))
_SPLIT_NAMES = {Side.TRAIN: ("train", ""), Side.TEST: ("test",), Side.VALIDATION: ("val", "valid", "validation")}
_PATTERNS = ("{noun}_{split}", "{split}_{noun}", "{split}{noun}", "{noun}{split}")


def _pair(keys: Sequence[str], *splits: str) -> tuple[str, str] | None:
    pairs = (
        (pattern.format(noun=images, split=split), pattern.format(noun=labels, split=split))
        for split in splits
        for images, labels in _NOUNS
        for pattern in _PATTERNS
    )
    return next((pair for pair in pairs if set(pair) <= set(keys)), None)


def read_users_arrays(path: Path) -> dict[str, np.ndarray]:
    """By lower-case name. Pickles and oversized arrays are refused from their headers, before any is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                _check_header(f"{path}: {name[:-4]}", archive, name)
        return {key.lower(): value for key, value in files.read_arrays(path).items()}
    except EcocError:
        raise
    except files.UNREADABLE as error:
        raise files.damaged(path, error, "Save it again with numpy.savez.") from error


def _check_header(source: str, archive: zipfile.ZipFile, name: str) -> None:
    with archive.open(name) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise EcocError(
            f"{source} holds pickled Python objects, which are never loaded. "
            "Save numbers or strings, as with labels.astype(str)."
        )
    limits.check_data_size(source, shape, dtype.itemsize)


def read_npz(path: Path, reading: Reading) -> RawData:
    """Read the images and labels of each split in an `.npz` file."""
    arrays = read_users_arrays(path)
    keys = list(arrays)
    found = {side: _pair(keys, *names) for side, names in _SPLIT_NAMES.items()}
    pairs = {Side.TRAIN: ("arr_0", "arr_1")} if keys == ["arr_0", "arr_1"] else {s: p for s, p in found.items() if p}
    if not pairs or (Side.TRAIN not in pairs and not reading.all_test):
        raise EcocError(
            f"{path} holds {', '.join(keys) or 'nothing'}. Name the arrays images and labels, "
            "or x_train, y_train, x_test and y_test."
        )
    if len(pairs) == 1 and Side.TEST not in pairs and (halves := [key for key in keys if "test" in key]):
        raise EcocError(f"{path}: {halves[0]} has no partner. Name the test arrays x_test and y_test.")
    if Side.TRAIN not in pairs:  # All images are wanted as test images, so the name of their split doesn't matter.
        pairs = {Side.TRAIN: next(iter(pairs.values()))}
    group_keys = _group_keys(keys, pairs, reading.groups)
    used = {"class_names", *group_keys.values(), *(key for pair in pairs.values() for key in pair)}
    if unused := set(keys) - used:
        say(f"Left out of {path}: {', '.join(sorted(unused))}.")
    splits = {}
    for side, (image_key, label_key) in pairs.items():
        for key in filter(None, (label_key, group_keys.get(side))):
            if arrays[key].shape[:1] != arrays[image_key].shape[:1]:
                images, others = (len(np.atleast_1d(arrays[name])) for name in (image_key, key))
                raise EcocError(f"{path}: {image_key} has {images} images but {key} has {others} labels.")
        groups = flat_labels(str(path), arrays[group_keys[side]]).astype(str) if group_keys else None
        splits[side] = Split(arrays.pop(image_key), arrays.pop(label_key), groups=groups)
    return from_arrays(str(path), splits, arrays.get("class_names"), reading)


def _group_keys(keys: Sequence[str], sides: Iterable[Side], name: str | None) -> dict[Side, str]:
    """Return the array that --groups names in each split, such as patient_train. It is empty unless all have one."""
    found = {}
    for side in sides:
        spelt = (each.format(noun=name, split=split).lower() for split in _SPLIT_NAMES[side] for each in _PATTERNS)
        if name is None or (key := next((key for key in spelt if key in keys), None)) is None:
            return {}
        found[side] = key
    return found


def from_arrays(source: str, given: dict[Side, Split], class_names: np.ndarray | None, reading: Reading) -> RawData:
    """Turn each split's images into bytes of one size, and its labels into class numbers."""
    labels = [split.labels for split in given.values()]
    numbers, names = encode_labels(source, labels, class_names, by_name=bool(reading.labels_by_name))
    images = [channels_last(source, split.images) for split in given.values()]
    whites = whites_of(source, images, reading.pixel_max, shared=reading.one_white)
    size = reading.image_size or pictures.shrunk_size((images[0].shape[1], images[0].shape[2]), reading.longest_side)
    splits = {}
    for (side, split), pixels, white, own in zip(given.items(), images, whites, numbers, strict=True):
        if not reading.unchecked_pixels:
            _require_pictures(source, pixels, white)
        splits[side] = Split(pictures.resized(source, as_bytes(pixels, white), size), own, groups=split.groups)
    ordered = class_names is not None or labels[0].dtype.kind not in "SU"
    return RawData.of(splits, names, ordered=ordered, pixel_max=min(whites) if min(whites) > 255 else reading.pixel_max)


def _require_pictures(source: str, images: np.ndarray, white: float) -> None:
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
