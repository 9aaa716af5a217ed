import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from scipy.special import softmax

from ecoc_keras import Code, Decoder
from ecoc_keras.coding.calibration import Calibration, fit
from ecoc_keras.coding.familiarity import Familiarity

CODES = [Code.hadamard(2), Code.hadamard(7), Code.identity(5), Code.identity(5, "sigmoid")]


@given(st.sampled_from([2, 3, 4, 10, 100, 1000]), st.sampled_from(["tanh", "identity"]))
def test_without_calibration_faint_bits_give_no_certainty_and_clear_ones_do(classes, activation):
    code = Code(Code.hadamard(classes).matrix, activation)
    faint, clear = (np.asarray(Decoder(code)(size * code.signs[:2])) for size in (0.01, 3.0))
    assert faint.max() < 1.15 / classes
    assert (np.diag(clear[:, :2]) > 0.99).all()


@given(st.sampled_from(CODES), st.floats(0.05, 20), st.floats(0.3, 3), st.floats(0.1, 30), st.integers(0, 99))
def test_no_calibration_changes_the_predicted_class(code, temperature, power, size, seed):
    logits = np.random.default_rng(seed).normal(0, size, (50, code.bits)).astype(np.float32)
    probabilities = np.asarray(Decoder(code, Calibration(temperature=temperature, power=power, floor=1e-3))(logits))
    predicted = np.asarray(code.scores(logits)).argmax(axis=1)
    np.testing.assert_array_equal(probabilities[np.arange(50), predicted], probabilities.max(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_the_fit_finds_the_temperature_that_drew_the_labels():
    rng = np.random.default_rng(0)
    evidence = rng.normal(0, 5, (20_000, 6))
    truth = softmax(0.4 * evidence, axis=1)
    fitted = fit(evidence, (rng.random((20_000, 1)) > truth.cumsum(axis=1)).sum(axis=1))
    assert (fitted.temperature, fitted.power) == pytest.approx((0.4, 1), abs=0.04)
    assert np.abs(fitted.probabilities(evidence, np) - truth).max() < 0.02


@pytest.mark.parametrize("count", [2, 20, 2000])
def test_images_that_are_all_right_show_only_as_much_as_their_number_allows(count):
    labels = np.arange(count) % 2
    evidence = 16 * (2 * np.eye(2)[labels] - 1)
    fitted = fit(evidence, labels)
    assert fitted.probabilities(evidence, np).max() == pytest.approx((count + 1) / (count + 2), abs=0.2 / count)
    assert fitted.probabilities(1e3 * evidence, np).max() < 0.9999
    assert fitted.probabilities(0.01 * evidence, np).max() < 0.55


def clusters(count, rng, width=6):
    labels = np.arange(count) % 2
    return 5 * np.eye(width)[labels] + rng.normal(0, 1, (count, width)) * np.linspace(0.1, 1, width), labels


def test_the_distance_is_mahalanobiss_and_the_rate_is_kept():
    rng = np.random.default_rng(0)
    (features, labels), (held, _), (new, _) = (clusters(count, rng) for count in (2000, 2000, 4000))
    model = Familiarity.fit(features, labels, held, rng.normal(size=(2000, 2)))
    typicality = model.typicality(new, rng.normal(size=(4000, 2)))
    assert [(typicality < rate).mean() for rate in (0.05, 0.3)] == pytest.approx([0.05, 0.3], rel=0.2)

    unit, probes = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features, new[:200]))
    means = np.array([unit[labels == k].mean(axis=0) for k in (0, 1)])
    inverse = np.linalg.inv(np.cov((unit - means[labels]).T))
    distances = [min(mahalanobis(probe, mean, inverse) for mean in means) for probe in probes]
    ours = model.typicality(new[:200], np.zeros((200, 2)))
    assert np.corrcoef(np.argsort(np.argsort(distances)), np.argsort(np.argsort(-ours)))[0, 1] > 0.97


@pytest.mark.parametrize("count", [1, 5, 40, 600])
def test_nothing_that_is_kept_shows_one_image(count):
    """Not an image that is alone in its class either, nor one that is unlike all others."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, 500))
    features[2:] += 3 * rng.normal(size=500)
    labels = (np.arange(count) == 0).astype(int)
    model = Familiarity.fit(features, labels, features, rng.normal(size=(count, 2)))
    kept = np.vstack([model.centres, model.directions])
    cosines = (
        features[:2] @ kept.T / np.outer(np.linalg.norm(features[:2], axis=1), np.linalg.norm(kept, axis=1) + 1e-9)
    )
    assert np.abs(cosines).max() < 0.2
