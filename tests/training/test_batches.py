"""What a batch is made of: rare classes, and parts for large images."""

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import limits
from ecoc_keras.graphs import batch_size
from support import config_for, weights_of


def linear():
    return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten()])


def overlapping(counts, seed):
    """Each class has one bright pixel, so faint that without balancing a rare class is seldom the likeliest."""
    rng, labels = np.random.default_rng(seed), np.arange(3).repeat(counts)
    images = rng.normal(0.5, 0.02, (len(labels), 64))
    images[:, :3] += rng.normal(0, 0.1, (len(labels), 3)) + 0.15 * np.eye(3)[labels]
    return images.clip(0, 1).reshape(-1, 8, 8, 1), labels


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "means"), [("quick", "sampling"), ("fast", "loss")])
def test_the_defaults_learn_a_rare_class(recipe, means):
    (x_train, y_train), (x_test, y_test) = overlapping((800, 300, 40), 0), overlapping(200, 1)
    np.savez("rare.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    options = {"architecture": linear, "recipe": recipe, "augment": False, "epochs": 20, "learning_rate": 0.03}
    default, plain = (ecoc_keras.train("rare.npz", "tanh", **options, balance=each) for each in (None, False))
    recalls = [(ecoc_keras.load(run).predict(x_test[-200:]) == 2).mean() for run in (default, plain)]
    assert default.settings["balance"] == means
    assert recalls[0] > 0.55
    assert recalls[1] < 0.35


@pytest.mark.slow
def test_large_images_keep_the_recipes_batch():
    assert config_for(recipe="paper", examples=50_000, image_shape=(224, 224, 3)).batch_size == 200
    parts = {
        name: batch_size.training_parts(ecoc_keras.build_model("tanh", (224, 224, 3), architecture=name).network, 200)
        for name in ("supplement", "compact")
    }
    assert parts["compact"] <= 2
    assert parts["supplement"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_batch_in_uneven_parts_takes_the_step_of_the_whole(bars, monkeypatch, optimizer):
    def backbone():
        convolutions = [keras.layers.Conv2D(6, 3, activation="tanh") for _ in range(2)]
        return keras.Sequential([keras.Input((8, 8, 1)), *convolutions])

    options = {"architecture": backbone, "epochs": 1, "batch_size": 17, "optimizer": optimizer, "weight_decay": 0.5}
    whole = ecoc_keras.train(bars, "softmax", **options, augment=False, out="whole")
    monkeypatch.setattr(limits, "BATCH_PIXELS", 5 * 64)
    monkeypatch.setattr(batch_size, "_KEPT_VALUES", 0)
    assert batch_size.training_parts(ecoc_keras.load(whole).network, 17) == 4
    parted = ecoc_keras.train(bars, "softmax", **options, augment=False, out="parted")
    np.testing.assert_allclose(weights_of(parted), weights_of(whole), atol=1e-4)
    losses = [run.record["history"][0]["epochs"][0]["loss"] for run in (whole, parted)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
