"""Image folders: `<class>/...`, or `train/` and `test/` above that."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data import images
from ecoc_keras.data.dataset import RawData, Split
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import Progress, say

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin"}
_SYSTEM_NAMES |= {"__pycache__", "system volume information", "lost+found"}
# Any other file may be a picture, so it is read or refused, never passed over.
_NOT_PICTURES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".html", ".log", ".ini", ".db"}
_NOT_PICTURES |= {".py", ".ipynb", ".sh", ".zip", ".gz", ".tar", ".xlsx", ".docx", ".xmp", ".aae", ".lnk", ".url"}
_NOT_PICTURES |= {".tmp", ".bak", ".identifier", ".rst", ".md5"}
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")


def _is_stray(path: Path) -> bool:
    name = path.name.lower()
    if name.startswith(".") or name in _SYSTEM_NAMES:
        return True
    return not path.is_dir() and (path.suffix.lower() in _NOT_PICTURES or name in ("readme", "license"))


def _entries(folder: Path, skipped: list[Path]) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise EcocError(f"Can't list {folder}: {error.strerror}. Check the path and its permissions.") from error
    strays = {entry for entry in entries if _is_stray(entry)}
    skipped += sorted(strays)
    return [entry for entry in entries if entry not in strays]


def find_images(folder: Path, skipped: list[Path], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The pictures at any depth below `folder`. Stray files are added to `skipped`."""
    if folder.resolve() in above:
        raise EcocError(f"{folder} links back to a folder above it. Remove the link.")
    for entry in _entries(folder, skipped):
        if entry.is_dir():
            yield from find_images(entry, skipped, (*above, folder.resolve()))
        else:
            yield entry


def report_skipped(skipped: list[Path]) -> None:
    if skipped:
        more = f" and {len(skipped) - 5} more" if len(skipped) > 5 else ""
        say(f"Left out as hidden, system or non-image files: {', '.join(map(str, skipped[:5]))}{more}.")


def _classes(folder: Path, skipped: list[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for entry in _entries(folder, skipped):
        if not entry.is_dir():
            raise EcocError(f"{entry} is in no class folder. Lay images out as {folder / '<class>' / '<image>'}.")
        # macOS stores accents decomposed; other systems compose them.
        name = unicodedata.normalize("NFC", os.fsencode(entry.name).decode(errors="backslashreplace"))
        if name in found:
            raise EcocError(f"{folder} has two folders named {name!r}, with accents stored differently. Merge them.")
        found[name] = list(find_images(entry, skipped))
        if not found[name]:
            raise EcocError(f"Class folder {entry} has no images. Add some, or remove the folder.")
    if not found:
        raise EcocError(f"{folder} has no class folders. Lay images out as {folder / '<class>' / '<image>'}.")
    return found


def _split_folders(root: Path, skipped: list[Path]) -> list[Path]:
    strays: list[Path] = []
    entries = _entries(root, strays)
    by_name = {entry.name.lower(): entry for entry in entries if entry.is_dir()}
    train = next((by_name[name] for name in _TRAIN_NAMES if name in by_name), None)
    test = next((by_name[name] for name in _TEST_NAMES if name in by_name), None)
    # "train" is also a vehicle: alone among other folders, or holding pictures itself, it is a class.
    if train is None or not any(entry.is_dir() for entry in _entries(train, [])):
        return [root]
    if test is None and len(by_name) > 1:
        return [root]
    skipped += strays
    for unused in (entry for entry in entries if entry not in (train, test)):
        say(f"Left out {unused}: only {train.name}/{f' and {test.name}/ are' if test else ' is'} read.")
    return [train] if test is None else [train, test]


def class_order(name: str) -> tuple[bool, float, str]:
    """Numbers by value, so that class "10" follows "9"; then the rest by text."""
    numeric = name.removeprefix("-").isdecimal()
    return not numeric, float(name) if numeric else 0, name


def read_folder(root: Path, size: images.Size | None) -> RawData:
    skipped: list[Path] = []
    splits = [_classes(folder, skipped) for folder in _split_folders(root, skipped)]
    report_skipped(skipped)
    names = sorted(splits[0], key=class_order)
    limits.check_classes(len(names))
    for name in sorted(set(splits[-1]) - set(names)):
        raise EcocError(
            f"{splits[-1][name][0].parent}: class {name!r} is in the test split but has no training images. "
            "Add some, or remove the class."
        )
    size = size or images.default_size(images.file_size(path) for paths in splits[0].values() for path in paths)
    total = sum(len(paths) for split in splits for paths in split.values())
    limits.check_data_size(str(root), (total, *size))
    read = []
    with Progress("Reading images", total) as progress:

        def decode(path: Path) -> np.ndarray:
            progress.advance(1)
            return images.read_image(path, size)

        for split in splits:
            paths = [path for name in names for path in split.get(name, ())]
            labels = np.repeat(np.arange(len(names)), [len(split.get(name, ())) for name in names])
            read.append(Split(images.stack(str(root), map(decode, paths), len(paths), size), labels))
    return RawData(read[0], read[1] if len(read) > 1 else None, names)
