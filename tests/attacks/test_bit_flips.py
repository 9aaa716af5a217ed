"""The attack that flips bits in the weights, checked against the same small network written in NumPy."""

import json

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import Code, EcocError
from ecoc_keras.graphs.quantised import IncrementalPass, QuantisedNetwork, flip_bits
from support import bar_images

pytestmark = pytest.mark.slow
CODE = Code.hadamard(3, 8)


def weights_that_read_bars(gain):
    """Return the two kernels of a network with 12 ReLUs, the second fitted by least squares."""
    images, labels = bar_images(90)
    first = np.random.default_rng(0).normal(0, 0.3, (64, 12))
    second = np.linalg.lstsq(np.maximum(images.reshape(-1, 64) / 255 @ first, 0), gain * CODE.signs[labels])[0]
    return [first.astype("f"), second.astype("f")]


class Subclassed(keras.Model):
    """A network whose graph can't be read."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, images):
        return self.inner(images)


def classifier_of(kernels, wrap=None):
    dense = [keras.layers.Dense(12, "relu", use_bias=False), keras.layers.Dense(8, use_bias=False)]
    network = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), *dense])
    network.set_weights(kernels)
    return ecoc_keras.Classifier(wrap(network) if wrap else network, CODE, image_shape=(8, 8, 1))


def predictions_in_numpy(kernels, flips, images):
    """Round the kernels to 8 bits, flip bits by whole-number arithmetic, and classify the images."""
    steps = [np.abs(kernel).max() / 127 for kernel in kernels]
    levels = [np.rint(kernel / step).astype(int) for kernel, step in zip(kernels, steps, strict=True)]
    for flip in flips:
        own = levels[flip["kernel"]].reshape(-1)
        own[flip["weight"]] = (((own[flip["weight"]] % 256) ^ (1 << flip["bit"])) + 128) % 256 - 128
    logits = np.maximum(images.reshape(-1, 64) / 255 @ (levels[0] * steps[0]), 0) @ (levels[1] * steps[1])
    return (np.tanh(logits) @ CODE.signs.T).argmax(axis=1)


@pytest.mark.parametrize("wrap", [None, Subclassed])
def test_the_reported_flips_halve_the_accuracy_and_fewer_of_them_dont(wrap):
    kernels, (images, labels) = weights_that_read_bars(1), bar_images(120, 1)
    classifier = classifier_of(kernels, wrap)
    result = ecoc_keras.attack(classifier, "bit-flips", images, labels)
    flips, rows = result.record["flipped_bits"], result.outcomes["indices"]
    accuracies = [
        np.mean(predictions_in_numpy(kernels, flips[:count], images[rows]) == labels[rows])
        for count in range(len(flips) + 1)
    ]
    assert len(rows) == 60, "the attacker's half of the images must not be scored"
    assert result.record["succeeded"]
    assert result.record["flips"] == len(flips)
    assert [flip["accuracy"] for flip in flips] == pytest.approx(accuracies[1:])
    assert accuracies[-1] <= accuracies[0] / 2 < min(accuracies[:-1])
    assert all(map(np.array_equal, classifier.network.get_weights(), kernels, strict=True))


def test_a_saturated_tanh_doesnt_stop_a_stealthy_attack():
    kernels, (images, labels) = weights_that_read_bars(100), bar_images(120, 1)
    options = {"goal": "stealthy", "source_class": 2, "target_class": 0, "protect_first_layer": True, "most_flips": 40}
    record = ecoc_keras.attack(classifier_of(kernels), "bit-flips", images, labels, **options).record
    new_images, new_labels = bar_images(300, 2)
    predicted = predictions_in_numpy(kernels, record["flipped_bits"], new_images)
    assert record["loss"] != "published"
    assert {flip["kernel"] for flip in record["flipped_bits"]} == {1}
    assert np.mean(predicted[new_labels == 2] == 0) > 0.8
    assert np.mean((predicted == new_labels)[new_labels != 2]) > 0.8


def test_running_only_the_changed_steps_gives_the_logits_of_a_whole_pass():
    images = keras.Input((8, 8, 1))
    trunk = keras.layers.Conv2D(3, 3, padding="same", trainable=False)(images)
    branch = keras.layers.BatchNormalization()(keras.layers.DepthwiseConv2D(3, padding="same")(trunk))
    model = keras.Model(images, keras.layers.Dense(4)(keras.layers.Flatten()(trunk + branch)))
    network, at_once = QuantisedNetwork(model, batch_size=2), QuantisedNetwork(model, batch_size=5)
    pixels, levels = np.random.default_rng(0).random((5, 8, 8, 1), "f"), network.levels.copy()
    passes = [IncrementalPass(network, pixels, memory) for memory in (0, 5000, 10**6)]
    assert len(network.kernels) == 3
    for kernel in (1, 2, 0, 1):
        flip_bits(levels, 8 * network.spans[kernel].start + 7)
        expected = at_once.logits(levels, pixels)
        for each in passes:
            before = each.logits()
            np.testing.assert_allclose(each.logits_if_changed(levels, kernel), expected, atol=1e-5)
            np.testing.assert_array_equal(each.logits(), before)
            each.change(levels, kernel)
            np.testing.assert_allclose(each.logits(), expected, atol=1e-5)
    gradients = [each.gradient(levels, pixels, expected) for each in (network, at_once)]
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_the_command_picks_its_flips_without_the_test_images_and_leaves_the_run_as_it_is(cli, run):
    model_before = (run / "model.keras").read_bytes()
    few, many = (
        json.loads(cli("attack", run, "bit-flips", "--most-flips", 3, "--examples", count, "--json").out)
        for count in (9, 30)
    )
    assert few["flips"] == 3
    assert [each["weight"] for each in few["flipped_bits"]] == [each["weight"] for each in many["flipped_bits"]]
    assert (run / "model.keras").read_bytes() == model_before
    assert "3 flipped bits" in " ".join(cli("table", run).out.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_class": 1}, "Add --goal stealthy"),
        ({"goal": "stealthy", "source_class": 1, "target_class": 1}, "two different classes"),
        ({"goal": "stealthy", "source_class": "cat"}, "Unknown class"),
        ({"goal": "stealthy", "examples": 1}, "Raise --examples"),
    ],
)
def test_an_impossible_goal_is_refused(run, options, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.attack(run, "bit-flips", **options)
