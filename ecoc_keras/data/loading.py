"""Loading a data set: finding out what a DATASET argument means, calling its reader, and splitting the images."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecoc_keras.data import csv_files
from ecoc_keras.data.arrays.npz_files import read_npz
from ecoc_keras.data.arrays.pixel_rows import read_pixel_rows
from ecoc_keras.data.arrays.streams import is_stream, saved_stream
from ecoc_keras.data.dataset import Dataset, RawData, Side
from ecoc_keras.data.folders.reading import read_folder
from ecoc_keras.data.named.catalog import DATASETS, SAMPLE, SAMPLE_PATH
from ecoc_keras.data.named.reading import read_named
from ecoc_keras.data.profiles import guess_profile
from ecoc_keras.data.read_options import ImageSize, Layout, ReadOptions
from ecoc_keras.data.seen_images import SeenImages
from ecoc_keras.data.splitting import choose_sides
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike, Positive, Whole, check_arguments, described

DatasetLike = Any  # This is a name, a path or a `tf.data.Dataset`. `stored_dataset` checks it.
# A name in tensorflow-datasets may have a configuration and a version, as in emnist/letters:3.0.0.
_TFDS_NAME = re.compile(r"\w+(/[\w.-]+)?(:[\d.*]+)?")


@check_arguments
def load_dataset(
    dataset: PathLike,
    *,
    data_dir: PathLike | None = None,
    image_size: ImageSize | None = None,
    split_seed: Whole = 0,
    pixel_max: Positive | None = None,
    labels: PathLike | None = None,
    layout: Layout = "auto",
    groups: str | None = None,
    all_test: bool = False,
) -> Dataset:
    """Read a data set. A large folder's images stay on disk, and are read as they are indexed.

    Args:
        dataset: A name such as "mnist", an image folder, an `.npz`, or a CSV with a row of pixels for each image.
        data_dir: A folder with a named data set's archives, or a tensorflow-datasets store.
        image_size: The size that images are resized to, as one side or as (height, width). The default is their
            commonest size, scaled down to at most 64 pixels a side.
        split_seed: The seed that chooses about a fifth of the images for testing, if the data has no test split.
        pixel_max: The value that means white, such as 4095 for 12 bits.
        labels: A CSV of file names and labels, for a folder without class folders.
        layout: With "classes", a folder's subfolders are its classes, even if they look like splits.
        groups: Which images are related, and so stay on one side of the split: a regular expression that finds the
            group in a file's name, a column of `labels`, "folders" or "none". By default, near-copies and runs of
            frames are found by their pixels.
        all_test: Make every image a test image, and leave `train` empty.

    Returns:
        A `Dataset`. Its `train` and `test` each have `images` as bytes of shape (count, height, width, channels), and
        `labels` of shape (count,), which are indices into its `class_names`. Its `validation` has the same form if
        the data has a validation split beside its test split, and is otherwise None.

    >>> load_dataset("mnist-sample").test.images.shape
    (2000, 28, 28, 1)
    """
    options = ReadOptions(
        image_size=image_size,  # type: ignore[arg-type]
        split_seed=split_seed,
        pixel_max=pixel_max,
        labels=None if labels is None else labels_file(labels, dataset),
        layout=layout,
        groups=groups,
        all_test=all_test,
    )
    name, source = identify_source(dataset)
    return split_dataset(name, source, read_source(source, data_dir, options), options)


def stored_dataset(dataset: object, beside: Path) -> PathLike:
    """Return the name or path of a DATASET argument. A `tf.data.Dataset` is first saved in the folder `beside`."""
    if is_stream(dataset):
        return saved_stream(dataset, beside)
    if not isinstance(dataset, str | os.PathLike):
        raise EcocError(f"dataset must be a name, a path or a tf.data.Dataset; got {described(dataset)}.")
    return dataset


def identify_source(dataset: PathLike) -> tuple[str, str]:
    """Return the short name of a DATASET argument, and its source: a public data set's name or an absolute path."""
    text = os.fspath(dataset)
    may_be_a_name = isinstance(dataset, str)
    for name in DATASETS:
        if may_be_a_name and text.lower().replace("_", "-") == name.replace("_", "-"):
            return name, name
    path = Path(text).expanduser()
    # If the working folder is a tensorflow-datasets store, a data set's name is also the name of a folder in it.
    is_in_tfds_store = text == path.name and any(path.glob("*/dataset_info.json"))
    if text and path.exists() and not is_in_tfds_store:
        path = Path(os.path.abspath(path))
        return path.name if path.is_dir() else path.stem, str(path)
    if may_be_a_name and _TFDS_NAME.fullmatch(text) and not text.endswith(".npz"):
        return re.sub(r"\W", "-", text), text
    raise EcocError(f"{text!r} doesn't exist. Give an image folder, an .npz, a CSV or a name from `ecoc-keras list`.")


def labels_file(labels: PathLike, dataset: PathLike) -> str:
    """Return the absolute path of the --labels file, which may be given relative to the data's folder."""
    for path in (Path(labels).expanduser(), Path(dataset).expanduser() / labels):
        if path.is_file():
            return os.path.abspath(path)
    raise EcocError(f"{labels} is not a file. Give --labels a CSV of file names and labels.")


def read_source(source: str, data_dir: PathLike | None, options: ReadOptions) -> RawData:
    """Read all images of a named data set, a folder, an `.npz` or a CSV file."""
    path = SAMPLE_PATH if source == SAMPLE else Path(source)
    if path.is_absolute() and path.is_dir():
        return read_folder(path, options)
    if options.labels or options.layout != "auto":
        option = "--labels" if options.labels else "--layout"
        raise EcocError(f"{option} describes the files of an image folder, and {source} isn't one. Drop it.")
    if not path.is_absolute():
        return read_named(source, data_dir, options)
    if path.suffix.lower() == ".npz":
        return read_npz(path, options)
    if path.suffix.lower() in csv_files.SUFFIXES:
        return read_pixel_rows({Side.TRAIN: path}, options)
    raise EcocError(f"{path} is not a folder, an .npz or a CSV file. If it is an archive, unpack it first.")


def split_dataset(
    name: str, source: str, raw: RawData, options: ReadOptions, seen: SeenImages | None = None
) -> Dataset:
    """Divide a source's images into training, validation and test images, and sort them by content.

    `seen` holds the images that the model, or the one it starts from, has already used.
    """
    sides, grouping, split = choose_sides(raw, source, options, seen)
    examples, order = raw.examples, raw.examples.canonical_order()
    return Dataset(
        name=name,
        source=source,
        examples=replace(examples, groups=grouping.groups, known_digests=examples.digests).take(order),
        sides=sides[order],
        class_names=list(raw.class_names),
        profile=DATASETS[source].profile if source in DATASETS else guess_profile(examples.images.shape),
        split=split,
        reading=options.but(image_size=examples.images.shape[1:3], longest_side=None, pixel_max=raw.pixel_max),
        ordered=raw.ordered,
        earlier_uses=grouping.earlier_uses[order],
        seen=seen,
    )
