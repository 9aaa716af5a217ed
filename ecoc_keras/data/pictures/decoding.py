"""Many image files as one array: decoded once, and kept on disk."""

import hashlib
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import PIL
import platformdirs

from ecoc_keras import files, limits
from ecoc_keras.data.dataset import OnDisk, digests_of
from ecoc_keras.data.pictures.image_files import ImageReader, file_size
from ecoc_keras.data.reading import Reading, Size
from ecoc_keras.data.resizing import commonest_size, shrunk_size, thumbnails_of, with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import Progress, say
from ecoc_keras.version import __version__

# Where decoded images are kept between commands, and when they are thrown away.


CACHE_VARIABLE = "ECOC_KERAS_CACHE_DIR"
_UNUSED_SECONDS = 30 * 24 * 3600
_SOURCE = "source"  # a link would be followed by tools that copy or measure the cache, so this file names the folder


@contextmanager
def cache_folder(source: Path, paths: Sequence[Path]) -> Iterator[Path]:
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


_IN_MEMORY_BYTES = 2**28


@dataclass(frozen=True)
class Decoded:
    images: Any  # an array, or `OnDisk`
    identities: np.ndarray | None
    original_digests: np.ndarray
    thumbnails: np.ndarray
    white: float | None


def decode(source: Path, paths: Sequence[Path], training_files: int, reading: Reading) -> Decoded:
    """The first `training_files` decide the size, where the reading has none."""
    with cache_folder(source, paths) as shelf:
        size = reading.image_size or shrunk_size(_commonest(shelf, paths[:training_files]), reading.longest_side)
        limits.check_image_size(*size)
        # A run names the white that its first reading found.
        for white in dict.fromkeys((reading.pixel_max, None)):
            with suppress(*files.UNREADABLE):
                found = _stored(_place(shelf, size, reading.but(pixel_max=white)))
                if reading.pixel_max in (None, found.white):
                    return found
        _store(_place(shelf, size, reading), paths, ImageReader(reading, size))
        return _stored(_place(shelf, size, reading))


def _place(shelf: Path, size: Size, reading: Reading) -> Path:
    return shelf / f"{size[0]}x{size[1]}-{reading.pixel_max}-{reading.plain_decoding}-{reading.unchecked_pixels}.npz"


def _commonest(shelf: Path, paths: Sequence[Path]) -> Size:
    note = shelf / f"commonest-of-{len(paths)}.npz"
    with suppress(*files.UNREADABLE):
        height, width = files.read_arrays(note)["size"].tolist()
        return height, width
    size = commonest_size(map(file_size, paths))
    files.write_arrays(note, {"size": size})
    return size


def _mapped(place: Path, shape: Sequence[int]) -> OnDisk:
    pixels = place.with_suffix(".bytes")
    if pixels.stat().st_size != math.prod(shape):
        raise ValueError("cut short")
    return OnDisk(pixels.open("rb"), tuple(shape[1:]), np.arange(shape[0]), shape[3])


def _stored(place: Path) -> Decoded:
    notes = files.read_arrays(place)
    images = _mapped(place, notes["shape"].tolist())
    white = float(notes["white"]) or None
    in_reach = images if images.nbytes > _IN_MEMORY_BYTES else images[:]
    return Decoded(in_reach, notes.get("identities"), notes["original_digests"], notes["thumbnails"], white)


def _store(place: Path, paths: Sequence[Path], reader: ImageReader) -> None:
    """The notes are written last, so pixels that have them are whole."""
    with Progress("Reading images", len(paths)) as progress, files.replacing(place.with_suffix(".bytes")) as temporary:
        channels = _write(temporary, progress.counting(reader.read_all(paths)), (len(paths), *reader.size))
        notes: dict[str, Any] = {"shape": (len(paths), *reader.size, channels), "white": reader.white() or 0}
    notes["thumbnails"] = thumbnails_of(_mapped(place, notes["shape"]))  # type: ignore[arg-type]
    originals = reader.full_size_digests | reader.file_digests
    notes["original_digests"] = np.array([originals[path] for path in paths], "<u8")
    if not reader.reading.plain_decoding:
        by_file = [reader.file_digests.get(path) for path in paths]
        notes["identities"] = _identities(digests_of(_mapped(place, notes["shape"])), by_file)
    files.write_arrays(place, notes, compress=False)


def _write(path: Path, images: Iterable[np.ndarray], shape: tuple[int, int, int]) -> int:
    """Returns the channels: one, unless an image has colour."""
    channels, length = 1, shape[1] * shape[2]
    _require_space(path.parent, math.prod(shape))
    with path.open("wb+") as file:
        for index, image in enumerate(images):
            if image.shape[-1] > channels:
                channels = 3
                _require_space(path.parent, 3 * math.prod(shape))
                for earlier in reversed(range(index)):  # from the last, so that none is overwritten before it is read
                    file.seek(earlier * length)
                    grey = np.frombuffer(file.read(length), np.uint8)
                    file.seek(3 * earlier * length)
                    file.write(grey.repeat(3).tobytes())
                file.seek(3 * index * length)
            file.write(with_channels(image, channels).tobytes())
    return channels


def _require_space(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise EcocError(
            f"The decoded images need {size / 2**30:,.1f} GiB, and {folder} has {free / 2**30:,.1f} GiB free. "
            f"Use a smaller --image-size, or set {CACHE_VARIABLE} to a folder on another disk."
        )


def _identities(of_pixels: np.ndarray, of_files: Sequence[int | None]) -> np.ndarray:
    """A number for each image that no decoder's rounding changes, and that copies of an image still share."""
    own = np.array([each or pixels for each, pixels in zip(of_files, of_pixels.tolist(), strict=True)], "<u8")
    _, copies = np.unique(of_pixels, return_inverse=True)
    least = np.full(len(own), np.iinfo(np.uint64).max, "<u8")
    np.minimum.at(least, copies, own)
    return least[copies]
