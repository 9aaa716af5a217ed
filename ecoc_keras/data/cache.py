"""Where decoded images are kept between commands, and when they are thrown away."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import PIL
import platformdirs

from ecoc_keras import files
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say
from ecoc_keras.version import __version__

CACHE_VARIABLE = "ECOC_KERAS_CACHE_DIR"
_UNUSED_SECONDS = 30 * 24 * 3600
_SOURCE = "source"  # a link would be followed by tools that copy or measure the cache, so this file names the folder


@contextmanager
def shelf(source: Path, paths: Sequence[Path]) -> Iterator[Path]:
    """The folder for what is decoded from exactly these files. One process at a time has it."""
    root = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("ecoc-keras")).expanduser() / "decoded"
    folder, state = root / _digest(str(source)), _state(paths)
    with ExitStack() as stack:
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of private pictures
            _discard_unused(root)
            stack.enter_context(filelock.FileLock(folder / ".lock"))
            (folder / _SOURCE).write_bytes(os.fsencode(source))
            for stale in (each for each in folder.iterdir() if each.is_dir() and each.name != state):
                files.remove(stale)
            (folder / state).mkdir(exist_ok=True)
            place = folder / state
        except OSError as error:
            say(f"Can't keep decoded images in {root} ({error.strerror}). Set {CACHE_VARIABLE} to another folder.")
            place = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        yield place


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _state(paths: Sequence[Path]) -> str:
    """Changes with any file. An edit can put the time of modification back, but not the time of change."""
    try:
        facts = [(str(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]
    except OSError as error:
        raise EcocError(f"Can't read {error.filename}: {error.strerror}. Restore it, or remove it.") from error
    return _digest(repr([__version__, PIL.__version__, facts]))


def _discard_unused(root: Path) -> None:
    """Pictures that their owner has deleted don't live on here."""
    for note in root.glob(f"{'[0-9a-f]' * 24}/{_SOURCE}"):
        with suppress(OSError):
            source = os.fsdecode(note.read_bytes())
            if (source and not os.path.exists(source)) or time.time() - note.stat().st_mtime > _UNUSED_SECONDS:
                files.remove(note.parent)
