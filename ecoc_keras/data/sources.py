"""From a DATASET argument to a data set."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ecoc_keras import limits
from ecoc_keras.data import images
from ecoc_keras.data.arrays import read_npz
from ecoc_keras.data.catalog import DATASETS, SAMPLE, SAMPLE_PATH
from ecoc_keras.data.dataset import Dataset, RawData, Split, checked_splits
from ecoc_keras.data.folders import read_folder
from ecoc_keras.data.profiles import guess_profile
from ecoc_keras.data.tfds import read_tfds
from ecoc_keras.errors import EcocError, require_whole

DATA_DIR_VARIABLE = "ECOC_KERAS_DATA_DIR"
PathLike = str | os.PathLike[str]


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
        raise EcocError(f"{text!r} doesn't exist. Give an image folder, an .npz file or a name from `ecoc-keras list`.")
    return re.sub(r"\W", "-", text), text


def load_dataset(
    dataset: PathLike,
    *,
    data_dir: PathLike | None = None,
    image_size: int | Sequence[int] | None = None,
    split_seed: int = 0,
) -> Dataset:
    """Read a named data set, an image folder or an `.npz`. `image_size` is a side, or (height, width)."""
    name, source = identify(dataset)
    raw = read_source(source, data_dir, _as_size(image_size))
    train, test, split = checked_splits(raw, source, split_seed)
    profile = DATASETS[source].profile if source in DATASETS else guess_profile(train.images.shape)
    return Dataset(name, source, train, test, list(raw.class_names), profile, split)


def _as_size(image_size: int | Sequence[int] | None) -> images.Size | None:
    if image_size is None:
        return None
    height, width = image_size if isinstance(image_size, Sequence) else (image_size, image_size)
    for side in (height, width):
        require_whole("image_size", side)
    limits.check_image_size(height, width)
    return height, width


def read_source(source: str, data_dir: PathLike | None, size: images.Size | None) -> RawData:
    path = SAMPLE_PATH if source == SAMPLE else Path(source)
    if not path.is_absolute():
        raw = _read_named(source, data_dir or os.environ.get(DATA_DIR_VARIABLE) or None, size)
    elif path.is_dir():
        raw = read_folder(path, size)
    elif path.suffix.lower() == ".npz":
        raw = read_npz(path, size)
    else:
        raise EcocError(f"{path} is neither a folder nor an .npz file. If it is an archive, unpack it first.")
    if raw.test is None:
        return raw
    train, test = images.same_channels([raw.train.images, raw.test.images])
    return replace(raw, train=Split(train, raw.train.labels), test=Split(test, raw.test.labels))


def _read_named(name: str, data_dir: PathLike | None, size: images.Size | None) -> RawData:
    root = None if data_dir is None else Path(data_dir).expanduser()
    known = DATASETS.get(name)
    if known is None:
        return read_tfds(name, root, size, "Connect, or pass --data-dir with a tensorflow-datasets store that has it.")
    remedy = f"Pass --data-dir with a folder that holds {', '.join(known.archives)}, or try {SAMPLE}."
    folders = [root / name, root / name.replace("_", "-"), root] if root else []
    for folder in folders:
        missing = [archive for archive in known.archives if not (folder / archive).is_file()]
        if len(missing) == len(known.archives):
            continue
        if missing:
            raise EcocError(f"{folder} lacks {', '.join(missing)}. Add the rest of {name}'s archives.")
        splits = known.read_archives(folder)
        if known.fingerprint not in (None, splits[1].in_canonical_order().fingerprint):
            raise EcocError(f"The archives in {folder} are not {name}'s. Put its own in {folders[0]}.")
        train, test = (Split(images.resized(name, s.images, size), s.labels) if size else s for s in splits)
        return RawData(train, test, known.class_names)
    return read_tfds(name, root, size, remedy)
