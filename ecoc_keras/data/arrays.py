"""Images and labels as arrays, in the forms that people save them."""

import unicodedata
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecoc_keras import files, limits
from ecoc_keras.data import images as pictures
from ecoc_keras.data.dataset import RawData, Split
from ecoc_keras.data.folders import class_order
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

_NOUNS = (("x", "y"), ("images", "labels"), ("data", "labels"), ("data", "target"), ("images", "target"))
_PATTERNS = ("{noun}_{split}", "{split}_{noun}", "{split}{noun}", "{noun}{split}")
_BLOCK = 1024


def _pair(keys: Sequence[str], split: str) -> tuple[str, str] | None:
    for nouns in _NOUNS:
        for pattern in _PATTERNS:
            images, labels = (pattern.format(noun=noun, split=split) for noun in nouns)
            if images in keys and labels in keys:
                return images, labels
    return None


def _check_headers(path: Path) -> None:
    """Refuse pickles and oversized arrays from their headers, before reading any."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                    file
                )
            if dtype.hasobject:
                raise EcocError(
                    f"{path}: {name[:-4]} holds pickled Python objects, which are never loaded. "
                    "Save numbers or strings, as with labels.astype(str)."
                )
            limits.check_data_size(f"{path}: {name[:-4]}", shape, dtype.itemsize)


def read_npz(path: Path, size: pictures.Size | None) -> RawData:
    try:
        _check_headers(path)
        arrays = {key.lower(): value for key, value in files.read_arrays(path).items()}
    except EcocError:
        raise
    except files.UNREADABLE as error:
        raise files.damaged(path, error, "Save it again with numpy.savez.") from error
    keys = list(arrays)
    train = _pair(keys, "train") or _pair(keys, "") or (("arr_0", "arr_1") if keys == ["arr_0", "arr_1"] else None)
    if train is None:
        raise EcocError(
            f"{path} holds {', '.join(keys) or 'nothing'}. Name the arrays images and labels, "
            "or x_train, y_train, x_test and y_test."
        )
    test = _pair(keys, "test") or _pair(keys, "val")
    if test is None and (halves := [key for key in keys if "test" in key]):
        raise EcocError(f"{path}: {halves[0]} has no partner. Name the test arrays x_test and y_test.")
    pairs = [train] if test is None else [train, test]
    if unused := set(keys) - {key for pair in pairs for key in pair} - {"class_names"}:
        say(f"Left out of {path}: {', '.join(sorted(unused))}.")
    labels, names = encode_labels(str(path), [arrays[key] for _, key in pairs], arrays.get("class_names"))
    splits = []
    for (key, label_key), split_labels in zip(pairs, labels, strict=True):
        images = as_bytes(f"{path}: {key}", arrays.pop(key))
        if len(images) != len(split_labels):
            raise EcocError(
                f"{path}: {key} has {len(images)} images but {label_key} has {len(split_labels)} labels. Give one each."
            )
        size = size or pictures.default_size([(images.shape[1], images.shape[2])])
        splits.append(Split(pictures.resized(str(path), images, size), split_labels))
    return RawData(splits[0], None if test is None else splits[1], names)


def channels_last(source: str, images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] not in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] > 4 or not images.size or images.dtype.kind not in "buif":
        raise EcocError(
            f"{source} has shape {images.shape} and type {images.dtype}. Images are numbers of shape "
            "(count, height, width) or (count, height, width, channels), with up to 4 channels."
        )
    return images


def full_scale(source: str, images: np.ndarray) -> int:
    """The value that means white."""
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        index = next(index for index, image in enumerate(images) if not np.isfinite(image).all())
        raise EcocError(f"{source}: image {index} contains NaN or infinity. Fix or remove it.")
    if low >= -1e-6 and high <= 1 + 1e-6:
        return 1
    if images.dtype == np.uint8 or (low >= 0 and 127 < high <= 255):
        return 255
    if images.dtype == np.uint16 and high > 32767:
        return 65535
    raise EcocError(
        f"{source} has an unclear pixel range, {low:g} to {high:g}. Scale it to floats in [0, 1] or bytes in [0, 255]."
    )


def as_bytes(source: str, images: np.ndarray) -> np.ndarray:
    images = channels_last(source, images)
    white = full_scale(source, images)
    if images.dtype == np.uint8 and white == 255:
        return images
    result = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), _BLOCK):  # in blocks, so no second float copy is made
        result[start : start + _BLOCK] = np.rint(images[start : start + _BLOCK].astype(np.float32) * (255 / white))
    return result


def flat_labels(source: str, labels: np.ndarray) -> np.ndarray:
    """One integer or string for each example."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        wrong = ~(np.isin(labels, (0, 1)).all(axis=1) & ((labels == 1).sum(axis=1) == 1))
        if wrong.any():
            raise EcocError(f"{source}: label row {wrong.argmax()} is not one-hot. Give each image exactly one class.")
        return labels.argmax(axis=1)
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "buifSU":
        raise EcocError(f"{source}: labels have shape {labels.shape} and type {labels.dtype}. Give one per image.")
    labels = labels.reshape(-1)
    if labels.dtype.kind in "SU":
        return np.strings.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels
    wrong = ~np.isfinite(labels) | (labels != np.floor(labels))
    if wrong.any():
        raise EcocError(f"{source}: label {wrong.argmax()} is {labels[wrong][0]}. Use whole numbers or strings.")
    return labels.astype(np.int64)


def encode_labels(
    source: str, splits: Sequence[np.ndarray], class_names: np.ndarray | None
) -> tuple[list[np.ndarray], list[str]]:
    """Each split's labels as indices into the class names."""
    flat = [flat_labels(source, labels) for labels in splits]
    texts = [[unicodedata.normalize("NFC", str(label)) for label in labels.tolist()] for labels in flat]
    values = sorted({text for split in texts for text in split}, key=class_order)
    if splits[0].ndim == 2 and splits[0].shape[1] > 1:
        values = sorted({*values, *map(str, range(splits[0].shape[1]))}, key=class_order)
    names = values
    if class_names is not None:
        names = [unicodedata.normalize("NFC", str(name)) for name in flat_labels(source, class_names).tolist()]
        numberings = ([str(first + index) for index in range(len(names))] for first in (0, 1))
        matching = next((order for order in (names, *numberings) if set(values) <= set(order)), None)
        if matching is None or len(set(names)) < len(names):
            raise EcocError(
                f"{source}: the labels don't match its {len(names)} class_names. Name each class once, in label order."
            )
        values = matching
    index = {value: position for position, value in enumerate(values)}
    return [np.array([index[text] for text in split], np.int64) for split in texts], names
