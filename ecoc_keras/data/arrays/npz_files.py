"""Reading a data set from an `.npz` file, whose arrays may have any of the usual names."""

import zipfile
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from ecoc_keras import files, limits
from ecoc_keras.data.arrays.conversion import from_arrays
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.labels import flat_labels
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

# The name of an array is made of a noun and the name of a split, as in x_train or test_labels.
_NOUNS = (("x", "y"), ("images", "labels"), ("data", "labels"), ("data", "target"), ("images", "target"))
_SPLIT_NAMES = {Side.TRAIN: ("train", ""), Side.TEST: ("test",), Side.VALIDATION: ("val", "valid", "validation")}
_PATTERNS = ("{noun}_{split}", "{split}_{noun}", "{split}{noun}", "{noun}{split}")


def read_npz(path: Path, options: ReadOptions) -> RawData:
    arrays = read_users_arrays(path)
    pairs = _image_and_label_keys(path, list(arrays), options.all_test)
    group_keys = _group_keys(list(arrays), pairs, options.groups)
    used = {"class_names", *group_keys.values(), *(key for pair in pairs.values() for key in pair)}
    if unused := set(arrays) - used:
        say(f"These arrays of {path} are not used: {', '.join(sorted(unused))}.")
    splits = {}
    for side, (image_key, label_key) in pairs.items():
        for key in filter(None, (label_key, group_keys.get(side))):
            if arrays[key].shape[:1] != arrays[image_key].shape[:1]:
                images, labels = (len(np.atleast_1d(arrays[name])) for name in (image_key, key))
                raise EcocError(f"{path}: {image_key} has {images} images but {key} has {labels} labels.")
        groups = flat_labels(str(path), arrays[group_keys[side]]).astype(str) if group_keys else None
        splits[side] = Split(arrays.pop(image_key), arrays.pop(label_key), groups=groups)
    return from_arrays(str(path), splits, arrays.get("class_names"), options)


def read_users_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays in a user's `.npz` file, by their names in lower case.

    Pickles and arrays that are too large are refused from their headers, before any array is read.
    """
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
    """Refuse an array of an `.npz` file if its header shows that it holds pickles or is too large to load."""
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise EcocError(
            f"{source} holds pickled Python objects, which are never loaded. "
            "Save numbers or strings, as with labels.astype(str)."
        )
    limits.check_data_size(source, shape, dtype.itemsize)


def _image_and_label_keys(path: Path, keys: list[str], all_test: bool) -> dict[Side, tuple[str, str]]:
    """Return the names of the arrays of images and of labels, for each split that the file has."""
    if keys == ["arr_0", "arr_1"]:  # numpy.savez gives these names to arrays that are passed without any.
        return {Side.TRAIN: ("arr_0", "arr_1")}
    pairs = {side: pair for side in _SPLIT_NAMES if (pair := _find_pair(keys, side))}
    if not pairs or (Side.TRAIN not in pairs and not all_test):
        raise EcocError(
            f"{path} holds {', '.join(keys) or 'nothing'}. Name the arrays images and labels, "
            "or x_train, y_train, x_test and y_test."
        )
    test_keys = [key for key in keys if "test" in key]
    if test_keys and len(pairs) == 1 and Side.TEST not in pairs:
        raise EcocError(f"{path}: {test_keys[0]} has no partner. Name the test arrays x_test and y_test.")
    if Side.TRAIN not in pairs:  # All images are wanted as test images, so the name of their split doesn't matter.
        return {Side.TRAIN: next(iter(pairs.values()))}
    return pairs


def _find_pair(keys: Sequence[str], side: Side) -> tuple[str, str] | None:
    """Return the keys of one split's images and labels, such as x_train and y_train, or None if either is missing."""
    for split, nouns, pattern in product(_SPLIT_NAMES[side], _NOUNS, _PATTERNS):
        image_key, label_key = (pattern.format(noun=noun, split=split) for noun in nouns)
        if image_key in keys and label_key in keys:
            return image_key, label_key
    return None


def _group_keys(keys: Sequence[str], sides: Iterable[Side], name: str | None) -> dict[Side, str]:
    """Return the array that --groups names in each split, such as patient_train, or nothing if any split lacks one."""
    if name is None:
        return {}
    found = {}
    for side in sides:
        spellings = [each.format(noun=name, split=split).lower() for split in _SPLIT_NAMES[side] for each in _PATTERNS]
        present = [key for key in spellings if key in keys]
        if not present:
            return {}
        found[side] = present[0]
    return found
