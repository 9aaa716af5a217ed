"""Which subfolders are taken for splits, and which for classes."""

from pathlib import Path

import pytest

from bar_data import TEST, TRAIN, reference, save_loose
from ecoc_keras import EcocError, load_dataset
from support import save_folder


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train", "seg_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/data/TrainingSet", "archive/data/TestSet"),
        ("Train", "valid"),
    ],
)
def test_splits_are_told_from_classes(train, test):
    save_folder(Path("d", train), *TRAIN)
    save_folder(Path("d", test), *TEST)
    data = load_dataset("d")
    assert data.class_names == ["a", "b", "c"]
    assert data.fingerprint == reference()


def test_splits_inside_classes_and_a_wrapper_folder():
    for split, examples in (("train", TRAIN), ("test", TEST)):
        save_folder(Path("d"), *examples, names=[f"{name}/{split}" for name in "abc"])
    assert load_dataset("d").fingerprint == reference()
    save_folder(Path("wrapped/photos"), *TRAIN)
    assert load_dataset("wrapped").fingerprint == reference(test=False)


@pytest.mark.parametrize("unlabelled", ["d/test", "d/test/unknown"])
def test_val_serves_where_test_has_no_labels(unlabelled):
    save_folder(Path("d/train"), *TRAIN)
    save_loose(unlabelled, TEST[0] // 2)
    assert load_dataset("d").fingerprint == reference(test=False)
    save_folder(Path("d/val"), *TEST)
    assert load_dataset("d").fingerprint == reference()


def test_what_could_be_splits_or_classes_is_asked_about():
    for name, examples in (("monday", TRAIN), ("friday", TEST)):
        save_folder(Path("d", name), *examples)
    with pytest.raises(EcocError, match=r"splits or classes.*--layout classes"):
        load_dataset("d")
    assert load_dataset("d", layout="classes").class_names == ["friday", "monday"]
