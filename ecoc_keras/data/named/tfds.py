"""Reading any image classification set of tensorflow-datasets."""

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
from ecoc_keras.data.read_options import ReadOptions, Size
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.progress import Progress, say

_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 5, 20
_TEST_SPLITS = ("test", "validation", "valid", "val", "dev")


def read_tfds(name: str, data_dir: Path | None, options: ReadOptions, offline_remedy: str) -> RawData:
    """Read a data set, and download it first if necessary. `offline_remedy` is the advice to give if that fails."""
    source = _TfdsSource(name, data_dir, options.pixel_max, offline_remedy)
    size = options.image_size or resizing.shrunk_size(source.commonest_size(), options.longest_side)
    splits = {Side.TRAIN: source.read("train", size)}
    if test := source.labelled_test_split():
        splits[Side.TEST] = source.read(test, size)
    # Some data sets declare more classes than they use. Those without images are dropped.
    used = np.unique(np.concatenate([split.labels for split in splits.values()]))
    splits = {side: Split(split.images, np.searchsorted(used, split.labels)) for side, split in splits.items()}
    return RawData.of(splits, [source.class_names[label] for label in used], pixel_max=options.pixel_max)


class _TfdsSource:
    """An image classification set of tensorflow-datasets."""

    def __init__(self, name: str, data_dir: Path | None, pixel_max: float | None, offline_remedy: str) -> None:
        """Look up a data set, check that it has images and classes, and download it if it isn't on disk yet."""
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
        self.image_key: str = keys[0]
        self.label_key: str = keys[1]
        limits.check_classes(builder.info.features[self.label_key].num_classes)
        if not builder.is_prepared():
            _download(builder, offline_remedy)
        if "train" not in builder.info.splits:
            raise EcocError(f"{name} has no train split. Save the images to use as a folder or an .npz.")
        self.name, self.builder, self.pixel_max = name, builder, pixel_max
        self.class_names = builder.info.features[self.label_key].names
        size = builder.info.features[self.image_key].shape[:2]
        self.fixed_size = size if all(size) else None

    def commonest_size(self) -> Size:
        if self.fixed_size:
            return self.fixed_size
        with Progress("Finding the images' size", self._count("train")) as progress:
            return resizing.commonest_size(image.shape[:2] for image, _ in progress.counting(self._examples("train")))

    def labelled_test_split(self) -> str | None:
        """Return the name of the split to test on. Some data sets withhold their test labels, and give -1 for each."""
        for split in _TEST_SPLITS:
            if split in self.builder.info.splits and next(self._examples(split))[1] >= 0:
                return split
        return None

    def read(self, split: str, size: Size) -> Split:
        labels = np.zeros(self._count(split), np.int64)

        def images() -> Iterator[np.ndarray]:
            for index, (image, label) in enumerate(self._examples(split)):
                labels[index] = label
                yield resizing.prepare_pixels(image, size)

        with Progress(f"Reading the {split} split", len(labels)) as progress:
            return Split(resizing.stack(self.name, progress.counting(images()), len(labels), size), labels)

    def _count(self, split: str) -> int:
        return self.builder.info.splits[split].num_examples

    def _examples(self, split: str) -> Iterator[tuple[np.ndarray, int]]:
        """Yield each image of a split, scaled to bytes, with its label."""
        # Reading in batches is several times faster, but only images of one size can be batched.
        batch_size = limits.fit_batch(512, self.fixed_size) if self.fixed_size else 1
        for batch in self.builder.as_dataset(split=split).batch(batch_size).as_numpy_iterator():
            pixels = batch[self.image_key]
            white = 255 if pixels.dtype == np.uint8 else white_of(self.name, [pixels], self.pixel_max)
            yield from zip(as_bytes(pixels, white), batch[self.label_key], strict=True)


def _download(builder: Any, offline_remedy: str) -> None:
    # We try the server first, because without a network tensorflow-datasets retries for minutes.
    url = next(iter(builder.url_infos or ()), None)
    if url and not is_reachable(url):
        raise EcocError(f"{builder.name} is not in {builder.data_dir_root} and can't be downloaded. {offline_remedy}")
    say(f"Downloading {builder.name} to {builder.data_dir_root}.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # Each data set has its own code, which may fail with any type of error.
        raise EcocError(f"Preparing {builder.name} failed: {first_line(error)}. {offline_remedy}") from error


def is_reachable(url: str) -> bool:
    """Return whether a server answers. We ask with `requests`, so proxies and certificates apply as in the download."""
    requests = import_module("requests")
    try:
        requests.get(url, stream=True, timeout=(_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER)).close()
    except requests.exceptions.InvalidSchema:
        return True  # The address isn't HTTP, and tensorflow-datasets may still know how to fetch it.
    except OSError:
        return False
    return True
