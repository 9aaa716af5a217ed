"""Decoding image files."""

import hashlib
import io
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import loky
import numpy as np
from PIL import Image, ImageCms

from ecoc_keras.data.dataset import digests_of
from ecoc_keras.data.pictures.metadata import orientation, refuse_hdr, reported_orientation
from ecoc_keras.data.pixels import require_range, unclear_range
from ecoc_keras.data.reading import Reading, Size
from ecoc_keras.data.resizing import prepare
from ecoc_keras.errors import EcocError

# Colours as sRGB. Phones save theirs in a wider space, whose numbers look dull if they are taken as they are.


_PROBE = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)


@lru_cache(64)
def transform_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or that isn't a readable one for RGB."""
    try:
        theirs, ours = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(theirs, ours, "RGB", "RGB", flags=ImageCms.Flags.NOCACHE)
    except OSError, ImageCms.PyCMSError:
        return None
    return transform if np.abs(converted(_PROBE, transform).astype(int) - _PROBE).max() > 3 else None


def converted(pixels: np.ndarray, transform: ImageCms.ImageCmsTransform) -> np.ndarray:
    return np.asarray(transform.apply(Image.fromarray(pixels)))


# Named, because some of Pillow's other readers start external programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "HEIF")
# Decoders round these in their own ways.
_INEXACT = ("JPEG", "MPO", "AVIF", "HEIF")
_WORTH_THREADS_BYTES = 10_000
_FILES_AT_A_TIME = 128
_SIXTEEN_BITS = 65535
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
# For each value of EXIF's orientation, this is the change that makes the picture upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def _quietly() -> Iterator[None]:
    """Odd metadata and large photographs are no reason to stop. Not for use inside a thread."""
    _prepare_pillow()
    with warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # From a file object: given a path, Pillow memory-maps a rotated TIFF with its sides swapped.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            yield image
    except EcocError:
        raise
    except Exception as error:  # A damaged file can make a decoder fail with any type of error.
        cause = "it is not a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise EcocError(f"Can't read {path}: {cause}. Save it again as PNG or JPEG, or remove it.") from error


def file_size(path: Path) -> Size:
    with _quietly(), _opened(path) as image:
        # TIFF reports its size already turned.
        turned = image.format != "TIFF" and orientation(image, path) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def _upright(image: Image.Image, path: Path, *, plain_decoding: bool = False) -> Image.Image:
    """Decode the picture and turn it. Pillow's `exif_transpose` would also rewrite the tags, and fail on an odd one."""
    image.load()  # This turns a TIFF, and removes its tag.
    # Runs of format 1 recognise their data by its pixels, so those must come out as they did then.
    turn = _TURNS.get(reported_orientation(image) if plain_decoding else orientation(image, path))
    return image if turn is None else image.transpose(turn)


def _raw_mode(image: Image.Image) -> str:
    """How the file stores a pixel, such as "RGB;16B". Known only until it is decoded."""
    arguments = next((tile.args for tile in getattr(image, "tile", ())), None)
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""
    with _opened(path) as image:
        mode = _raw_mode(image)
        swapped = mode[:-1] + _OTHER_BYTE[mode[-1]]
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return np.asarray(_upright(image, path))


def _file_digest(image: Any, path: Path) -> int:
    """Of a JPEG that is not decoded yet, only what follows the header, so that tagging it changes nothing."""
    tables = getattr(image, "quantization", None)
    content = path.read_bytes()[image.fp.tell() if image.format == "JPEG" else 0 :]
    content += repr([image.size, tables, reported_orientation(image)]).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


class ImageReader:
    """Reads files upright, opaque, in 8 bits and at one size. Call `white` after the last."""

    def __init__(self, reading: Reading, size: Size) -> None:
        self.reading, self.size = reading, size
        # One dark picture says nothing about the scale of 16-bit files; the brightest of them all does.
        self.highs: list[tuple[float, Path]] = []
        self.file_digests: dict[Path, int] = {}  # of the files that another machine may decode a little differently
        self.full_size_digests: dict[Path, int] = {}  # of the other files' pixels, before they are resized

    def read_all(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        """Bytes of shape (height, width, 1 or 3), in the order of the paths."""
        with ThreadPoolExecutor(loky.cpu_count()) as threads:
            for start in range(0, len(paths), _FILES_AT_A_TIME):
                some = paths[start : start + _FILES_AT_A_TIME]
                large = some[0].is_file() and some[0].stat().st_size > _WORTH_THREADS_BYTES
                with _quietly():
                    images = list(threads.map(self._read, some) if large else map(self._read, some))
                yield from images

    def _read(self, path: Path) -> np.ndarray:
        with _opened(path) as image:
            # A camera's file is an ordinary photograph with previews or a burst attached.
            if (frames := getattr(image, "n_frames", 1)) > 1 and image.format not in ("MPO", "HEIF"):
                raise EcocError(f"{path} has {frames} frames. Save the one to use as a file of its own.")
            to_srgb = None
            if not self.reading.plain_decoding:
                refuse_hdr(image, path)
                if isinstance(profile := image.info.get("icc_profile"), bytes) and image.mode in ("RGB", "RGBA"):
                    to_srgb = transform_to_srgb(profile)
                if image.format in _INEXACT or to_srgb:
                    self.file_digests[path] = _file_digest(image, path)
                image.draft(None, (2 * max(self.size),) * 2)  # a JPEG can leave out detail that resizing would
            deep_colour = not image.mode.startswith("I") and _raw_mode(image)[-4:] in (";16B", ";16L", ";16N")
            turned = _upright(image, path, plain_decoding=bool(self.reading.plain_decoding))
            upright = self._eight_bit(turned, path, deep_colour)
            pixels = prepare(upright, self.size, always_white=bool(self.reading.plain_decoding))
            if path not in self.file_digests:
                whole = pixels if upright.size[::-1] == self.size else prepare(upright, upright.size[::-1])
                self.full_size_digests[path] = int(digests_of([whole])[0])
            return converted(pixels, to_srgb) if to_srgb and pixels.shape[-1] == 3 else pixels

    def white(self) -> float | None:
        """The value that was read as white in files of more than 8 bits. Refuses a scale that seems wrong."""
        if self.reading.pixel_max or self.reading.unchecked_pixels or not self.highs:
            return self.reading.pixel_max
        high, path = max(self.highs)
        if high <= _SIXTEEN_BITS // 2:
            raise unclear_range(f"{path}, the brightest of the 16-bit files,", 0, high)
        return _SIXTEEN_BITS

    def _eight_bit(self, image: Image.Image, path: Path, deep_colour: bool) -> Image.Image:
        given = self.reading.pixel_max
        if image.mode == "F" or image.mode.startswith("I"):
            pixels, white = np.asarray(image), given or (1 if image.mode == "F" else _SIXTEEN_BITS)
            if not given and not (pixels.min() >= 0 and pixels.max() <= white):
                raise unclear_range(path, pixels.min(), pixels.max())
            if image.mode != "F":
                self.highs.append((float(pixels.max()), path))
            return Image.fromarray(_scaled(pixels, white, path))
        if deep_colour:
            self.highs.append((256.0 * np.asarray(image)[..., :3].max() + 255, path))
        if given is None or given == 255 * (1, 257)[deep_colour] or (given > 255 and not deep_colour):
            return image
        result = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        colours = result[..., :3] * 256.0 + _low_bytes(path)[..., :3] if deep_colour else result[..., :3]
        result[..., :3] = _scaled(colours, given, path)
        return Image.fromarray(result)


def _scaled(pixels: np.ndarray, white: float, path: Path) -> np.ndarray:
    require_range(path, pixels.min(), pixels.max(), white)
    return np.rint(pixels * (255 / white)).astype(np.uint8)
