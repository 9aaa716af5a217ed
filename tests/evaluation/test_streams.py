"""A model in memory can be measured on a `tf.data.Dataset`."""

from pathlib import Path

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from support import bar_images, needs_tensorflow, save_folder

tf = pytest.importorskip("tensorflow")
pytestmark = [needs_tensorflow, pytest.mark.slow]
IMAGES, LABELS = bar_images(21, 3)
slices = tf.data.Dataset.from_tensor_slices


def test_every_usual_form_of_data_set_gives_the_same_result_as_arrays(reference_run):
    classifier = ecoc_keras.load(reference_run)
    wanted = ecoc_keras.attack(classifier, "noise", IMAGES, LABELS).arrays
    for stream in (
        slices((IMAGES, LABELS)),
        slices((IMAGES[..., 0], LABELS)).batch(8),
        slices((IMAGES[..., 0], LABELS.astype(str))),
        slices((IMAGES / 255, np.eye(3)[LABELS])).batch(4).prefetch(1),
        slices((IMAGES.astype(np.float32), np.eye(3)[LABELS])),
        slices({"image": IMAGES, "label": LABELS}).batch(5),
    ):
        found = ecoc_keras.attack(classifier, "noise", stream).arrays
        np.testing.assert_array_equal(found["labels"], wanted["labels"])
        np.testing.assert_allclose(found["adversarial"], wanted["adversarial"], atol=1e-6)


def test_an_endless_or_unlabelled_or_empty_data_set_is_refused(reference_run):
    classifier = ecoc_keras.load(reference_run)
    for stream, words in (
        (slices((IMAGES, LABELS)).repeat(), "for ever"),
        (slices(IMAGES), "must be"),
        (slices((IMAGES, LABELS)).take(0), "empty"),
    ):
        with pytest.raises(EcocError, match=words):
            ecoc_keras.attack(classifier, "noise", stream)


def test_classes_that_keras_read_from_folders_are_matched_to_the_models_by_name(reference_run):
    names = ["9", "10", "11"]  # Keras sorts these as text, so it puts "9" last.
    save_folder(Path("folder"), IMAGES, LABELS, names)
    stream = keras.utils.image_dataset_from_directory("folder", color_mode="grayscale", image_size=(8, 8))
    row = ecoc_keras.evaluate(ecoc_keras.load(reference_run).named(names), stream, only="benign")
    assert row["benign"]["accuracy"] == 1
