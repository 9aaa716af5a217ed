"""Image files and pixels, prepared the same way for training and prediction."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ecoc_keras import limits
from ecoc_keras.errors import EcocError

DEFAULT_LONG_SIDE = 64
# Named, because some of Pillow's other readers start external programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")

Size = tuple[int, int]  # height, width


def default_size(sizes: Iterable[Size]) -> Size:
    """The most common size, scaled down to a long side of 64."""
    counts = Counter(sizes)
    height, width = min(counts, key=lambda size: (-counts[size], -size[0] * size[1], size))
    scale = min(1.0, DEFAULT_LONG_SIDE / max(height, width))
    return max(limits.MIN_SIDE, round(height * scale)), max(limits.MIN_SIDE, round(width * scale))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # odd metadata and large photographs are no reason to stop
            # From a file object: given a path, Pillow memory-maps a rotated TIFF with its sides swapped.
            with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
                yield image
    except EcocError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is not a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise EcocError(f"Can't read {path}: {cause}. Save it again as PNG or JPEG, or remove it.") from error


def file_size(path: Path) -> Size:
    with _opened(path) as image:
        # TIFF reports its size already turned.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def read_image(path: Path, size: Size) -> np.ndarray:
    """Bytes of shape (height, width, 1 or 3): upright, on white where transparent, and resized."""
    with _opened(path) as image:
        # A camera's MPO is an ordinary photograph with previews attached.
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise EcocError(f"{path} has {image.n_frames} frames. Save the one to use as a file of its own.")  # type: ignore[attr-defined]
        return _prepare(_eight_bit(ImageOps.exif_transpose(image), path), size)


def _eight_bit(image: Image.Image, path: Path) -> Image.Image:
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    pixels = np.asarray(image)
    top = 1 if image.mode == "F" else 65535
    if not (pixels.min() >= 0 and pixels.max() <= top):
        raise EcocError(
            f"{path} has an unclear pixel range, {pixels.min():g} to {pixels.max():g}. Save it with 8 or 16 bits."
        )
    return Image.fromarray(np.rint(pixels * (255 / top)).astype(np.uint8))


def _prepare(image: Image.Image, size: Size) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    pixels = np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def prepare_pixels(pixels: np.ndarray, size: Size) -> np.ndarray:
    """What `read_image` gives for a file with these bytes (height, width, 1 to 4 channels)."""
    if pixels.shape == (*size, 1):
        return pixels
    return _prepare(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), size)


def with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Grey repeated into colour, or colour reduced to its luminance (ITU-R 601)."""
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return np.repeat(images, 3, axis=-1)
    rows = Image.fromarray(images.reshape(-1, images.shape[-2], 3)).convert("L")
    return np.asarray(rows).reshape(*images.shape[:-1], 1)


def stack(source: str, prepared: Iterable[np.ndarray], count: int, size: Size) -> np.ndarray:
    """One array, with one channel if every image is grey."""
    limits.check_image_size(*size)
    limits.check_data_size(source, (count, *size))
    images = np.zeros((count, *size, 1), np.uint8)
    for index, image in enumerate(prepared):
        if image.shape[-1] > images.shape[-1]:
            limits.check_data_size(source, (count, *size, 3))
            images = with_channels(images, 3)
        images[index] = image
    return images


def resized(source: str, images: np.ndarray, size: Size) -> np.ndarray:
    if images.shape[1:] == (*size, 1):
        return images
    return stack(source, (prepare_pixels(image, size) for image in images), len(images), size)


def same_channels(arrays: Sequence[np.ndarray], channels: int | None = None) -> list[np.ndarray]:
    wanted = channels or max(array.shape[-1] for array in arrays)
    return [with_channels(array, wanted) for array in arrays]
