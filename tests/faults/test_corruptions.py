"""Everyday damage to images."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import ecoc_keras
from ecoc_keras import Code
from ecoc_keras.faults.corruptions import CORRUPTIONS
from support import linear_classifier


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("shape", [(40, 56), (97, 64, 3)])
def test_each_strength_damages_more_than_the_one_before(name, shape):
    rng = np.random.default_rng(0)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    pixels = np.clip(110 + 40 * smooth / smooth.std(), 0, 255).astype(np.uint8)
    corrupt, strengths = CORRUPTIONS[name]
    errors = [
        np.abs(np.asarray(corrupt(Image.fromarray(pixels), each, rng), float) - pixels).mean() for each in strengths
    ]
    assert errors[0] > 0
    assert errors == sorted(errors)


@pytest.mark.slow
def test_a_model_that_reads_only_brightness_fails_only_at_that():
    # The model answers 1 once the mean pixel exceeds 0.65, which takes the third strength on images of 0.4.
    kernel = np.stack([np.zeros(16), np.full(16, 1 / 16)], axis=1).astype("f")
    classifier = linear_classifier(kernel, np.array([0.65, 0], "f"), Code.identity(2))
    row = ecoc_keras.evaluate(classifier, np.full((10, 4, 4, 1), 0.4), np.zeros(10, int), only=["corruptions"])
    summary = row["other_measurements"]["corruptions"]
    assert summary["by_kind"]["brightness"] == [1, 1, 0, 0, 0]
    assert summary["accuracy"] == pytest.approx(27 / 30)
    assert summary["examples"] == 10
