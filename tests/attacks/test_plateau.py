"""A model whose last layers hide a plain linear classifier behind a plateau."""

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras.attacks.adaptive.attack import Adaptive

DIRECTION = np.random.default_rng(0).choice([-1, 1], 64).astype("f")


def stepped(gain, read_out=(1, -1), biases=(0, 0)):
    """Return a classifier along `DIRECTION`. A high gain saturates its tanh, so that its logits have no gradient."""
    hidden = [layers.Flatten(), layers.Dense(1, "tanh"), layers.Dense(1, "tanh")]
    model = keras.Sequential([keras.Input((8, 8, 1)), *hidden, layers.Dense(len(biases))])
    kernel = gain * DIRECTION[:, None]
    model.set_weights([*map(np.array, (kernel, -kernel.sum(axis=0) / 2, [[1.0]], [0.0], [read_out], biases))])
    return ecoc_keras.Classifier(model, ecoc_keras.Code(2 * np.eye(len(biases)) - 1))


@pytest.mark.slow
def test_the_bypass_finds_exactly_the_mistakes_that_exist_and_the_plateau_is_reported():
    distances = np.linspace(0.055, 0.145, 20)
    images = (0.5 + distances[:, None] * DIRECTION).reshape(-1, 8, 8, 1)
    options = {"eps": 0.1, "steps": 30, "queries": 0, "pgd_steps": 0, "restarts": 0}
    hidden = ecoc_keras.attack(stepped(50), "adaptive", images, [0] * 20, **options)
    np.testing.assert_array_equal(hidden.outcomes["correct"], distances[hidden.outcomes["indices"]] > 0.1)
    assert hidden.record["broken_by"] == {"bypass": 10}
    assert "The logits lie on a plateau: 100%" in Adaptive.hidden_gradient_signs(hidden.record)[0]
    plain = ecoc_keras.attack(stepped(0.01), "adaptive", images, [0] * 20, **options)
    assert plain.accuracy == 0.5
    assert Adaptive.hidden_gradient_signs(plain.record) == []


@pytest.mark.slow
def test_the_standard_effort_finds_mistakes_on_a_plateau_that_lie_towards_the_least_likely_class():
    """Class 0 leads four constant rivals. Only the last class can overtake it, and its logit starts as the lowest."""
    classifier = stepped(50, read_out=[0, 0, 0, 0, 0, -1.02], biases=[0.76, -0.76, -0.76, -0.76, -0.76, 0])
    distances = np.linspace(0.082, 0.118, 10).repeat(4)
    images = (0.5 + distances[:, None] * DIRECTION).reshape(-1, 8, 8, 1)
    options = {"eps": 0.1, "steps": 10, "queries": 0, "pgd_steps": 0, "restarts": 0}
    result = ecoc_keras.attack(classifier, "adaptive", images, [0] * 40, **options)
    np.testing.assert_array_equal(result.outcomes["correct"], distances[result.outcomes["indices"]] > 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["standard", "thorough"])
def test_a_mistake_that_the_bypass_reaches_from_few_starts_is_found_on_nearly_every_image(effort):
    """The largest of eight scores decides, and a search follows the one that is largest at its start.

    Within a budget of 0.1, the first score can reach 0.28 and the others 0.1. The model errs above 0.25, so every image
    has a mistake, but only about one start in eight leads to it.
    """
    kernel = np.zeros((64, 8), "f")
    kernel[:8, 0] = 8**-0.5
    kernel[8:15, 1:] = np.eye(7)
    largest = [layers.Flatten(), layers.Dense(8), layers.Reshape((8, 1)), layers.GlobalMaxPooling1D()]
    hidden = [layers.Dense(1, "tanh"), layers.Dense(1, "tanh"), layers.Dense(2)]
    model = keras.Sequential([keras.Input((8, 8, 1)), *largest, *hidden])
    # The first tanh reads 500 - 2000 * score, so it is saturated nearly everywhere and changes its sign at 0.25.
    weights = (kernel, -kernel.sum(axis=0) / 2, [[-2000.0]], [500.0], [[1.0]], [0.0], [[1.0, -1.0]], [0.0, 0.0])
    model.set_weights([*map(np.array, weights)])
    classifier = ecoc_keras.Classifier(model, ecoc_keras.Code(2 * np.eye(2) - 1))
    options = {"eps": 0.1, "steps": 10, "queries": 0, "pgd_steps": 0, "effort": effort}
    result = ecoc_keras.attack(classifier, "adaptive", np.full((200, 8, 8, 1), 0.5), [0] * 200, **options)
    assert result.accuracy < 0.1
