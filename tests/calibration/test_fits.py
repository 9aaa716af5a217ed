"""The fitted temperature is the right one, and the fitted familiarity keeps its rate and leaks no image."""

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.special import softmax
from scipy.stats import spearmanr

from ecoc_keras.calibration.temperature import fit_temperature
from ecoc_keras.calibration.unfamiliar_images import fit_familiarity


def test_the_fit_finds_the_temperature_that_drew_the_labels():
    rng = np.random.default_rng(0)
    evidence = rng.normal(0, 5, (20_000, 6))
    truth = softmax(0.4 * evidence, axis=1)
    labels = (rng.random((20_000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    fitted = fit_temperature(evidence, labels)
    assert fitted.temperature == pytest.approx(0.4, abs=0.04)
    assert fitted.power == pytest.approx(1, abs=0.04)
    assert np.abs(fitted.probabilities(evidence, np) - truth).max() < 0.02


@pytest.mark.parametrize("count", [2, 20, 2000])
def test_few_images_without_a_mistake_justify_only_limited_confidence(count):
    labels = np.arange(count) % 2
    evidence = 16 * (2 * np.eye(2)[labels] - 1)
    fitted = fit_temperature(evidence, labels)
    assert fitted.probabilities(evidence, np).max() == pytest.approx((count + 1) / (count + 2), abs=0.2 / count)
    assert fitted.probabilities(1e3 * evidence, np).max() < 0.9999
    assert fitted.probabilities(0.01 * evidence, np).max() < 0.55


def clusters(count, rng, width=6):
    """Return the features and labels of two classes, which vary more along some axes than along others."""
    labels = np.arange(count) % 2
    return 5 * np.eye(width)[labels] + rng.normal(0, 1, (count, width)) * np.linspace(0.1, 1, width), labels


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_a_threshold_on_typicality_declines_that_share_of_ordinary_images(rate):
    rng = np.random.default_rng(0)
    (features, labels), (held, _), (new, _) = (clusters(count, rng) for count in (2000, 2000, 4000))
    model = fit_familiarity(features, labels, held, rng.normal(size=(2000, 2)))
    typicality = model.typicality(new, rng.normal(size=(4000, 2)))
    assert (typicality < rate).mean() == pytest.approx(rate, rel=0.2)


def test_typicality_ranks_images_as_the_mahalanobis_distance_does():
    rng = np.random.default_rng(0)
    (features, labels), (held, _), (new, _) = (clusters(count, rng) for count in (2000, 2000, 4000))
    model = fit_familiarity(features, labels, held, rng.normal(size=(2000, 2)))
    unit, probes = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features, new[:200]))
    means = np.array([unit[labels == k].mean(axis=0) for k in (0, 1)])
    inverse = np.linalg.inv(np.cov((unit - means[labels]).T))
    distances = [min(mahalanobis(probe, mean, inverse) for mean in means) for probe in probes]
    ours = model.typicality(new[:200], np.zeros((200, 2)))
    assert spearmanr(distances, -ours).statistic > 0.97


@pytest.mark.parametrize("count", [1, 5, 40, 600])
def test_nothing_that_is_kept_shows_one_image(count):
    """The first image is alone in its class, and the second is unlike all others, so these two are most at risk."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, 500))
    features[2:] += 3 * rng.normal(size=500)
    labels = (np.arange(count) == 0).astype(int)
    model = fit_familiarity(features, labels, features, rng.normal(size=(count, 2)))
    kept = np.vstack([model.centres, model.directions])
    cosines = (
        features[:2] @ kept.T / np.outer(np.linalg.norm(features[:2], axis=1), np.linalg.norm(kept, axis=1) + 1e-9)
    )
    assert np.abs(cosines).max() < 0.2
