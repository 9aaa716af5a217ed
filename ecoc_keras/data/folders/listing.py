"""Listing the image files in a folder, without the stray files that systems and people put beside them."""

import os
from collections.abc import Iterator
from pathlib import Path

from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin"}
_SYSTEM_NAMES |= {"__pycache__", "system volume information", "lost+found"}
# A file with any other extension may be an image. It is read or refused, and never silently skipped.
_NOT_IMAGES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".html", ".log", ".ini", ".db"}
_NOT_IMAGES |= {".py", ".ipynb", ".sh", ".zip", ".gz", ".tar", ".xlsx", ".docx", ".xmp", ".aae", ".lnk", ".url"}
_NOT_IMAGES |= {".tmp", ".bak", ".identifier", ".rst", ".md5"}
_NOT_IMAGES |= {".mov", ".mp4", ".m4v", ".3gp"}  # Phones keep a short video beside each live photo.


def _is_stray(path: Path) -> bool:
    name = path.name.lower()
    if name.startswith(".") or name in _SYSTEM_NAMES:
        return True
    return (path.suffix.lower() in _NOT_IMAGES or name in ("readme", "license")) and not path.is_dir()


def name_of(path: Path) -> str:
    """Return a folder's name as a class name: as valid text, and spelt the same on every system."""
    return normalised_name(os.fsencode(path.name).decode(errors="backslashreplace"))


class FolderLister:
    """Lists what is directly inside folders, sorted by name, and asks the disk only once for each.

    Attributes:
        strays: The hidden files, system files and documents that it has met so far. Its listings leave them out.
    """

    def __init__(self) -> None:
        self.strays: list[Path] = []
        self._listed: dict[Path, tuple[list[Path], list[Path]]] = {}

    def folders(self, folder: Path) -> list[Path]:
        return self._list(folder)[0]

    def files(self, folder: Path) -> list[Path]:
        """Return the image files that are directly inside a folder."""
        return self._list(folder)[1]

    def _list(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """Return a folder's subfolders and image files. Hidden, system and non-image files go to `strays` instead."""
        if folder not in self._listed:
            if any(folder.resolve() == above.resolve() for above in folder.parents if above in self._listed):
                raise EcocError(f"{folder} links back to a folder above it. Remove the link.")
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                raise EcocError(f"Can't list {folder}: {error.strerror}. Check its permissions.") from error
            folders, files = self._listed[folder] = [], []
            for entry in entries:
                path = folder / entry.name
                if _is_stray(path):
                    self.strays.append(path)
                elif entry.is_dir():
                    folders.append(path)
                else:
                    files.append(path)
        return self._listed[folder]

    def images(self, folder: Path) -> list[Path]:
        """Return the image files at any depth below a folder, sorted by path."""
        return sorted(self._below(folder))

    def _below(self, folder: Path) -> Iterator[Path]:
        yield from self.files(folder)
        for inner in self.folders(folder):
            yield from self._below(inner)

    def unwrapped(self, folder: Path) -> Path:
        """Descend through folders that hold nothing but one other folder, as an unpacked archive often does.

        This stops above a folder that has no subfolders, since that one is a class.
        """
        while len(inner := self.folders(folder)) == 1 and not self.files(folder) and self.folders(inner[0]):
            folder = inner[0]
        return folder

    def report(self) -> None:
        if self.strays:
            say(f"Left out as hidden, system or non-image files: {listed(self.strays)}.")
