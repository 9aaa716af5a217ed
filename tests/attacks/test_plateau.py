"""A model whose last layers hide a plain linear classifier behind a plateau."""

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras.attacks.adaptive.attack import Adaptive

DIRECTION = np.random.default_rng(0).choice([-1, 1], 64).astype("f")


def stepped(gain):
    """Return a classifier along `DIRECTION`. A high gain saturates its tanh, so that its logits have no gradient."""
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(1, "tanh"), layers.Dense(1, "tanh"), layers.Dense(2)]
    )
    kernels = [gain * DIRECTION[:, None], np.ones((1, 1)), np.array([[1.0, -1.0]])]
    model.set_weights([kernels[0], -kernels[0].sum(axis=0) / 2, kernels[1], np.zeros(1), kernels[2], np.zeros(2)])
    return ecoc_keras.Classifier(model, ecoc_keras.Code([[1, -1], [-1, 1]]))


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
