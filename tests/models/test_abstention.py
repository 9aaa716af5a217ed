"""The rules by which a model declines to answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecoc_keras import EcocError
from ecoc_keras.calibration.fitting import answer_thresholds
from ecoc_keras.calibration.unfamiliar_images import fit_familiarity
from ecoc_keras.models.abstention import Abstention, threshold_for


def test_the_promised_accuracy_is_kept_in_nine_samples_of_ten():
    # The probability is uniform from 0.5 to 1 and is calibrated, so answers above t have the accuracy (1 + t) / 2.
    rng, true_accuracies = np.random.default_rng(0), []
    for _ in range(100):
        confidence = rng.uniform(0.5, 1, 1000)
        thresholds = answer_thresholds(confidence, rng.random(1000) < confidence, np.arange(1000))
        true_accuracies.append((1 + threshold_for(thresholds, 0.85).least_probability) / 2)
    assert np.mean(np.array(true_accuracies) >= 0.85) >= 0.9
    assert np.median(true_accuracies) < 0.89, "far more images are declined than need be"


@pytest.mark.parametrize(
    ("groups", "right", "message"),
    [(np.arange(500) // 50, 1, "at least 59 unrelated held-out images"), (np.arange(500), 0.8, "wrong too often")],
)
def test_an_accuracy_that_cant_be_promised_is_refused_with_the_cause(groups, right, message):
    rng = np.random.default_rng(0)
    with pytest.raises(EcocError, match=message):
        threshold_for(answer_thresholds(rng.random(500), rng.random(500) < right, groups), 0.95)


@given(st.floats(1e-4, 1), st.integers(0, 99))
def test_an_image_is_declined_if_its_typicality_is_below_the_rate(rate, seed):
    rng = np.random.default_rng(seed)
    features, evidence = rng.normal(1, 1, (300, 6)), rng.normal(size=(300, 2)) * np.repeat([1, 4], 150)[:, None]
    familiarity = fit_familiarity(features[:100], np.arange(100) % 2, features[100:130], evidence[100:130])
    declined = Abstention(rate, familiarity).declined(np.ones((170, 2)), evidence[130:], features[130:], np)
    assert (declined == (familiarity.typicality(features[130:], evidence[130:]) < rate)).all()
