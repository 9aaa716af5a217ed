"""Reading the original archives of MNIST, Fashion-MNIST and CIFAR-10, which needs no TensorFlow."""

import gzip
import math
import struct
import tarfile
from pathlib import Path

import numpy as np

from ecoc_keras import files
from ecoc_keras.data.dataset import Split

IDX_FILES = tuple(f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1"))
CIFAR_FILES = ("cifar-10-binary.tar.gz",)
_REMEDY = "Download it again."


def read_idx_archives(folder: Path) -> tuple[Split, Split]:
    """Return the training and test splits of MNIST or Fashion-MNIST, from the four `IDX_FILES` in a folder."""
    train_images, train_labels, test_images, test_labels = (_read_idx(folder / name) for name in IDX_FILES)
    if len(train_images) != len(train_labels) or len(test_images) != len(test_labels):
        raise files.damaged(folder, "images and labels differ in number", _REMEDY)
    return (
        Split(train_images[..., None], train_labels.astype(np.int64)),
        Split(test_images[..., None], test_labels.astype(np.int64)),
    )


def _read_idx(path: Path) -> np.ndarray:
    """Read an IDX file of bytes. Its fourth byte counts the axes, whose lengths follow, and then come the values."""
    try:
        content = gzip.decompress(path.read_bytes())
        axes = content[3]
        shape = struct.unpack_from(f">{axes}I", content, 4)
        return np.frombuffer(content, np.uint8, math.prod(shape), 4 + 4 * axes).reshape(shape)
    except (*files.UNREADABLE, IndexError, struct.error) as error:
        raise files.damaged(path, error, _REMEDY) from error


def read_cifar_archive(folder: Path) -> tuple[Split, Split]:
    """Return the training and test splits of CIFAR-10, from the binary version of its archive.

    Each record is one byte for the label and three colour planes of 32x32. We don't read the Python version of the
    archive, because it is a pickle, and loading a pickle can run code.
    """
    path = folder / CIFAR_FILES[0]
    batches: dict[str, list[np.ndarray]] = {"data_batch": [], "test_batch": []}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                kind, file = Path(member.name).name[: len("data_batch")], archive.extractfile(member)
                if kind in batches and file:
                    batches[kind].append(np.frombuffer(file.read(), np.uint8).reshape(-1, 1 + 3 * 32 * 32))
        train, test = (
            Split(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0].astype(np.int64))
            for records in map(np.concatenate, batches.values())
        )
    except (*files.UNREADABLE, tarfile.TarError) as error:
        raise files.damaged(path, error, _REMEDY) from error
    return train, test
