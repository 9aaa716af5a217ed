"""Telling which of a folder's subfolders are splits and which are classes.

Three layouts are understood: <class>/<image>, <split>/<class>/<image> and <class>/<split>/<image>.
"""

import re
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from ecoc_keras.data import csv_files
from ecoc_keras.data.dataset import Side
from ecoc_keras.data.folders.listing import FolderLister, name_of
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

type FilesByClass = dict[str, list[Path]]
TRAIN, TEST, VALIDATION = Side.TRAIN, Side.TEST, Side.VALIDATION
_WORDS_FOR_SIDE = {
    TRAIN: ("train", "training", "trainset", "trainval", "traindata"),
    TEST: ("test", "testing", "testset", "testdata"),
    VALIDATION: ("val", "valid", "validation", "valset", "dev", "eval"),
}
_IF_CLASSES = "If they really are the classes, pass --layout classes."


def side_of(name: str) -> Side | None:
    """Return the split that a name such as seg_train or TestSet suggests, if it suggests exactly one."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    sides = [side for side, known in _WORDS_FOR_SIDE.items() if words & set(known)]
    return sides[0] if len(sides) == 1 else None


def paths_by_side(paths: Iterable[Path]) -> dict[Side, Path]:
    """Return the path whose name suggests each split. If several do, a plain name wins: train over train_extra."""
    paths, found = list(paths), {}
    for side, words in _WORDS_FOR_SIDE.items():
        fitting = [path for path in paths if side_of(path.name) == side]
        plain = [path for word in words for path in fitting if path.stem.lower() == word]
        if len(fitting) > 1 and not plain:
            raise EcocError(
                f"{fitting[0].parent} has several {side} splits: {listed(path.name for path in fitting)}. "
                f"Name the one to use {side}. {_IF_CLASSES}"
            )
        if fitting:
            found[side] = (plain or fitting)[0]
    return found


def find_splits(root: Path, options: ReadOptions, lister: FolderLister) -> dict[Side, FilesByClass]:
    """Return the files of each class in each split. A folder without splits has only training images."""
    root = lister.unwrapped(root)
    if options.layout == "classes":
        return {TRAIN: _class_folders(root, lister)}
    folders = lister.folders(root)
    sides = {side_of(folder.name) for folder in folders}
    if TRAIN in sides and sides & {TEST, VALIDATION}:
        return _splits_of_classes(root, lister)
    inner_sides = [{side_of(inner.name) for inner in lister.folders(folder)} for folder in folders]
    if folders and all(TRAIN in each and None not in each for each in inner_sides):
        return _classes_of_splits(root, lister)
    if options.groups != "folders":  # With --groups folders, the folders inside a class are groups of related images.
        _require_unambiguous(root, lister)
    return {TRAIN: _class_folders(root, lister)}


def _class_folders(folder: Path, lister: FolderLister) -> FilesByClass:
    """Read a folder that is laid out as <class>/<image>."""
    remedy = f"Lay images out as {folder / '<class>' / '<image>'}, or pass --labels with a CSV of names and labels."
    if loose := lister.files(folder):
        raise EcocError(f"{loose[0]} is in no class folder. {remedy}")
    found: FilesByClass = {}
    for entry in lister.folders(folder):
        name = name_of(entry)
        if name in found:
            raise EcocError(f"{folder} has two folders named {name!r}, with accents stored differently. Merge them.")
        found[name] = lister.images(entry)
        if not found[name]:
            raise EcocError(f"Class folder {entry} has no images. Add some, or remove the folder.")
    if not found:
        raise EcocError(f"{folder} has no class folders. {remedy}")
    return found


def _splits_of_classes(root: Path, lister: FolderLister) -> dict[Side, FilesByClass]:
    """Read a folder that is laid out as <split>/<class>/<image>."""
    splits = paths_by_side(lister.folders(root))
    used = [splits.pop(TRAIN)]
    train = lister.unwrapped(used[0])
    if len(lister.folders(train)) < 2:
        split_names = listed(f"{path.name}/" for path in (*used, *splits.values()))
        tables = [path for path in lister.strays if path.suffix.lower() in csv_files.SUFFIXES]
        example = f", such as {listed(tables, 2)}" if tables else ""
        raise EcocError(
            f"{root} has {split_names}, which look like splits, but no class folders in {used[0].name}/. "
            f"Pass --labels with a CSV of file names and labels{example}. {_IF_CLASSES}"
        )
    found = {TRAIN: _class_folders(train, lister)}
    for side, folder in splits.items():
        names = {name_of(inner) for inner in lister.folders(lister.unwrapped(folder))}
        # A split without labels has its images in no subfolder, or in a single one with a name such as "unknown".
        if len(names) > 1 or names & set(found[TRAIN]):
            used.append(folder)
            found[side] = _class_folders(lister.unwrapped(folder), lister)
        else:
            say(f"{folder} has no labels, so it can't be the {side} set.")
    if unused := [path for path in (*lister.folders(root), *lister.files(root)) if path not in used]:
        say(f"Left out {listed(unused)}: only {' and '.join(f'{path.name}/' for path in used)} is read.")
    return found


def _classes_of_splits(root: Path, lister: FolderLister) -> dict[Side, FilesByClass]:
    """Read a folder that is laid out as <class>/<split>/<image>."""
    found: dict[Side, FilesByClass] = {}
    unused = list(lister.files(root))
    for folder in lister.folders(root):
        splits = paths_by_side(lister.folders(folder))
        unused += [entry for entry in (*lister.folders(folder), *lister.files(folder)) if entry not in splits.values()]
        for side, inner in splits.items():
            found.setdefault(side, {})[name_of(folder)] = lister.images(inner)
    if unused:
        say(f"Left out {listed(unused)}: only each class's {' and '.join(map(str, found))} folder is read.")
    return found


def _require_unambiguous(root: Path, lister: FolderLister) -> None:
    """Refuse folders that may be splits rather than classes.

    That is so if two of them have subfolders of the same names, or if one is called train and holds only subfolders.
    """
    nested = {folder: set(map(name_of, lister.folders(folder))) for folder in lister.folders(root)}
    nested = {folder: names for folder, names in nested.items() if len(names) > 1}
    alike = next((pair for pair in combinations(nested, 2) if len(nested[pair[0]] & nested[pair[1]]) > 1), ())
    lone_train = [
        folder for folder in nested if folder.name.lower() in _WORDS_FOR_SIDE[TRAIN] and not lister.files(folder)
    ]
    if suspects := alike or lone_train:
        raise EcocError(
            f"Can't tell whether the folders in {root} are splits or classes: "
            f"{' and '.join(f'{path.name}/' for path in suspects)} has subfolders "
            f"{listed(sorted(nested[suspects[0]]))}. If they are splits, name them train and test, or give the "
            f"path of one. {_IF_CLASSES}"
        )
