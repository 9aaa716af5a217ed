"""Data sets in folders."""

from pathlib import Path

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data import tables
from ecoc_keras.data.dataset import RawData, Split
from ecoc_keras.data.decoding import decode
from ecoc_keras.data.label_tables import labelled_splits
from ecoc_keras.data.labels import class_order, is_number
from ecoc_keras.data.layout import TRAIN, Classes, by_role, find_splits
from ecoc_keras.data.listing import Lister
from ecoc_keras.data.pixel_rows import read_pixel_rows
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError


def read_folder(root: Path, reading: Reading) -> RawData:
    lister = Lister()
    if reading.labels:
        splits = labelled_splits(root, Path(reading.labels), lister)
        lister.strays = [path for path in lister.strays if path != Path(reading.labels)]
    elif rows := _pixel_rows(root, lister):
        return read_pixel_rows(rows, reading)
    else:
        splits = find_splits(root, reading.layout, lister)
    lister.report()
    return _decode(root, splits, reading)


def _pixel_rows(root: Path, lister: Lister) -> list[Path]:
    """The CSV files of a folder that has no pictures, such as mnist_train.csv and mnist_test.csv."""
    if lister.images(root):
        return []
    found = [path for path in lister.strays if path.suffix.lower() in tables.SUFFIXES and path.name[0] != "."]
    splits = by_role(found)
    return list(splits.values()) if TRAIN in splits else found if len(found) == 1 else []


def _decode(root: Path, splits: list[Classes], reading: Reading) -> RawData:
    names = sorted(splits[0], key=class_order)
    if not reading.all_test:
        limits.check_classes(len(names))
    for name in sorted(set(splits[-1]) - set(names)):
        raise EcocError(
            f"{splits[-1][name][0].parent}: class {name!r} is in the test split but has no training images. "
            "Add some, or remove the class."
        )
    paths = [path for split in splits for name in names for path in split.get(name, ())]
    counts = np.array([[len(split.get(name, ())) for name in names] for split in splits])
    decoded = decode(root, paths, int(counts[0].sum()), reading)
    whole = Split(
        decoded.images, np.tile(np.arange(len(names)), len(splits)).repeat(counts.ravel()), decoded.identities
    )
    read = [whole.take(rows) for rows in np.split(np.arange(len(paths)), counts.sum(axis=1).cumsum()[:-1])]
    numbered = bool(reading.labels) and all(map(is_number, names))
    return RawData.of(read, names, ordered=numbered, pixel_max=decoded.white)
