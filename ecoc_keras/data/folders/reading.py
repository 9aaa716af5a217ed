"""Data sets in folders."""

from pathlib import Path

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data import csv_files
from ecoc_keras.data.arrays.pixel_rows import read_pixel_rows
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.folders.label_tables import read_label_table
from ecoc_keras.data.folders.layout import Classes, by_side, find_splits
from ecoc_keras.data.folders.listing import Lister
from ecoc_keras.data.labels import class_order, is_number
from ecoc_keras.data.pictures.decoding import decode
from ecoc_keras.data.reading import Reading


def read_folder(root: Path, reading: Reading) -> RawData:
    """Read a folder of pictures, or one that holds only CSV files of pixels."""
    lister, groups = Lister(), None
    if reading.labels:
        splits, groups = read_label_table(root, Path(reading.labels), reading.groups, lister)
        lister.strays = [path for path in lister.strays if path != Path(reading.labels)]
    elif tables_of_pixels := _tables_of_pixels(root, lister):
        return read_pixel_rows(tables_of_pixels, reading)
    else:
        splits = find_splits(root, reading, lister)
    lister.report()
    return _decode(root, splits, groups, reading)


def _tables_of_pixels(root: Path, lister: Lister) -> dict[Side, Path]:
    """Return the CSV files of a folder that has no pictures, such as mnist_train.csv and mnist_test.csv."""
    if lister.images(root):
        return {}
    found = [path for path in lister.strays if path.suffix.lower() in csv_files.SUFFIXES and path.name[0] != "."]
    if Side.TRAIN in (splits := by_side(found)):
        return splits
    return {Side.TRAIN: found[0]} if len(found) == 1 else {}


def _decode(root: Path, splits: dict[Side, Classes], groups: dict[Path, str] | None, reading: Reading) -> RawData:
    names = sorted({name for classes in splits.values() for name in classes}, key=class_order)
    if not reading.all_test:
        limits.check_classes(len(names))
    listing = [
        (path, label, side)
        for side in sorted(splits)
        for label, name in enumerate(names)
        for path in splits[side].get(name, ())
    ]
    paths, labels, sides = zip(*listing, strict=True)
    decoded = decode(root, paths, sides.count(min(splits)), reading)
    examples = Split(
        decoded.images,
        np.array(labels),
        file_names=np.array([path.relative_to(root).as_posix() for path in paths]),
        groups=None if groups is None else np.array([groups[path] for path in paths]),
        known_digests=decoded.identities,
        known_thumbnails=decoded.thumbnails,
        original_digests=decoded.original_digests,
    )
    numbered = bool(reading.labels) and all(map(is_number, names))
    return RawData(examples, np.array(sides, np.uint8), names, ordered=numbered, pixel_max=decoded.white)
