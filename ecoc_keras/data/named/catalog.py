"""The public data sets that we have defaults for. Any other name is looked up in tensorflow-datasets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ecoc_keras.data.dataset import Split
from ecoc_keras.data.named.archives import CIFAR_FILES, IDX_FILES, read_cifar_archive, read_idx_archives

SAMPLE = "mnist-sample"
SAMPLE_PATH = Path(__file__).with_name("mnist-sample.npz")
_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_OBJECTS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class KnownDataset:
    """What we know about a public data set.

    Attributes:
        description: What `ecoc-keras list` says about it.
        profile: The name of the defaults that suit it.
        class_names: The name of each class.
        archives: The names of its original files.
        read_archives: The function that reads its training and test splits from a folder with those files.
        fingerprint: The fingerprint of its test split. MNIST and Fashion-MNIST need one, since their files have the
            same names.
        out_of_distribution: The name of a data set with similar images of other classes.
    """

    description: str
    profile: str
    class_names: tuple[str, ...] = _DIGITS
    archives: tuple[str, ...] = ()
    read_archives: Callable[[Path], tuple[Split, Split]] = read_idx_archives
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
        "clothes, 60,000 + 10,000", "grey", _CLOTHES, archives=IDX_FILES, fingerprint="82c00ae0e8515e52"
    ),
    "cifar10": KnownDataset(
        "small photographs, 50,000 + 10,000",
        "cifar10",
        _OBJECTS,
        archives=CIFAR_FILES,
        read_archives=read_cifar_archive,
        out_of_distribution="cifar100",
    ),
}


def is_paper_dataset(source: str) -> bool:
    """Return whether a source is one of the two data sets that the paper uses, or our sample of MNIST."""
    return source in ("mnist", SAMPLE, "cifar10")
