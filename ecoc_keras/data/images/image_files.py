"""Reading image files as a viewer shows them: upright, opaque, in sRGB and with 8 bits to a channel."""

import hashlib
import io
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import batched, product
from pathlib import Path
from typing import Any

import loky
import numpy as np
from PIL import Image, ImageCms

from ecoc_keras.data.dataset import digests_of
from ecoc_keras.data.images.metadata import orientation, refuse_hdr, reported_orientation
from ecoc_keras.data.pixels import require_range, unclear_range
from ecoc_keras.data.read_options import ReadOptions, Size
from ecoc_keras.data.resizing import prepare
from ecoc_keras.errors import EcocError

# Only these of Pillow's formats are allowed, because the readers of some others start external programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "HEIF")
# Different decoders give slightly different pixels for a file in one of these formats.
_INEXACT_FORMATS = ("JPEG", "MPO", "AVIF", "HEIF")
_WORTH_THREADS_BYTES = 10_000  # Smaller files are read faster without threads.
_FILES_AT_A_TIME = 128
_SIXTEEN_BIT_WHITE = 65535
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_SAMPLE_COLOURS = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
# For each value of EXIF's orientation, this is the change that makes the image upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageReader:
    """Reads image files at one size. Call `white` after the last file, to check the scale of any 16-bit files.

    Attributes:
        file_digests: A hash of each file that was read, if another machine may decode it a little differently.
        full_size_digests: For each of the other files, a hash of its pixels before they were resized.
    """

    def __init__(self, options: ReadOptions, size: Size) -> None:
        self.options, self.size = options, size
        self.file_digests: dict[Path, int] = {}
        self.full_size_digests: dict[Path, int] = {}
        self._brightest_of_16_bit_files: list[tuple[float, Path]] = []

    def read_all(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        """Yield each file's image as bytes of shape (height, width, 1 or 3), in the order of the paths."""
        with ThreadPoolExecutor(loky.cpu_count()) as threads:
            for batch in batched(paths, _FILES_AT_A_TIME, strict=False):
                are_large = batch[0].is_file() and batch[0].stat().st_size > _WORTH_THREADS_BYTES
                with _ignoring_warnings():
                    images = list(threads.map(self._read, batch) if are_large else map(self._read, batch))
                yield from images

    def white(self) -> float | None:
        """Return the value that was read as white, if the user gave one or any file had 16 bits.

        Cameras often store 12 bits in a 16-bit file, which would be read as nearly black. One dark image proves
        nothing, so we refuse the files only if even the brightest of them stays below half of the range.
        """
        if self.options.pixel_max or self.options.unchecked_pixels or not self._brightest_of_16_bit_files:
            return self.options.pixel_max
        brightest, path = max(self._brightest_of_16_bit_files)
        if brightest <= _SIXTEEN_BIT_WHITE // 2:
            raise unclear_range(f"{path}, the brightest of the 16-bit files,", 0, brightest)
        return _SIXTEEN_BIT_WHITE

    def _read(self, path: Path) -> np.ndarray:
        """Return a file's image as upright, resized bytes, and record a hash of it that doesn't depend on that size.

        The option `plain_decoding` reads as the first release did: without colour profiles, and always on white.
        """
        plain_decoding, to_srgb = bool(self.options.plain_decoding), None
        with _opened(path) as image:
            frames = getattr(image, "n_frames", 1)
            # An MPO or HEIF file from a camera is an ordinary photograph, with previews or a burst attached.
            if frames > 1 and image.format not in ("MPO", "HEIF"):
                raise EcocError(f"{path} has {frames} frames. Save the one to use as a file of its own.")
            if not plain_decoding:
                refuse_hdr(image, path)
                profile = image.info.get("icc_profile")
                if isinstance(profile, bytes) and image.mode in ("RGB", "RGBA"):
                    to_srgb = _transform_to_srgb(profile)
                if image.format in _INEXACT_FORMATS or to_srgb:
                    self.file_digests[path] = _file_digest(image, path)
                # A JPEG decodes much faster if it may leave out the detail that resizing would discard anyway.
                image.draft(None, (2 * max(self.size),) * 2)
            is_16_bit_colour = not image.mode.startswith("I") and _raw_mode(image).endswith((";16B", ";16L", ";16N"))
            upright = self._with_8_bits(_upright(image, path, plain_decoding), path, is_16_bit_colour)
            pixels = prepare(upright, self.size, always_white=plain_decoding)
            if path not in self.file_digests:
                full_size = (upright.height, upright.width)
                full_size_pixels = pixels if full_size == self.size else prepare(upright, full_size)
                self.full_size_digests[path] = int(digests_of([full_size_pixels])[0])
            return _transformed(pixels, to_srgb) if to_srgb and pixels.shape[-1] == 3 else pixels

    def _with_8_bits(self, image: Image.Image, path: Path, is_16_bit_colour: bool) -> Image.Image:
        """Return a decoded image with its values scaled so that white is 255."""
        pixel_max = self.options.pixel_max
        if image.mode == "F" or image.mode.startswith("I"):  # The image is grey, with floats or wide integers.
            pixels, white = np.asarray(image), pixel_max or (1 if image.mode == "F" else _SIXTEEN_BIT_WHITE)
            if not pixel_max and not (pixels.min() >= 0 and pixels.max() <= white):
                raise unclear_range(path, pixels.min(), pixels.max())
            if image.mode != "F":
                self._brightest_of_16_bit_files.append((float(pixels.max()), path))
            return Image.fromarray(_scaled_to_bytes(pixels, white, path))
        if is_16_bit_colour:  # Pillow has kept only the high byte of each value.
            self._brightest_of_16_bit_files.append((256.0 * np.asarray(image)[..., :3].max() + 255, path))
        # A `pixel_max` above 255 describes only the deeper files of a folder, and so leaves an 8-bit file as it is.
        if pixel_max is None or (pixel_max == _SIXTEEN_BIT_WHITE if is_16_bit_colour else pixel_max >= 255):
            return image
        result = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        colours = result[..., :3] * 256.0 + _low_bytes(path)[..., :3] if is_16_bit_colour else result[..., :3]
        result[..., :3] = _scaled_to_bytes(colours, pixel_max, path)
        return Image.fromarray(result)


def upright_size(path: Path) -> Size:
    """Return the height and width that a file's image has once it is upright, without decoding it."""
    with _ignoring_warnings(), _opened(path) as image:
        # Pillow reports the size of a TIFF as it is after turning.
        is_sideways = image.format != "TIFF" and orientation(image, path) in (5, 6, 7, 8)
        return (image.width, image.height) if is_sideways else (image.height, image.width)


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def _ignoring_warnings() -> Iterator[None]:
    """Prepare Pillow, and hide its warnings about odd metadata and large photographs. Threads must not call this."""
    _register_heif()
    with warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Open an image file. Any failure while it is open becomes an error that names the file."""
    try:
        # Pillow gets a file object, because given a path it memory-maps a rotated TIFF with its sides swapped.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            yield image
    except EcocError:
        raise
    except Exception as error:  # A damaged file can make a decoder fail with any type of error.
        cause = "it is not a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise EcocError(f"Can't read {path}: {cause}. Save it again as PNG or JPEG, or remove it.") from error


def _upright(image: Image.Image, path: Path, plain_decoding: bool = False) -> Image.Image:
    """Decode the image and turn it. Pillow's `exif_transpose` would also rewrite the tags, and fail on an odd one."""
    image.load()  # This turns a TIFF, and removes its tag.
    turn = _TURNS.get(reported_orientation(image) if plain_decoding else orientation(image, path))
    return image if turn is None else image.transpose(turn)


def _file_digest(image: Any, path: Path) -> int:
    """Return a hash of a file that isn't decoded yet. It skips a JPEG's header, so that adding tags changes nothing.

    The bytes are hashed because another machine may decode this file to slightly different pixels.
    """
    tables = getattr(image, "quantization", None)
    content = path.read_bytes()[image.fp.tell() if image.format == "JPEG" else 0 :]
    content += repr([image.size, tables, reported_orientation(image)]).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


@lru_cache(64)
def _transform_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if it is as good as sRGB or isn't readable as RGB.

    Phones save their colours in a wider space, whose numbers look dull if they are taken for sRGB.
    """
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, "RGB", "RGB", flags=ImageCms.Flags.NOCACHE)
    except OSError, ImageCms.PyCMSError:
        return None
    largest_change = np.abs(_transformed(_SAMPLE_COLOURS, transform).astype(int) - _SAMPLE_COLOURS).max()
    return transform if largest_change > 3 else None


def _transformed(pixels: np.ndarray, transform: ImageCms.ImageCmsTransform) -> np.ndarray:
    return np.asarray(transform.apply(Image.fromarray(pixels)))


def _raw_mode(image: Image.Image) -> str:
    """Return how the file stores a pixel, such as "RGB;16B". Pillow forgets this when it decodes the image."""
    arguments = next((tile.args for tile in getattr(image, "tile", ())), None)
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(path: Path) -> np.ndarray:
    """Return the low byte of each value in a 16-bit colour file.

    Pillow keeps only the high byte. If it is told that the file has the opposite byte order, it keeps the low one.
    """
    with _opened(path) as image:
        mode = _raw_mode(image)
        swapped = mode[:-1] + _OPPOSITE_BYTE_ORDER[mode[-1]]
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return np.asarray(_upright(image, path))


def _scaled_to_bytes(pixels: np.ndarray, white: float, path: Path) -> np.ndarray:
    require_range(path, pixels.min(), pixels.max(), white)
    return np.rint(pixels * (255 / white)).astype(np.uint8)
