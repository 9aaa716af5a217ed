"""Finding a public data set by its name: as its original archives, or else through tensorflow-datasets."""

import os
from pathlib import Path

from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.named.catalog import DATASETS, SAMPLE
from ecoc_keras.data.named.tfds import read_tfds
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.data.resizing import resized
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike

DATA_DIR_VARIABLE = "ECOC_KERAS_DATA_DIR"


def read_named(name: str, data_dir: PathLike | None, options: ReadOptions) -> RawData:
    """Read a public data set from its archives in `data_dir`, if it has them, or else with tensorflow-datasets."""
    root = _given_root(data_dir)
    if name not in DATASETS:
        remedy = "Connect to the internet, or pass --data-dir with a tensorflow-datasets store that has it."
        return read_tfds(name, root, options, remedy)
    known = DATASETS[name]
    folders = _archive_folders(root, name) if root else []
    for folder in folders:
        missing = [archive for archive in known.archives if not (folder / archive).is_file()]
        if len(missing) == len(known.archives):
            continue
        if missing:
            raise EcocError(f"{folder} lacks {', '.join(missing)}. Add the rest of {name}'s archives.")
        train, test = known.read_archives(folder)
        if known.fingerprint and known.fingerprint != test.in_canonical_order().fingerprint():
            raise EcocError(f"The archives in {folder} are not {name}'s. Put its own in {folders[0]}.")
        splits = {Side.TRAIN: train, Side.TEST: test}
        if size := options.image_size:
            splits = {side: Split(resized(name, split.images, size), split.labels) for side, split in splits.items()}
        return RawData.of(splits, known.class_names)
    remedy = f"Pass --data-dir with a folder that holds {', '.join(known.archives)}, or try {SAMPLE}."
    return read_tfds(name, root, options, remedy)


def is_available_offline(name: str, data_dir: PathLike | None) -> bool:
    """Return whether a public data set can be read without downloading it."""
    if name == SAMPLE:
        return True
    root = _given_root(data_dir)
    if root and name in DATASETS:
        paths = (folder / archive for folder in _archive_folders(root, name) for archive in DATASETS[name].archives)
        if any(path.is_file() for path in paths):
            return True
    tfds_store = root or Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    return any((tfds_store / name.partition(":")[0]).glob("**/dataset_info.json"))


def could_be_data_dir(folder: Path) -> bool:
    """Return whether a folder holds a public data set's archives, is a tensorflow-datasets store, or is still empty."""
    archives = {name for known in DATASETS.values() for name in known.archives}
    patterns = (*archives, *(f"*/{name}" for name in archives), "*/*/dataset_info.json", "*/*/*/dataset_info.json")
    return folder.is_dir() and (not any(folder.iterdir()) or any(any(folder.glob(each)) for each in patterns))


def _given_root(data_dir: PathLike | None) -> Path | None:
    """Return the folder that --data-dir names, or else the one that the environment names."""
    given = data_dir or os.environ.get(DATA_DIR_VARIABLE)
    return Path(given).expanduser() if given else None


def _archive_folders(root: Path, name: str) -> list[Path]:
    """Return the folders in which to look for a data set's archives, the best first."""
    return [root / name, root / name.replace("_", "-"), root]
