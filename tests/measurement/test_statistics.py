"""The statistics, checked against published examples, scikit-learn and sums done by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from ecoc_keras.measurement import statistics


def test_wilson_intervals_match_newcombes_examples():
    assert statistics.share(np.arange(263) < 81)["interval"] == pytest.approx([0.2553, 0.3662], abs=1e-4)
    assert statistics.share(np.zeros(20, bool))["interval"] == pytest.approx([0, 0.1611], abs=1e-4)


def test_the_paired_interval_covers_the_true_difference():
    rng = np.random.default_rng(0)
    draws = rng.random((1000, 400))
    intervals = np.array([statistics.paired_difference(d < 0.9, (d > 0.03) & (d < 0.91))["interval"] for d in draws])
    assert ((intervals[:, 0] < 0.02) & (intervals[:, 1] > 0.02)).mean() == pytest.approx(0.95, abs=0.02)


@given(*[st.lists(st.sampled_from([0.1, 0.5, 0.9, 1.0]), min_size=1, max_size=30)] * 2)
def test_auroc_matches_scikit_learn(benign, other):
    expected = metrics.roc_auc_score([1] * len(benign) + [0] * len(other), benign + other)
    assert statistics.auroc(np.array(benign), np.array(other)) == pytest.approx(expected)


@given(st.integers(0, 1000))
def test_log_loss_and_brier_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.dirichlet(np.ones(4), 40), np.arange(40) % 4
    quality = statistics.probability_quality(probabilities, labels, probabilities.argmax(axis=1) == labels)
    assert quality["log_loss"] == pytest.approx(metrics.log_loss(labels, probabilities))
    assert quality["brier"] == pytest.approx(metrics.brier_score_loss(labels, probabilities))


def test_calibration_error_by_hand():
    # Three predictions have a probability of 0.9, and two of them are right. One has 0.55, and is right.
    probabilities, labels = np.array([[0.9, 0.1]] * 3 + [[0.45, 0.55]]), np.array([0, 0, 1, 1])
    quality = statistics.probability_quality(probabilities, labels, np.array([True, True, False, True]))
    assert quality["calibration_error"] == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.45)


def test_auroc_is_exact_for_many_float32_probabilities():
    rng = np.random.default_rng(0)
    benign, other = rng.random(10_000, np.float32), rng.random(7, np.float32)
    wins = (benign[:, None] > other).mean() + (benign[:, None] == other).mean() / 2
    assert statistics.auroc(benign, other) == pytest.approx(wins, abs=1e-12)
