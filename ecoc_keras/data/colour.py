"""Colours as sRGB. Phones save theirs in a wider space, whose numbers look dull if they are taken as they are."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

_PROBE = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)


@lru_cache(64)
def to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or that isn't a readable one for RGB."""
    try:
        theirs, ours = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(theirs, ours, "RGB", "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
    return transform if np.abs(converted(_PROBE, transform).astype(int) - _PROBE).max() > 3 else None


def converted(pixels: np.ndarray, transform: ImageCms.ImageCmsTransform) -> np.ndarray:
    return np.asarray(transform.apply(Image.fromarray(pixels)))
