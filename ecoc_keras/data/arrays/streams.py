"""Reading labelled images from a `tf.data.Dataset`, which is called a stream here to tell it from our `Dataset`."""

from typing import Any

import numpy as np

from ecoc_keras import limits
from ecoc_keras.errors import EcocError

_INFINITE_CARDINALITY = -1


def is_stream(given: object) -> bool:
    """Return whether something is a `tf.data.Dataset`, without importing TensorFlow."""
    return hasattr(given, "element_spec") and hasattr(given, "as_numpy_iterator")


def read_stream(stream: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and the labels from one pass over a `tf.data.Dataset`, which may be batched or not."""
    if int(stream.cardinality()) == _INFINITE_CARDINALITY:
        raise EcocError("The dataset repeats for ever. Pass it without .repeat(), or end it with .take(n).")
    image_batches, label_batches, total_bytes = [], [], 0
    for element in stream.as_numpy_iterator():
        images, labels = _as_batch(element)
        total_bytes += images.nbytes
        limits.check_data_size("The dataset", (total_bytes,))
        image_batches.append(images)
        label_batches.append(labels)
    if not image_batches:
        raise EcocError("The dataset is empty. Pass one with images.")
    if len({images.shape[1:] for images in image_batches}) > 1:
        raise EcocError("The dataset has images of several sizes. Resize them with .map().")
    return np.concatenate(image_batches), np.concatenate(label_batches)


def _as_batch(element: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels in one element of a `tf.data.Dataset`, with a batch axis even if it had none."""
    if isinstance(element, dict) and {"image", "label"} <= set(element):
        element = element["image"], element["label"]
    if not isinstance(element, tuple) or len(element) not in (2, 3) or np.ndim(element[0]) < 2:
        raise EcocError('Each element of the dataset must be (images, labels), or have the keys "image" and "label".')
    images, labels = np.asarray(element[0]), np.asarray(element[1])
    labels = labels.astype(bytes) if labels.dtype == object else labels
    # An array with three axes is either one image with its channels, or a batch of grey images with a label for each.
    grey_batch = images.ndim == 3 and images.shape[2] > 4 and labels.shape[:1] == images.shape[:1]
    return (images, labels) if images.ndim == 4 or grey_batch else (images[None], labels[None])
