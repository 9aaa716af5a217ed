"""From a DATASET argument to a data set."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ecoc_keras.data import csv_files, resizing
from ecoc_keras.data.arrays.npz_files import read_npz
from ecoc_keras.data.arrays.pixel_rows import read_pixel_rows
from ecoc_keras.data.dataset import Dataset, RawData, Side, Split
from ecoc_keras.data.folders.reading import read_folder
from ecoc_keras.data.named.catalog import DATASETS, SAMPLE, SAMPLE_PATH
from ecoc_keras.data.named.tfds import read_tfds
from ecoc_keras.data.profiles import guess_profile
from ecoc_keras.data.reading import ImageSize, Layout, Reading
from ecoc_keras.data.seen_images import SeenImages
from ecoc_keras.data.splitting import choose_sides
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike, Positive, Whole, checked

DATA_DIR_VARIABLE = "ECOC_KERAS_DATA_DIR"


def identify(dataset: PathLike) -> tuple[str, str]:
    """A short name, and the source: a data set's name or an absolute path."""
    text = os.fspath(dataset)
    for name in DATASETS:
        if isinstance(dataset, str) and text.lower().replace("_", "-") == name.replace("_", "-"):
            return name, name
    path = Path(text).expanduser()
    # A folder inside a tensorflow-datasets store has the name of its data set.
    if text and path.exists() and not (text == path.name and any(path.glob("*/dataset_info.json"))):
        path = Path(os.path.abspath(path))
        return path.name if path.is_dir() else path.stem, str(path)
    if not isinstance(dataset, str) or not re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.*]+)?", text) or text.endswith(".npz"):
        raise EcocError(
            f"{text!r} doesn't exist. Give an image folder, an .npz, a CSV or a name from `ecoc-keras list`."
        )
    return re.sub(r"\W", "-", text), text


@checked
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
        data_dir: Where a named data set's archives are.
        image_size: A side, or (height, width). By default the commonest size, at most 64 a side.
        split_seed: Chooses the images that are held out for testing, about a fifth, where the data has no test split.
        pixel_max: The value that means white, such as 4095 for 12 bits.
        labels: A CSV of file names and labels, for a folder without class folders.
        layout: "classes" takes a folder's subfolders for the classes, whatever they look like.
        groups: Which images are related, and so stay on one side of the split: a regular expression that finds the
            group in a file's name, a column of `labels`, "folders" or "none". By default, near-copies and runs of
            frames are found by their pixels.
        all_test: Make every image a test image, and leave `train` empty.

    Returns:
        `train` and `test`, each with `images` as bytes of shape (count, height, width, channels) and `labels` of
        shape (count,), which index `class_names`. `validation` is like them if the data has such a split beside its
        test split, and otherwise None.

    >>> load_dataset("mnist-sample").test.images.shape
    (2000, 28, 28, 1)
    """
    reading = Reading(
        image_size=image_size,  # type: ignore[arg-type]
        split_seed=split_seed,
        pixel_max=pixel_max,
        labels=None if labels is None else labels_file(labels, dataset),
        layout=layout,
        groups=groups,
        all_test=all_test,
    )
    name, source = identify(dataset)
    return split_dataset(name, source, read_source(source, data_dir, reading), reading)


def labels_file(labels: PathLike, dataset: PathLike) -> str:
    places = (Path(labels).expanduser(), Path(dataset).expanduser() / labels)
    for place in filter(Path.is_file, places):
        return os.path.abspath(place)
    raise EcocError(f"{labels} is not a file. Give --labels a CSV of file names and labels.")


def split_dataset(name: str, source: str, raw: RawData, reading: Reading, seen: SeenImages | None = None) -> Dataset:
    """Give each image its side. `seen` holds the images that the model, or the one it starts from, has used."""
    sides, grouping, split = choose_sides(raw, source, reading, seen)
    examples, order = raw.examples, raw.examples.canonical_order()
    return Dataset(
        name,
        source,
        replace(examples, groups=grouping.groups, known_digests=examples.digests).take(order),
        sides[order],
        list(raw.class_names),
        DATASETS[source].profile if source in DATASETS else guess_profile(examples.images.shape),
        split,
        reading.but(image_size=examples.images.shape[1:3], longest_side=None, pixel_max=raw.pixel_max),
        raw.ordered,
        grouping.earlier_uses[order],
        seen,
    )


def read_source(source: str, data_dir: PathLike | None, reading: Reading) -> RawData:
    """Read all images of a named data set, a folder, an `.npz` or a CSV file."""
    path = SAMPLE_PATH if source == SAMPLE else Path(source)
    if path.is_absolute() and path.is_dir():
        return read_folder(path, reading)
    for option, is_given in (("--labels", reading.labels), ("--layout", reading.layout != "auto")):
        if is_given:
            raise EcocError(f"{option} describes the files of an image folder, and {source} isn't one. Drop it.")
    if not path.is_absolute():
        return _read_named(source, data_dir or os.environ.get(DATA_DIR_VARIABLE) or None, reading)
    if path.suffix.lower() == ".npz":
        return read_npz(path, reading)
    if path.suffix.lower() in csv_files.SUFFIXES:
        return read_pixel_rows({Side.TRAIN: path}, reading)
    raise EcocError(f"{path} is not a folder, an .npz or a CSV file. If it is an archive, unpack it first.")


def holds_named_data(folder: Path) -> bool:
    """Return whether a folder could be meant as --data-dir: it has archives or a store, or is still empty."""
    archives = {name for known in DATASETS.values() for name in known.archives}
    patterns = (*archives, *(f"*/{name}" for name in archives), "*/*/dataset_info.json", "*/*/*/dataset_info.json")
    return folder.is_dir() and (not any(folder.iterdir()) or any(any(folder.glob(each)) for each in patterns))


def is_at_hand(name: str, data_dir: PathLike | None) -> bool:
    """Return whether a named data set can be read without downloading it."""
    given = data_dir or os.environ.get(DATA_DIR_VARIABLE)
    root = Path(given or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    archives = DATASETS[name].archives if name in DATASETS and given else ()
    has_archives = any((folder / each).is_file() for folder in _archive_folders(root, name) for each in archives)
    return name == SAMPLE or has_archives or any((root / name.partition(":")[0]).glob("**/dataset_info.json"))


def _archive_folders(root: Path, name: str) -> list[Path]:
    return [root / name, root / name.replace("_", "-"), root]


def _read_named(name: str, data_dir: PathLike | None, reading: Reading) -> RawData:
    size = reading.image_size
    root = None if data_dir is None else Path(data_dir).expanduser()
    known = DATASETS.get(name)
    if known is None:
        return read_tfds(
            name, root, reading, "Connect, or pass --data-dir with a tensorflow-datasets store that has it."
        )
    remedy = f"Pass --data-dir with a folder that holds {', '.join(known.archives)}, or try {SAMPLE}."
    folders = _archive_folders(root, name) if root else []
    for folder in folders:
        missing = [archive for archive in known.archives if not (folder / archive).is_file()]
        if len(missing) == len(known.archives):
            continue
        if missing:
            raise EcocError(f"{folder} lacks {', '.join(missing)}. Add the rest of {name}'s archives.")
        splits = known.read_archives(folder)
        if known.fingerprint not in (None, splits[1].in_canonical_order().fingerprint()):
            raise EcocError(f"The archives in {folder} are not {name}'s. Put its own in {folders[0]}.")
        train, test = (Split(resizing.resized(name, s.images, size), s.labels) if size else s for s in splits)
        return RawData.of({Side.TRAIN: train, Side.TEST: test}, known.class_names)
    return read_tfds(name, root, reading, remedy)
