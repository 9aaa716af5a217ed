"""The data sets that we know by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ecoc_keras.data.archives import CIFAR_FILES, IDX_FILES, read_cifar_archive, read_idx_archives
from ecoc_keras.data.dataset import Split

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
