"""Reading a data set from a folder: first finding each file's class and split, and then decoding the files."""

from pathlib import Path

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data import csv_files
from ecoc_keras.data.arrays.pixel_rows import read_pixel_rows
from ecoc_keras.data.class_names import is_integer, sorted_class_names
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.folders.label_tables import read_label_table
from ecoc_keras.data.folders.layout import FilesByClass, find_splits, paths_by_side
from ecoc_keras.data.folders.listing import FolderLister
from ecoc_keras.data.images.cache import decode_files
from ecoc_keras.data.read_options import ReadOptions


def read_folder(root: Path, options: ReadOptions) -> RawData:
    """Read a folder of image files, or one that holds only CSV files of pixels."""
    lister, groups = FolderLister(), None
    if options.labels:
        splits, groups = read_label_table(root, Path(options.labels), options.groups, lister)
        lister.strays = [path for path in lister.strays if path != Path(options.labels)]
    elif tables_of_pixels := _tables_of_pixels(root, lister):
        return read_pixel_rows(tables_of_pixels, options)
    else:
        splits = find_splits(root, options, lister)
    lister.report()
    return _read_files(root, splits, groups, options)


def _tables_of_pixels(root: Path, lister: FolderLister) -> dict[Side, Path]:
    """Return the CSV files of a folder that has no image files, such as mnist_train.csv and mnist_test.csv."""
    if lister.images(root):
        return {}
    # The lister counts every file that isn't an image as a stray, and so the CSV files too.
    tables = [path for path in lister.strays if path.suffix.lower() in csv_files.SUFFIXES and path.name[0] != "."]
    splits = paths_by_side(tables)
    if Side.TRAIN in splits:
        return splits
    return {Side.TRAIN: tables[0]} if len(tables) == 1 else {}


def _read_files(
    root: Path, splits: dict[Side, FilesByClass], groups: dict[Path, str] | None, options: ReadOptions
) -> RawData:
    """Decode the files of all splits. `groups` has each file's group, if a table of labels gives them."""
    names = sorted_class_names({name for classes in splits.values() for name in classes})
    if not options.all_test:
        limits.check_classes(len(names))
    listing = [
        (path, label, side)
        for side in sorted(splits)
        for label, name in enumerate(names)
        for path in splits[side].get(name, ())
    ]
    paths, labels, sides = zip(*listing, strict=True)
    decoded = decode_files(root, paths, training_files=sides.count(min(splits)), options=options)
    examples = Split(
        decoded.images,
        np.array(labels),
        file_names=np.array([path.relative_to(root).as_posix() for path in paths]),
        groups=None if groups is None else np.array([groups[path] for path in paths]),
        known_digests=decoded.digests,
        known_thumbnails=decoded.thumbnails,
        original_digests=decoded.original_digests,
    )
    # Numbers in a table fix the order of the classes. Other tools may sort folders that are named by numbers as text.
    ordered = bool(options.labels) and all(map(is_integer, names))
    return RawData(examples, np.array(sides, np.uint8), names, ordered=ordered, pixel_max=decoded.white)
