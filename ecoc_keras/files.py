"""Reading and writing files safely.

A write is atomic: the file appears whole or not at all. A read never unpickles, so a file can't run code.
"""

import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ecoc_keras import interrupts
from ecoc_keras.errors import EcocError, first_line

# These are the errors that reading a missing or damaged JSON, .npz or zip file can raise.
UNREADABLE = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error)
TEMPORARY_PREFIX = ".writing-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. Once that file is safely on disk, it takes the place of `path`."""
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise EcocError(
            f"Can't write {path}: {error.strerror or error}. What was saved before is intact; "
            "free some space or fix the path, then run the same command again."
        ) from error


@contextmanager
def staged(path: Path, make_way: Callable[[Path], None]) -> Iterator[Path]:
    """Yield a free path at which to build a file or a folder. If the block succeeds, that is moved to `path`.

    If something is at `path` by then, `make_way` is called with it first, and must remove it or raise an error.
    """
    destination = Path(os.path.abspath(path))  # A path such as "." has no name to build the temporary one from.
    staging = destination.with_name(f"{TEMPORARY_PREFIX}{destination.name}")
    destination.parent.mkdir(parents=True, exist_ok=True)
    remove(staging)
    try:
        yield staging
        if destination.exists():
            make_way(destination)
        staging.rename(destination)
    finally:
        remove(staging)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def write_arrays(path: Path, arrays: Mapping[str, Any], *, compress: bool = True) -> None:
    # A Ctrl-C in the middle would leave the zip file open, and it would print a traceback when Python exits.
    with interrupts.deferred(), replacing(path) as temporary, temporary.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read all arrays of an `.npz` file into memory. One that holds pickled objects is refused."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return dict(archive)


def read_text(path: Path) -> str:
    with opened_text(path) as file:
        return file.read()


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    """Open a user's UTF-8 text file, skipping the byte order mark that spreadsheets write."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise EcocError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as CSV UTF-8).") from error
    except OSError as error:
        raise EcocError(f"Can't read {path}: {error.strerror}. Check the path and its permissions.") from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path | str, cause: object, remedy: str) -> EcocError:
    """Return the error for a file that can't be read. `cause` is an exception or a phrase, and `remedy` a sentence."""
    return EcocError(f"{path} is damaged ({first_line(cause)}). {remedy}")
