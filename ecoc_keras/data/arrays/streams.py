"""Labelled images from a `tf.data.Dataset`."""

from typing import Any

import numpy as np

from ecoc_keras import limits
from ecoc_keras.errors import EcocError

_ENDLESS = -1


def is_stream(given: object) -> bool:
    return hasattr(given, "element_spec") and hasattr(given, "as_numpy_iterator")


def read_stream(stream: Any) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels from one pass, in its order. It may be batched or not."""
    if int(stream.cardinality()) == _ENDLESS:
        raise EcocError("The dataset repeats for ever. Pass it without .repeat(), or end it with .take(n).")
    found: list[tuple[np.ndarray, np.ndarray]] = []
    size = 0
    for element in stream.as_numpy_iterator():
        found.append(_batch(element))
        limits.check_data_size("The dataset", (size := size + found[-1][0].nbytes,))
    if len(shapes := {images.shape[1:] for images, _ in found}) != 1:
        cause = "has images of several sizes. Resize them with .map()" if shapes else "is empty. Pass one with images"
        raise EcocError(f"The dataset {cause}.")
    images, labels = map(np.concatenate, zip(*found, strict=True))
    return images, labels


def _batch(element: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(element, dict) and {"image", "label"} <= set(element):
        element = element["image"], element["label"]
    if not isinstance(element, tuple) or len(element) not in (2, 3) or np.ndim(element[0]) < 2:
        raise EcocError('Each element of the dataset must be (images, labels), or have the keys "image" and "label".')
    images, labels = np.asarray(element[0]), np.asarray(element[1])
    labels = labels.astype(bytes) if labels.dtype == object else labels
    # Three axes are one image with its channels, or a batch of grey ones with a label each.
    grey_batch = images.ndim == 3 and images.shape[2] > 4 and labels.shape[:1] == images.shape[:1]
    return (images, labels) if images.ndim == 4 or grey_batch else (images[None], labels[None])
