"""Data sets in `.npz` files."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecoc_keras import files, limits
from ecoc_keras.data import images as pictures
from ecoc_keras.data.dataset import RawData, Split
from ecoc_keras.data.labels import encode_labels
from ecoc_keras.data.pixels import as_bytes, channels_last, white_of
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

_NOUNS = (("x", "y"), ("images", "labels"), ("data", "labels"), ("data", "target"), ("images", "target"))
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
    arrays = read_users_arrays(path)
    keys = list(arrays)
    train = _pair(keys, "train", "") or (("arr_0", "arr_1") if keys == ["arr_0", "arr_1"] else None)
    test = _pair(keys, "test", "val", *(() if reading.first_format else ("valid", "validation")))
    if train is None and not (reading.all_test and test):
        raise EcocError(
            f"{path} holds {', '.join(keys) or 'nothing'}. Name the arrays images and labels, "
            "or x_train, y_train, x_test and y_test."
        )
    if test is None and (halves := [key for key in keys if "test" in key]):
        raise EcocError(f"{path}: {halves[0]} has no partner. Name the test arrays x_test and y_test.")
    pairs = [pair for pair in (train, test) if pair]
    if unused := set(keys) - {key for pair in pairs for key in pair} - {"class_names"}:
        say(f"Left out of {path}: {', '.join(sorted(unused))}.")
    for key, label_key in pairs:
        if arrays[key].shape[:1] != arrays[label_key].shape[:1]:
            counts = (np.atleast_1d(arrays[name]).shape[0] for name in (key, label_key))
            raise EcocError(f"{path}: {key} has {next(counts)} images but {label_key} has {next(counts)} labels.")
    images, labels = ([arrays.pop(key) for key in column] for column in zip(*pairs, strict=True))
    return from_arrays(str(path), images, labels, arrays.get("class_names"), reading)


def from_arrays(
    source: str, images: list[np.ndarray], labels: list[np.ndarray], class_names: np.ndarray | None, reading: Reading
) -> RawData:
    """From the images and labels of one split, or of the training and the test split."""
    indices, names = encode_labels(source, labels, class_names, by_name=reading.first_format)
    images = [channels_last(source, each) for each in images]
    if reading.first_format:
        whites = [white_of(source, [each]) for each in images]
    else:
        whites = [white_of(source, images, reading.pixel_max)] * len(images)
        for each in images:
            _require_pictures(source, each, whites[0])
    size = reading.image_size or pictures.shrunk_size((images[0].shape[1], images[0].shape[2]), reading.longest_side)
    splits = [
        Split(pictures.resized(source, as_bytes(each, white), size), own)
        for each, white, own in zip(images, whites, indices, strict=True)
    ]
    ordered = class_names is not None or labels[0].dtype.kind not in "SU"
    return RawData.of(splits, names, ordered=ordered, pixel_max=whites[0] if whites[0] > 255 else reading.pixel_max)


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
