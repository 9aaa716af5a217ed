"""The distributionally adversarial attack."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecoc_keras
from ecoc_keras import Batch, Code, EcocError
from ecoc_keras.attacks.paper.daa import DistributionallyAdversarial, coupled_gradient
from support import linear_classifier


def published_direction(x, g):
    """The published update, written with a loop over each pair of examples."""
    count = len(x)
    squares = np.array([[np.sum((a - b) ** 2) for b in x] for a in x])
    h2 = np.median(squares) / (2 * np.log(count))
    pulls = [
        sum(np.exp(-squares[i, j] / (2 * h2)) * (g[j] - (x[i] - x[j]) / h2) for j in range(count)) for i in range(count)
    ]
    return g + 1.1 / count * np.array(pulls)


@given(seed=st.integers(0, 999), count=st.integers(2, 12), size=st.sampled_from([0, 1e-4, 1]))
def test_the_direction_is_the_published_one(seed, count, size):
    rng = np.random.default_rng(seed)
    points, gradients = rng.random((count, 3, 2, 1)), size * rng.normal(size=(count, 3, 2, 1))
    expected = published_direction(points, gradients)
    np.testing.assert_allclose(coupled_gradient(points, gradients, 1.1), expected, atol=1e-10)


def test_a_single_example_and_equal_ones_keep_their_gradients():
    for count in (1, 3):
        gradients = np.arange(2.0 * count).reshape(count, 2)
        np.testing.assert_array_equal(coupled_gradient(np.ones((count, 2)), gradients, 1.1), gradients)


def test_the_search_follows_a_plain_numpy_version_on_a_linear_model():
    rng = np.random.default_rng(0)
    kernel, images = 0.05 * rng.normal(size=(16, 3)), rng.uniform(0.3, 0.7, (9, 4, 4, 1)).astype(np.float32)
    bias, labels = np.array([3.0, 0, 0]), np.zeros(9, int)  # No attack can beat this bias, so none stops early.
    attack = DistributionallyAdversarial(eps=0.2, steps=6, step_size=0.01)
    found = attack.search(
        Batch(linear_classifier(kernel, bias, Code.identity(3)), images, labels, np.random.default_rng(1))
    )

    x, visited = images + np.random.default_rng(1).uniform(-0.2, 0.2, images.shape), []
    for _ in range(7):
        odds = np.exp(x.reshape(9, 16) @ kernel + bias)
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        visited.append((x, probabilities[:, 0]))
        gradient = ((probabilities - [1, 0, 0]) @ kernel.T).reshape(x.shape)
        x = np.clip(x + 0.01 * np.sign(published_direction(x, gradient)), images - 0.2, images + 0.2)
    points, confidences = map(np.array, zip(*visited, strict=True))
    np.testing.assert_allclose(found, points[confidences.argmin(axis=0), np.arange(9)], atol=1e-5)


@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 32, 3)])
def test_the_papers_images_pull_on_one_another_in_groups_of_200(shape, monkeypatch):
    sizes = []

    def counting(points, gradients, coupling):
        sizes.append(len(points))
        return gradients

    monkeypatch.setattr("ecoc_keras.attacks.paper.daa.coupled_gradient", counting)
    classifier = linear_classifier(np.ones((np.prod(shape), 2)), np.array([1.0, 0]), Code.identity(2), shape)
    ecoc_keras.attack(classifier, "daa", np.zeros((1000, *shape)), np.zeros(1000, int), eps=0.1, steps=1, workers=1)
    assert set(sizes) == {200}


@pytest.mark.parametrize("options", [{"norm": "l2"}, {"target_class": 1}])
def test_what_the_attack_is_not_defined_for_is_refused(options):
    with pytest.raises(EcocError, match="use the adaptive attack"):
        ecoc_keras.attack("mnist-tanh16-quick", "daa", **options)
