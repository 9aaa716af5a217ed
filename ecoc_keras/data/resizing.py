"""Pixels resized and stacked, the same way for training and prediction."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from PIL import Image

from ecoc_keras import limits
from ecoc_keras.data.reading import Size

DEFAULT_LONG_SIDE = 64
THUMBNAIL_SHAPE = (12, 12, 3)
_BLOCK_PIXELS = 2**22
LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
# A picture with nothing darker than this is as good as blank.
_FAINT = 223


def commonest_size(sizes: Iterable[Size]) -> Size:
    counts = Counter(sizes)
    return min(counts, key=lambda size: (-counts[size], -size[0] * size[1], size))


def shrunk_size(size: Size, longest_side: int | None) -> Size:
    (height, width), scale = size, min(1.0, (longest_side or DEFAULT_LONG_SIDE) / max(size))
    return max(limits.MIN_SIDE, round(height * scale)), max(limits.MIN_SIDE, round(width * scale))


def _opaque(image: Image.Image, always_white: bool) -> Image.Image:
    """Laid on white, unless that would leave nothing to see."""

    rgba = image.convert("RGBA")

    def laid_on(colour: str) -> Image.Image:
        return Image.alpha_composite(Image.new("RGBA", image.size, colour), rgba)

    on_white = laid_on("white")
    visible = np.asarray(rgba)[..., 3].any()
    return laid_on("black") if visible and np.asarray(on_white).min() > _FAINT and not always_white else on_white


def prepare(image: Image.Image, size: Size, *, always_white: bool = False) -> np.ndarray:
    """Bytes of shape (height, width, 1 or 3)."""
    if image.has_transparency_data:
        image = _opaque(image, always_white)
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    pixels = np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def prepare_pixels(pixels: np.ndarray, size: Size) -> np.ndarray:
    """What a file with these bytes (height, width, 1 to 4 channels) is read as."""
    if pixels.shape == (*size, 1):
        return pixels
    return prepare(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), size, always_white=True)


def with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Grey repeated into colour, or colour reduced to its luminance (ITU-R 601)."""
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return np.repeat(images, 3, axis=-1)
    if not images.size:
        return images[..., :1]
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
    grey = images.shape[-1] == 3 and all((image == image[..., :1]).all() for image in images)
    if images.shape[1:] in ((*size, 1), (*size, 3)) and not grey:
        return images
    return stack(source, (prepare_pixels(image, size) for image in images), len(images), size)


def thumbnails_of(images: np.ndarray) -> np.ndarray:
    """Return a tiny square RGB version of each image, as bytes. The images may be bytes, or floats in [0, 1]."""
    count, height, width, _ = images.shape
    side, block = THUMBNAIL_SHAPE[0], max(1, _BLOCK_PIXELS // (height * width))
    # Resizing is linear, so resizing an identity matrix gives the matrix that resizes a whole block at once.
    down, across = (
        np.asarray(Image.fromarray(np.eye(length, dtype="f")).resize((length, side), Image.Resampling.BILINEAR))
        for length in (height, width)
    )
    thumbnails = np.zeros((count, *THUMBNAIL_SHAPE), np.uint8)
    for start in range(0, count, block):
        some = images[start : start + block].astype(np.float32) * (1 if images.dtype == np.uint8 else 255)
        small = np.einsum("yh,nhwc,xw->nyxc", down, some, across, optimize=True)
        thumbnails[start : start + block] = np.rint(small)
    return thumbnails
