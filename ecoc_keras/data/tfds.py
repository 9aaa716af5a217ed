"""Image classification sets of tensorflow-datasets."""

import contextlib
import logging
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.data import images
from ecoc_keras.data.arrays import as_bytes
from ecoc_keras.data.dataset import RawData, Split
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

_PROBE_SECONDS = 4


def read_tfds(name: str, data_dir: Path | None, size: images.Size | None, offline_remedy: str) -> RawData:
    if backend.start().backend.backend() != "tensorflow":
        raise EcocError(f"Without TensorFlow, {name} can't be fetched. {offline_remedy}")
    tfds = import_module("tensorflow_datasets")
    logging.getLogger("absl").setLevel(logging.ERROR)
    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError, TypeError) as error:
        raise EcocError(
            f"{name!r} is neither a path that exists nor a tensorflow-datasets name. See `ecoc-keras list`."
        ) from error
    keys = builder.info.supervised_keys or ("image", "label")
    kinds = [type(dict(builder.info.features).get(key)) for key in keys if isinstance(key, str)]
    if kinds != [tfds.features.Image, tfds.features.ClassLabel]:
        raise EcocError(f"{name} is not an image classification set. Choose one with an image and a class label.")
    limits.check_classes(builder.info.features[keys[1]].num_classes)
    if not builder.is_prepared():
        _download(builder, offline_remedy)
    if "train" not in builder.info.splits:
        raise EcocError(f"{name} has no train split. Save the images to use as a folder or an .npz.")

    declared = builder.info.features[keys[0]].shape[:2]

    def examples(split: str) -> Iterator[tuple[np.ndarray, int]]:
        # Only images of one size can be batched, which reads them several times faster.
        batches = builder.as_dataset(split=split).batch(limits.fit_batch(512, declared) if all(declared) else 1)
        for batch in batches.as_numpy_iterator():
            pixels = batch[keys[0]]
            yield from zip(pixels if pixels.dtype == np.uint8 else as_bytes(name, pixels), batch[keys[1]], strict=True)

    size = size or images.default_size([declared] if all(declared) else (x.shape[:2] for x, _ in examples("train")))

    def read(split: str) -> Split:
        labels = np.zeros(builder.info.splits[split].num_examples, np.int64)

        def prepared() -> Iterator[np.ndarray]:
            for index, (image, label) in enumerate(examples(split)):
                labels[index] = label
                yield images.prepare_pixels(image, size)

        return Split(images.stack(name, prepared(), len(labels), size), labels)

    # Some sets withhold their test labels, and give -1 for each.
    labelled = (s for s in ("test", "validation") if s in builder.info.splits and next(examples(s))[1] >= 0)
    test = next(labelled, None)
    return RawData(read("train"), read(test) if test else None, builder.info.features[keys[1]].names)


def _download(builder: Any, offline_remedy: str) -> None:
    # Without a network, tensorflow-datasets retries for minutes.
    url = next(iter(builder.url_infos or ()), None)
    if url and not _reachable(url):
        raise EcocError(f"{builder.name} is not in {builder.data_dir_root} and can't be downloaded. {offline_remedy}")
    say(f"Downloading {builder.name} to {builder.data_dir_root}.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # each builder fails in its own way
        cause = str(error).strip().partition("\n")[0]
        raise EcocError(f"Preparing {builder.name} failed: {cause}. {offline_remedy}") from error


def _reachable(url: str) -> bool:
    try:
        urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=_PROBE_SECONDS).close()
    except urllib.error.HTTPError:
        return True
    except OSError:
        return False
    return True
