"""Image classification sets of tensorflow-datasets."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.data import resizing
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.pixels import as_bytes, white_of
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.progress import say

# To connect, and then for a slow server to answer.
_PROBE_SECONDS = (5, 20)
_TEST_SPLITS = ("test", "validation", "valid", "val", "dev")


def read_tfds(name: str, data_dir: Path | None, reading: Reading, offline_remedy: str) -> RawData:
    backend.require_tensorflow(f"Fetching {name}", offline_remedy)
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
            white = 255 if pixels.dtype == np.uint8 else white_of(name, [pixels], reading.pixel_max)
            yield from zip(as_bytes(pixels, white), batch[keys[1]], strict=True)

    sizes = [declared] if all(declared) else (x.shape[:2] for x, _ in examples("train"))
    size = reading.image_size or resizing.shrunk_size(resizing.commonest_size(sizes), reading.longest_side)

    def read(split: str) -> Split:
        labels = np.zeros(builder.info.splits[split].num_examples, np.int64)

        def prepared() -> Iterator[np.ndarray]:
            for index, (image, label) in enumerate(examples(split)):
                labels[index] = label
                yield resizing.prepare_pixels(image, size)

        return Split(resizing.stack(name, prepared(), len(labels), size), labels)

    # Some sets withhold their test labels, and give -1 for each.
    offered = (s for s in _TEST_SPLITS if s in builder.info.splits)
    test = next((split for split in offered if next(examples(split))[1] >= 0), None)
    splits = {side: read(split) for side, split in ((Side.TRAIN, "train"), (Side.TEST, test)) if split}
    # Other sets declare more classes than they use.
    used = np.unique(np.concatenate([split.labels for split in splits.values()]))
    names = [builder.info.features[keys[1]].names[label] for label in used]
    splits = {side: Split(split.images, np.searchsorted(used, split.labels)) for side, split in splits.items()}
    return RawData.of(splits, names, pixel_max=reading.pixel_max)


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
        raise EcocError(f"Preparing {builder.name} failed: {first_line(error)}. {offline_remedy}") from error


def _reachable(url: str) -> bool:
    """Asked with the library that does the download, so that proxies and certificates mean the same."""
    requests = import_module("requests")
    try:
        requests.get(url, stream=True, timeout=_PROBE_SECONDS).close()
    except requests.exceptions.InvalidSchema:
        return True  # not HTTP: tensorflow-datasets has its own ways
    except OSError:
        return False
    return True
