"""Data sets in `.npz` files."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from ecoc_keras import EcocError, load_dataset
from ecoc_keras.data.pixels import as_bytes
from support import bar_images

X, Y = bar_images(15)


def load(**content):
    np.savez("data.npz", **content)
    return load_dataset("data.npz")


@pytest.mark.parametrize(
    "content",
    [
        {"x": X / 255, "y": Y},
        {"X": (X / 255).astype(np.float16), "Y": Y.astype(float)},
        {"images": X.astype(np.float32), "labels": Y[:, None]},
        {"images": X[..., 0].astype(int), "labels": Y + 1},
        {"images": X.astype(np.uint16) * 257, "labels": np.eye(3)[Y]},
        {"images": X.transpose(0, 3, 1, 2), "labels": np.array(["a", "b", "c"])[Y]},
        {"images": np.repeat(X, 3, axis=3), "labels": np.array([b"a", b"b", b"c"])[Y]},
        {"images": np.concatenate([X, X, X, X * 0 + 255], axis=3), "labels": Y},
        {"x_train": X[::-1], "y_train": Y[::-1]},
        {"arr_0": np.asfortranarray(X), "arr_1": Y.astype(">i2")},
    ],
)
def test_ordinary_arrays_give_the_same_data(content):
    assert load(**content).fingerprint == load(images=X, labels=Y).fingerprint


def test_labels_may_be_class_names_or_their_positions_from_zero_or_one():
    assert load(images=X, labels=Y + 1).class_names == ["1", "2", "3"]
    for labels in (Y, Y + 1, np.array(["z", "y", "x"])[Y]):
        data = load(images=X, labels=labels, class_names=["z", "y", "x"])
        assert data.class_names == ["z", "y", "x"]
        assert data.fingerprint == load(images=X, labels=Y).fingerprint


def test_labels_from_zero_are_positions_even_if_the_class_names_are_numbers():
    names, labels = sorted(map(str, range(12))), np.arange(24) % 12
    images = np.arange(24, dtype=np.uint8)[:, None, None] * np.ones((4, 4), np.uint8) + 100
    data = load(images=images, labels=labels, class_names=names)
    assert data.class_names[:3] == ["0", "1", "10"]
    assert ((data.test.images[:, 0, 0, 0] - 100) % 12 == data.test.labels).all()


def test_medmnists_keys_and_a_split_named_valid():
    test, others = bar_images(6, 1), bar_images(9, 2)
    given = {"train_images": X[..., 0], "train_labels": Y[:, None], "val_images": others[0], "val_labels": others[1]}
    assert len(load(**given, test_images=test[0], test_labels=test[1][:, None]).test) == 6
    assert len(load(x_train=X, y_train=Y, x_valid=others[0], y_valid=others[1]).test) == 9


def test_a_dark_test_split_has_the_training_splits_scale():
    dark = (bar_images(6, 1)[0] > 127).astype(np.float32)
    with pytest.raises(EcocError, match=r"black and white, or nearly black.*--pixel-max 255"):
        load(x_train=X.astype(np.float32), y_train=Y, x_test=dark, y_test=Y[:6])
    assert load_dataset("data.npz", pixel_max=255).test.images.max() == 1


def test_one_split_may_be_floats_while_another_is_bytes():
    images, labels = bar_images(6, 1)
    expected = load(x_train=X, y_train=Y, x_test=images, y_test=labels).fingerprint
    assert load(x_train=X / 255, y_train=Y, x_test=images, y_test=labels).fingerprint == expected


def test_pixel_max_gives_the_value_for_white():
    expected = load(images=X, labels=Y).fingerprint
    np.savez("deep.npz", images=np.rint(X * (4095 / 255)).astype(np.uint16), labels=Y)
    assert load_dataset("deep.npz", pixel_max=4095).fingerprint == expected
    with pytest.raises(EcocError, match="outside 0 to 1023"):
        load_dataset("deep.npz", pixel_max=1023)


@given(arrays(np.uint8, (2, 4, 4, 3)))
def test_floats_made_from_bytes_return_to_those_bytes(pixels):
    assert (as_bytes((pixels / 255).astype(np.float32), 1) == pixels).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"images": X / 127.5 - 1, "labels": Y}, "unclear pixel range, -1 to 1"),
        ({"images": X / 16, "labels": Y}, "unclear pixel range"),
        ({"images": np.where(np.arange(15)[:, None, None, None] == 4, np.nan, X), "labels": Y}, "image 4 contains NaN"),
        ({"images": X.reshape(15, 64), "labels": Y}, r"shape \(15, 64\)"),
        ({"images": X, "labels": Y[:-1]}, "15 images but labels has 14"),
        ({"images": X, "labels": Y / 2}, "label 1 is 0.5"),
        ({"images": X, "labels": np.ones((15, 3))}, "not one-hot"),
        ({"images": X, "labels": np.eye(4)[Y]}, "class '3' has no training images"),
        ({"images": X, "labels": Y * 0}, "2 to 1,000 classes"),
        ({"images": X, "labels": Y, "class_names": ["a", "b"]}, "class_names"),
        ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 1}, "'3' is in the test split"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "x_test has no partner"),
        ({"images": X.reshape(15, 64, 1), "labels": Y}, "64x1.*reshape"),
        ({"images": np.concatenate([X] * 4, axis=3), "labels": Y}, r"4 bands.*images\[\.\.\., :3\]"),
        ({"images": X.astype(np.uint16) * 16, "labels": Y}, "0 to 4080.*--pixel-max"),
        ({"pixels": X}, "holds pixels"),
    ],
)
def test_ambiguous_arrays_are_refused(content, message):
    with pytest.raises(EcocError, match=message):
        load(**content)


class CreatesAFileWhenUnpickled:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_is_unpickled():
    with pytest.raises(EcocError, match="pickled"):
        load(images=X, labels=np.array([CreatesAFileWhenUnpickled()] * 15))
    assert not Path("ran").exists()


def test_oversized_data_is_refused_from_its_header():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)})
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("images.npy", header.getvalue())
    with pytest.raises(EcocError, match=r"730\.2 GiB"):
        load_dataset("huge.npz")
    with pytest.raises(EcocError, match="512 pixels a side"):
        load_dataset("mnist-sample", image_size=5000)
