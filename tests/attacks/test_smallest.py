"""Smallest perturbations, against the exact distances of linear models."""

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import Code
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.figures.plot_data import PROVED, WORST_CASE, PlotData
from support import linear_classifier

pytestmark = pytest.mark.slow


def linear_problem(norm, count=24):
    """Return a model, images, labels, and each image's exact distance to each class's beating its label."""
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(16, 4)).astype(np.float32)
    bias = -0.5 * kernel.sum(axis=0)
    # The images lie near mid-grey, so that no nearest mistake is cut off by the range of the pixels.
    images = rng.uniform(0.4, 0.6, (count, 4, 4, 1)).astype(np.float32)
    logits = images.reshape(count, -1) @ kernel + bias
    labels = logits.argmax(axis=1)
    slopes = np.linalg.norm(kernel.T[labels, None] - kernel.T, 1 if norm == "linf" else 2, axis=2)
    leads = logits.max(axis=1, keepdims=True) - logits
    distances = np.divide(leads, slopes, out=np.full_like(leads, np.inf), where=slopes > 0)
    return linear_classifier(kernel, bias, Code.identity(4)), images, labels, distances


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_distances_are_the_exact_ones(norm):
    classifier, images, labels, distances = linear_problem(norm)
    exact = distances.min(axis=1)
    labels[0], exact[0] = (labels[0] + 1) % 4, 0
    result = ecoc_keras.attack(classifier, "smallest", images, labels, norm=norm, first_budget=0.002)
    found = result.outcomes["distance"][np.argsort(result.outcomes["indices"])]
    assert (found >= exact * 0.999).all()
    np.testing.assert_allclose(found, exact, rtol=0.015)
    assert result.record["median"] == pytest.approx(np.median(exact[1:]), rel=0.015)
    assert not result.outcomes["correct"].any()


def test_a_model_that_ignores_its_input_has_no_median():
    classifier = linear_classifier(np.zeros((16, 2), "f"), np.array([1, 0], "f"), Code.identity(2))
    result = ecoc_keras.attack(classifier, "smallest", np.full((2, 4, 4, 1), 0.5), [0, 0], first_budget=0.6)
    assert result.record["median"] is None
    assert result.accuracy == 1


def test_the_curve_never_rises_and_stays_above_the_proofs(run):
    result = ecoc_keras.attack(run, "smallest", examples=6, workers=1)
    ecoc_keras.certify(run, method="interval", eps=0.002)
    data = PlotData("bars", as_subject(run))
    lines = data.by_eps("linf")
    accuracies = [summary["accuracy"] for _, summary in lines[WORST_CASE]]
    assert accuracies == sorted(accuracies, reverse=True)
    assert accuracies[0] > accuracies[-1]
    [(eps, proved)] = lines[PROVED]
    assert proved["examples"] == 6
    assert proved["accuracy"] <= (result.outcomes["distance"] > eps).mean()
    # Its mistakes count in the worst case at every budget that they fit in.
    median = result.record["median"]
    within = result.outcomes["indices"][result.outcomes["distance"] <= median]
    np.testing.assert_array_equal(data.results.broken("linf", median), np.sort(within))


def test_the_distances_to_a_target_class_are_the_exact_ones():
    # With two classes, a target is reached at the one boundary, and an image of that class needs no change.
    rng = np.random.default_rng(1)
    kernel = rng.normal(size=(16, 2)).astype(np.float32)
    bias, images = -0.5 * kernel.sum(axis=0), rng.uniform(0.4, 0.6, (10, 4, 4, 1)).astype(np.float32)
    leads = (images.reshape(10, -1) @ kernel + bias) @ [1, -1]
    classifier, labels = linear_classifier(kernel, bias, Code.identity(2)), (leads < 0).astype(int)
    result = ecoc_keras.attack(classifier, "smallest", images, labels, target_class="1", first_budget=0.01)
    found = result.outcomes["distance"][np.argsort(result.outcomes["indices"])]
    np.testing.assert_allclose(found, np.maximum(leads, 0) / np.abs(kernel @ [1, -1]).sum(), rtol=0.015)
