"""The data sets that we know by name."""

import gzip
import math
import struct
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ecoc_keras import files
from ecoc_keras.data.dataset import Split

# The original archives of MNIST, Fashion-MNIST and CIFAR-10, read without TensorFlow.


IDX_FILES = tuple(f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1"))
CIFAR_FILES = ("cifar-10-binary.tar.gz",)
_REMEDY = "Download it again."


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
        dimensions = content[3]
        shape = struct.unpack_from(f">{dimensions}I", content, 4)
        return np.frombuffer(content, np.uint8, math.prod(shape), 4 + 4 * dimensions).reshape(shape)
    except (*files.UNREADABLE, IndexError, struct.error) as error:
        raise files.damaged(path, error, _REMEDY) from error


def read_idx_archives(folder: Path) -> tuple[Split, Split]:
    train_images, train_labels, test_images, test_labels = (_read_idx(folder / name) for name in IDX_FILES)
    if len(train_images) != len(train_labels) or len(test_images) != len(test_labels):
        raise files.damaged(folder, "images and labels differ in number", _REMEDY)
    return (
        Split(train_images[..., None], train_labels.astype(np.int64)),
        Split(test_images[..., None], test_labels.astype(np.int64)),
    )


def read_cifar_archive(folder: Path) -> tuple[Split, Split]:
    """The binary version: records of one label byte and three 32x32 planes. The Python version is a pickle."""
    path = folder / CIFAR_FILES[0]
    batches: dict[str, list[np.ndarray]] = {"data_batch": [], "test_batch": []}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                kind, file = Path(member.name).name[:10], archive.extractfile(member)
                if kind in batches and file:
                    batches[kind].append(np.frombuffer(file.read(), np.uint8).reshape(-1, 1 + 3 * 32 * 32))
        train, test = (
            Split(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0].astype(np.int64))
            for records in map(np.concatenate, batches.values())
        )
    except (*files.UNREADABLE, tarfile.TarError) as error:
        raise files.damaged(path, error, _REMEDY) from error
    return train, test


SAMPLE = "mnist-sample"
SAMPLE_PATH = Path(__file__).with_name("mnist-sample.npz")
_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_OBJECTS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class KnownDataset:
    description: str
    profile: str
    class_names: tuple[str, ...] = _DIGITS
    archives: tuple[str, ...] = ()
    read_archives: Callable[[Path], tuple[Split, Split]] = read_idx_archives
    # Of the test split, where archives need telling apart: MNIST's and Fashion-MNIST's have the same file names.
    fingerprint: str | None = None
    out_of_distribution: str | None = None


DATASETS = {
    "mnist": KnownDataset(
        "handwritten digits, 60,000 + 10,000",
        "mnist",
        archives=IDX_FILES,
        fingerprint="72115f6ce2c13546",
        out_of_distribution="fashion_mnist",
    ),
    SAMPLE: KnownDataset("6,000 + 2,000 of MNIST's images, inside the package", "mnist"),
    "fashion_mnist": KnownDataset(
        "clothes, 60,000 + 10,000", "grey", _CLOTHES, IDX_FILES, fingerprint="82c00ae0e8515e52"
    ),
    "cifar10": KnownDataset(
        "small photographs, 50,000 + 10,000", "cifar10", _OBJECTS, CIFAR_FILES, read_cifar_archive, None, "cifar100"
    ),
}


def is_the_papers(source: str) -> bool:
    return source in ("mnist", SAMPLE, "cifar10")
