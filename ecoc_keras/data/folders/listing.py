"""Finding the pictures in a folder, and leaving out what systems and people put beside them."""

import os
from collections.abc import Iterator
from pathlib import Path

from ecoc_keras.data.labels import composed
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin"}
_SYSTEM_NAMES |= {"__pycache__", "system volume information", "lost+found"}
# Any other file may be a picture, so it is read or refused, never passed over.
_NOT_PICTURES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".html", ".log", ".ini", ".db"}
_NOT_PICTURES |= {".py", ".ipynb", ".sh", ".zip", ".gz", ".tar", ".xlsx", ".docx", ".xmp", ".aae", ".lnk", ".url"}
_NOT_PICTURES |= {".tmp", ".bak", ".identifier", ".rst", ".md5"}
_NOT_PICTURES |= {".mov", ".mp4", ".m4v", ".3gp"}  # phones keep a film beside each live photo


def _is_stray(path: Path) -> bool:
    name = path.name.lower()
    if name.startswith(".") or name in _SYSTEM_NAMES:
        return True
    return (path.suffix.lower() in _NOT_PICTURES or name in ("readme", "license")) and not path.is_dir()


def name_of(path: Path) -> str:
    return composed(os.fsencode(path.name).decode(errors="backslashreplace"))


class Lister:
    """Lists each folder once, and remembers the stray files that it met."""

    def __init__(self) -> None:
        self.strays: list[Path] = []
        self._listed: dict[Path, tuple[list[Path], list[Path]]] = {}

    def folders(self, folder: Path) -> list[Path]:
        return self._list(folder)[0]

    def files(self, folder: Path) -> list[Path]:
        return self._list(folder)[1]

    def _list(self, folder: Path) -> tuple[list[Path], list[Path]]:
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
                (self.strays if _is_stray(path) else folders if entry.is_dir() else files).append(path)
        return self._listed[folder]

    def images(self, folder: Path) -> list[Path]:
        """The pictures at any depth below `folder`."""
        return sorted(self._below(folder))

    def _below(self, folder: Path) -> Iterator[Path]:
        yield from self.files(folder)
        for inner in self.folders(folder):
            yield from self._below(inner)

    def unwrapped(self, folder: Path) -> Path:
        """Through folders that hold only one other, as archives unpack, but never into one of pictures alone."""
        while len(inner := self.folders(folder)) == 1 and not self.files(folder) and self.folders(inner[0]):
            folder = inner[0]
        return folder

    def report(self) -> None:
        if self.strays:
            say(f"Left out as hidden, system or non-image files: {listed(self.strays)}.")
