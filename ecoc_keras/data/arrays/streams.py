"""Reading labelled images from a `tf.data.Dataset`, which is called a stream here to tell it from our `Dataset`."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import files, limits
from ecoc_keras.data.dataset import digests_of
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

_INFINITE_CARDINALITY = -1


def is_stream(given: object) -> bool:
    """Return whether something is a `tf.data.Dataset`, without importing TensorFlow."""
    return hasattr(given, "element_spec") and hasattr(given, "as_numpy_iterator")


def read_stream_images(stream: Any) -> np.ndarray:
    """Return only the images of a `tf.data.Dataset`, which needn't have labels."""
    return _read(stream, _images_only)[0]


def read_stream(stream: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and the labels from one pass over a `tf.data.Dataset`, which may be batched or not."""
    return _read(stream, _as_batch)


def _read(stream: Any, as_batch: Callable[[Any], tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    if int(stream.cardinality()) == _INFINITE_CARDINALITY:
        raise EcocError("The dataset repeats for ever. Pass it without .repeat(), or end it with .take(n).")
    image_batches, label_batches, total_bytes = [], [], 0
    for element in stream.as_numpy_iterator():
        images, labels = as_batch(element)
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


def _images_only(element: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the images in one element as a batch, with zeros for labels. Any labels of its own are ignored."""
    if isinstance(element, dict | tuple):
        element = element.get("image") if isinstance(element, dict) else element[0]
    return _as_batch((element, np.zeros(np.shape(element)[:1])))


def saved_stream(stream: Any, folder: Path) -> Path:
    """Save a `tf.data.Dataset` as an `.npz` file in a folder, so that a run can read its images again. Return the file.

    The file's name is a hash of the examples, whatever their order. A shuffled dataset thus resumes its run.
    """
    images, labels = read_stream(stream)
    digests = digests_of(images) ^ digests_of(labels)
    arrays = {"images": images, "labels": labels}
    if (names := getattr(stream, "class_names", None)) is not None:
        arrays["class_names"] = np.array(names)
    identity = np.sort(digests).tobytes() + repr((images.shape, names)).encode()
    path = folder / f"dataset-{hashlib.sha256(identity).hexdigest()[:8]}.npz"
    if not path.exists():
        files.write_arrays(path, arrays, compress=False)
        say(f"The dataset's {len(labels):,} images are saved as {path}. Keep that file, since the run reads it again.")
    return path
