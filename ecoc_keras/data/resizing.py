"""Bringing images to one size and number of channels. Training and prediction both do it here, and so agree."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from PIL import Image

from ecoc_keras import limits
from ecoc_keras.data.read_options import Size
from ecoc_keras.progress import Progress

DEFAULT_LONG_SIDE = 64
THUMBNAIL_SHAPE = (12, 12, 3)
LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601 gives these weights to red, green and blue.
_PIXELS_AT_A_TIME = 2**22
_NEARLY_WHITE = 223  # An image with nothing darker than this looks blank.


def commonest_size(sizes: Iterable[Size]) -> Size:
    """Return the size that occurs most often. Of equally common sizes, the largest wins."""
    counts = Counter(sizes)
    return min(counts, key=lambda size: (-counts[size], -size[0] * size[1], size))


def shrunk_size(size: Size, longest_side: int | None) -> Size:
    """Scale a size down, keeping its proportions, until neither side is longer than `longest_side`."""
    height, width = size
    scale = min(1.0, (longest_side or DEFAULT_LONG_SIDE) / max(size))
    return max(limits.MIN_SIDE, round(height * scale)), max(limits.MIN_SIDE, round(width * scale))


def prepare(image: Image.Image, size: Size, *, always_white: bool = False) -> np.ndarray:
    """Return an image as opaque bytes of shape (height, width, channels), with one channel if it is grey.

    A transparent image is put on white, or on black if it would be invisible there and `always_white` is false.
    """
    if image.has_transparency_data:
        image = _on_a_background(image, always_white)
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    pixels = np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _on_a_background(image: Image.Image, always_white: bool) -> Image.Image:
    """Make an image opaque. The background is white, unless that would hide the image, as with white lettering."""
    rgba = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba)
    has_content = np.asarray(rgba)[..., 3].any()
    if has_content and np.asarray(on_white).min() > _NEARLY_WHITE and not always_white:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), rgba)
    return on_white


def as_image(pixels: np.ndarray) -> Image.Image:
    """Turn bytes of shape (height, width, channels) into a Pillow image. Pillow wants no channel axis for grey."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def prepare_pixels(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize an array of bytes (height, width, 1 to 4 channels), and put it on white if it is transparent."""
    if pixels.shape == (*size, 1):
        return pixels
    return prepare(as_image(pixels), size, always_white=True)


def with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Return bytes with 1 or 3 channels. Grey is repeated to give colour, and colour is reduced to its luminance."""
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return np.repeat(images, 3, axis=-1)
    if not images.size:
        return images[..., :1]
    rows = Image.fromarray(images.reshape(-1, images.shape[-2], 3)).convert("L")
    return np.asarray(rows).reshape(*images.shape[:-1], 1)


def stack(source: str, prepared: Iterable[np.ndarray], count: int, size: Size) -> np.ndarray:
    """Collect `count` prepared images in one array, which has one channel if every image is grey."""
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
    """Return an array of byte images at this size, with one channel if every image is grey."""
    is_grey_as_rgb = images.shape[-1] == 3 and all((image == image[..., :1]).all() for image in images)
    if images.shape[1:] in ((*size, 1), (*size, 3)) and not is_grey_as_rgb:
        return images
    with Progress("Resizing images", len(images)) as progress:
        return stack(source, progress.counting(prepare_pixels(image, size) for image in images), len(images), size)


def resizing_matrix(length: int, new_length: int) -> np.ndarray:
    """Return the matrix (new_length, length) that resizes an image along one axis, as `prepare` does.

    Resizing is linear, so this is the resized identity matrix.
    """
    return np.asarray(
        Image.fromarray(np.eye(length, dtype="f")).resize((length, new_length), Image.Resampling.BILINEAR)
    )


def thumbnails_of(images: np.ndarray) -> np.ndarray:
    """Return a tiny square RGB version of each image, as bytes. The images may be bytes, or floats in [0, 1]."""
    count, height, width, _ = images.shape
    side, block = THUMBNAIL_SHAPE[0], max(1, _PIXELS_AT_A_TIME // (height * width))
    down, across = resizing_matrix(height, side), resizing_matrix(width, side)
    thumbnails = np.zeros((count, *THUMBNAIL_SHAPE), np.uint8)
    for start in range(0, count, block):
        some = images[start : start + block].astype(np.float32) * (1 if images.dtype == np.uint8 else 255)
        small = np.einsum("yh,nhwc,xw->nyxc", down, some, across, optimize=True)
        thumbnails[start : start + block] = np.rint(small)
    return thumbnails
