"""Decoding many image files into one array, which is cached on disk so that the next command needn't decode them.

The cache has a folder for each data set, and inside that a folder for the present state of its files. Each way of
reading those files is an entry there: a `.bytes` file of pixels, and an `.npz` file with their shape and hashes.
"""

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
from ecoc_keras.data.dataset import digests_of
from ecoc_keras.data.images.image_files import ImageReader, upright_size
from ecoc_keras.data.on_disk import ImagesOnDisk
from ecoc_keras.data.read_options import ReadOptions, Size
from ecoc_keras.data.resizing import commonest_size, shrunk_size, thumbnails_of, with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import Progress, say
from ecoc_keras.version import __version__

CACHE_VARIABLE = "ECOC_KERAS_CACHE_DIR"
_IN_MEMORY_BYTES = 2**28  # A larger array stays on disk.
_KEPT_UNUSED_SECONDS = 30 * 24 * 3600
# This file holds the path of the data set. It isn't a link, which tools that copy or measure the cache would follow.
_SOURCE_FILE = "source"


@dataclass(frozen=True)
class DecodedImages:
    """The images of some files, in the order of their paths.

    Attributes:
        images: Bytes of shape (count, height, width, channels), as an array or as `ImagesOnDisk`.
        digests: A hash of each image that is the same on every machine, or None if its pixels are to identify it.
        original_digests: A hash of each image that doesn't depend on the size that it was read at.
        thumbnails: A tiny version of each image.
        white: The value that was read as white, if the user gave one or the files have more than 8 bits.
    """

    images: Any
    digests: np.ndarray | None
    original_digests: np.ndarray
    thumbnails: np.ndarray
    white: float | None


def decode_files(source: Path, paths: Sequence[Path], training_files: int, options: ReadOptions) -> DecodedImages:
    """Return the images in some files, from the cache if they are there.

    `source` is the data set's folder. The first `training_files` of the paths are training images, whose commonest
    size is used if `options` gives none.
    """
    with _cache_folder(source, paths) as folder:
        size = options.image_size or shrunk_size(_commonest_size(folder, paths[:training_files]), options.longest_side)
        limits.check_image_size(*size)
        # A run records the value for white that was found when its data was first read. That reading was cached
        # without a `pixel_max`, and serves as well if it found the same value.
        for pixel_max in dict.fromkeys((options.pixel_max, None)):
            with suppress(*files.UNREADABLE):
                cached = _read_entry(_entry_path(folder, size, options.but(pixel_max=pixel_max)))
                if options.pixel_max in (None, cached.white):
                    return cached
        entry = _entry_path(folder, size, options)
        _write_entry(entry, paths, ImageReader(options, size))
        return _read_entry(entry)


@contextmanager
def _cache_folder(source: Path, paths: Sequence[Path]) -> Iterator[Path]:
    """Lock and yield the cache's folder for exactly these files, or a temporary one if the cache can't be written."""
    root = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("ecoc-keras")).expanduser() / "decoded"
    of_source = root / _short_hash(str(source))
    folder = of_source / _state_of_files(paths)
    with ExitStack() as stack:
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # Only its owner may read copies of private images.
            _discard_unused(root)
            stack.enter_context(filelock.FileLock(of_source / ".lock"))
            (of_source / _SOURCE_FILE).write_bytes(os.fsencode(source))
            for other in of_source.iterdir():
                if other.is_dir() and other != folder:  # It is from before the files changed.
                    files.remove(other)
            folder.mkdir(exist_ok=True)
        except OSError as error:
            say(f"Can't keep decoded images in {root} ({error.strerror}). Set {CACHE_VARIABLE} to another folder.")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        yield folder


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _state_of_files(paths: Sequence[Path]) -> str:
    """Return a hash that changes if any file does. It includes ctime, because an editor can set mtime back."""
    states = []
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            raise EcocError(f"Can't read {path}: {error.strerror}. Restore it, or remove it.") from error
        states.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return _short_hash(repr([__version__, PIL.__version__, states]))


def _discard_unused(root: Path) -> None:
    """Remove from the cache at `root` the data sets that their owner has deleted, or hasn't used for a month."""
    for source_file in root.glob(f"{'[0-9a-f]' * 24}/{_SOURCE_FILE}"):
        with suppress(OSError):
            source = os.fsdecode(source_file.read_bytes())
            is_deleted = source and not os.path.exists(source)
            if is_deleted or time.time() - source_file.stat().st_mtime > _KEPT_UNUSED_SECONDS:
                files.remove(source_file.parent)


def _commonest_size(folder: Path, paths: Sequence[Path]) -> Size:
    """Return the commonest size of the files. It is cached in `folder` too, since finding it opens every file."""
    cached = folder / f"commonest-of-{len(paths)}.npz"
    with suppress(*files.UNREADABLE):
        height, width = files.read_arrays(cached)["size"].tolist()
        return height, width
    with Progress("Finding the images' size", len(paths)) as progress:
        size = commonest_size(map(upright_size, progress.counting(paths)))
    files.write_arrays(cached, {"size": size})
    return size


def _entry_path(folder: Path, size: Size, options: ReadOptions) -> Path:
    """Return the path of a cache entry's `.npz` file. Its name holds every option that changes the pixels."""
    return folder / f"{size[0]}x{size[1]}-{options.pixel_max}-{options.plain_decoding}-{options.unchecked_pixels}.npz"


def _read_entry(entry: Path) -> DecodedImages:
    """Return the cached images that the `.npz` file `entry` describes. If they are large, they stay on disk."""
    arrays = files.read_arrays(entry)
    images = _open_pixels(entry, arrays["shape"].tolist())
    return DecodedImages(
        images=images if images.nbytes > _IN_MEMORY_BYTES else images[:],
        digests=arrays.get("identities"),
        original_digests=arrays["original_digests"],
        thumbnails=arrays["thumbnails"],
        white=float(arrays["white"]) or None,
    )


def _open_pixels(entry: Path, shape: Sequence[int]) -> ImagesOnDisk:
    path = entry.with_suffix(".bytes")
    if path.stat().st_size != math.prod(shape):
        raise ValueError("the file of pixels is cut short")
    return ImagesOnDisk(path.open("rb"), tuple(shape[1:]), np.arange(shape[0]), shape[3])


def _write_entry(entry: Path, paths: Sequence[Path], reader: ImageReader) -> None:
    """Decode the files into the cache: their pixels into a `.bytes` file, and their hashes into the `.npz` `entry`.

    The `.npz` file is written last, so an entry that has one is complete.
    """
    with Progress("Reading images", len(paths)) as progress, files.replacing(entry.with_suffix(".bytes")) as temporary:
        channels = _write_pixels(temporary, progress.counting(reader.read_all(paths)), len(paths), reader.size)
        white = reader.white()  # This may refuse the files, and their pixels are then not kept.
    shape = (len(paths), *reader.size, channels)
    images = _open_pixels(entry, shape)
    original_digests = reader.full_size_digests | reader.file_digests
    arrays = {
        "shape": shape,
        "white": white or 0,
        "thumbnails": thumbnails_of(images),  # type: ignore[arg-type]
        "original_digests": np.array([original_digests[path] for path in paths], "<u8"),
    }
    if not reader.options.plain_decoding:
        arrays["identities"] = _portable_digests(digests_of(images), [reader.file_digests.get(path) for path in paths])
    files.write_arrays(entry, arrays, compress=False)


def _write_pixels(path: Path, images: Iterable[np.ndarray], count: int, size: Size) -> int:
    """Write the images one after another, and return their number of channels: 1, unless any of them has colour."""
    channels, area = 1, size[0] * size[1]
    _require_space(path.parent, count * area)
    with path.open("wb+") as file:
        for index, image in enumerate(images):
            if image.shape[-1] > channels:
                channels = 3
                _require_space(path.parent, 3 * count * area)
                # The grey images so far are widened in place. Starting with the last overwrites none that is unread.
                for earlier in reversed(range(index)):
                    file.seek(earlier * area)
                    grey = np.frombuffer(file.read(area), np.uint8)
                    file.seek(3 * earlier * area)
                    file.write(grey.repeat(3).tobytes())
                file.seek(3 * index * area)
            file.write(with_channels(image, channels).tobytes())
    return channels


def _require_space(folder: Path, needed_bytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed_bytes > free:
        raise EcocError(
            f"The decoded images need {needed_bytes / 2**30:,.1f} GiB, and {folder} has {free / 2**30:,.1f} GiB free. "
            f"Use a smaller --image-size, or set {CACHE_VARIABLE} to a folder on another disk."
        )


def _portable_digests(of_pixels: np.ndarray, of_files: Sequence[int | None]) -> np.ndarray:
    """Return a hash of each image that doesn't depend on how this machine's decoders round.

    That is the hash of the file for a format such as JPEG, and the hash of the pixels for any other. Images with equal
    pixels all get the least of their hashes, so that they are still known to be copies.
    """
    digests = np.array([file or pixels for file, pixels in zip(of_files, of_pixels.tolist(), strict=True)], "<u8")
    _, copy_group = np.unique(of_pixels, return_inverse=True)
    least = np.full(len(digests), np.iinfo(np.uint64).max, "<u8")
    np.minimum.at(least, copy_group, digests)
    return least[copy_group]
