"""Interval bounds on the built-in models, checked against sampled points and exact worst cases."""

from functools import cache
from itertools import product

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import ecoc_keras
from ecoc_keras import Code, EcocError
from ecoc_keras.bounds.interval_arithmetic import pixel_box
from ecoc_keras.bounds.interval_bounds import IntervalBounds
from support import bar_images, linear_classifier

MODELS = [("softmax", 3), ("logistic", 1), ("tanhens8", 1), ("logisticens", 1), ("madry", 1), ("tanhsteps8", 1)]


@cache
def random_model(name, channels):
    classifier = ecoc_keras.build_model(name, (8, 8, channels), 3, members=2 if "ens" in name else None)
    rng = np.random.default_rng(0)
    for weight in classifier.network.weights:
        # Biases and batch statistics start at trivial values. Make them matter, with scales of both signs.
        if weight.name != "kernel":
            low = 0.5 if "variance" in weight.name else -1
            weight.assign(rng.uniform(low, 1, weight.shape).astype(np.float32))
    return classifier


@pytest.mark.slow
@pytest.mark.parametrize(("name", "channels"), MODELS)
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), eps=st.sampled_from([0, 1e-7, 1e-3, 0.3]))
def test_sampled_and_attacked_points_stay_inside_the_bounds(name, channels, seed, eps):
    network, rng = random_model(name, channels).network, np.random.default_rng(seed)
    image = rng.random((1, 8, 8, channels), np.float32)
    box = pixel_box(image, eps)
    lower, upper = map(np.asarray, IntervalBounds(network).logits(box))
    slope = np.sign(keras.ops.grad(lambda x: network(x)[:, 0])(keras.ops.array(image)))
    shape = (8, *image.shape[1:])
    moves = np.concatenate([rng.uniform(-1, 1, shape), rng.choice([-1, 1], shape), slope, -slope])
    logits = np.asarray(network(np.clip(image + eps * moves, *map(np.asarray, box)).astype(np.float32)))
    assert (lower <= logits).all()
    assert (logits <= upper).all()


@pytest.mark.parametrize(("name", "channels"), MODELS)
def test_eps_zero_gives_the_forward_pass(name, channels):
    network = random_model(name, channels).network
    images = np.random.default_rng(0).random((3, 8, 8, channels), np.float32)
    for end in IntervalBounds(network, rounding=False).logits(pixel_box(images, 0)):
        np.testing.assert_allclose(end, network(images), atol=1e-4)


@pytest.mark.parametrize(
    "code", [Code.hadamard(4, 8), Code.identity(4, "sigmoid"), Code(Code.hadamard(4, 8).matrix, "identity")]
)
@given(seed=st.integers(0, 1000), label=st.integers(0, 3))
def test_the_decoded_margin_is_the_worst_over_all_corners(code, seed, label):
    lower, upper = np.sort(np.random.default_rng(seed).normal(0, 2, (2, 1, code.bits)).astype(np.float32), axis=0)
    corners = np.where(list(product([False, True], repeat=code.bits)), upper, lower)
    activated = {"tanh": np.tanh(corners), "sigmoid": 1 / (1 + np.exp(-corners)), "identity": corners}
    scores = activated[code.activation] @ code.matrix.T
    margins = code.decoding.margins(lower, upper, np.eye(4, dtype="f")[[label]], code)
    np.testing.assert_allclose(margins[0], (scores[:, [label]] - scores).min(axis=0), atol=1e-5)


def test_a_linear_softmax_model_is_certified_exactly():
    rng = np.random.default_rng(0)
    kernel, images = rng.normal(size=(16, 3)), rng.uniform(0.2, 0.8, (200, 4, 4, 1))
    logits = images.reshape(200, 16) @ kernel
    labels = logits.argmax(axis=1)
    worst = logits.max(axis=1)[:, None] - logits - 0.05 * np.abs(kernel.T[labels][:, :, None] - kernel).sum(axis=1)
    robust = (worst + np.eye(3)[labels] > 0).all(axis=1)
    result = ecoc_keras.certify(
        linear_classifier(kernel, np.zeros(3), Code.identity(3)), images, labels, eps=0.05, method="interval"
    )
    assert 20 < robust.sum() < 180
    assert result.outcomes["correct"].tolist() == robust[result.outcomes["indices"]].tolist()


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), members=st.integers(2, 4))
def test_an_averaged_softmax_leads_by_the_mean_of_its_members_exact_leads(seed, members):
    rng = np.random.default_rng(seed)
    kernels, image = rng.normal(size=(members, 6, 3)).astype("f"), rng.uniform(0.2, 0.8, (1, 6)).astype("f")
    pixels = keras.Input((6,))
    heads = [layers.Dense(3, use_bias=False, kernel_initializer=keras.initializers.Constant(k)) for k in kernels]
    network = keras.Model(pixels, layers.Average()([head(pixels) for head in heads]))
    margins, logits = IntervalBounds(network).margins(pixel_box(image, 0.1), np.array([1]), Code.identity(3))
    corners = (image + 0.1 * np.array(list(product([-1, 1], repeat=6)))).astype("f")
    alone, together = corners @ kernels, np.asarray(network(corners))
    np.testing.assert_allclose(margins[0], (alone[..., [1]] - alone).min(axis=1).mean(axis=0), atol=1e-3)
    assert (np.asarray(margins) < together[:, [1]] - together).all()
    assert ((np.asarray(logits.lower) <= together) & (together <= np.asarray(logits.upper))).all()


def test_a_proof_can_rely_on_error_correction():
    # Two bits are safely right; the third follows one pixel, and flips below 0.5.
    kernel = np.zeros((16, 3))
    kernel[0, 2] = 10
    classifier = linear_classifier(kernel, np.array([3, 3, -5]), Code([[1, 1, 1], [-1, -1, -1]]))
    images = np.stack([np.full((4, 4, 1), value) for value in (0.6, 0.9, 0.9)])
    record = ecoc_keras.certify(classifier, images, [0, 0, 1], eps=0.2, method="interval").record
    assert record["proved"] == 2
    assert record["by_error_correction"] == 1


def test_a_tie_from_saturation_is_not_proved():
    classifier = linear_classifier(np.zeros((16, 2)), np.array([40, 30]), Code([[1, -1], [-1, 1]]))
    for eps in (0, 0.1):
        assert ecoc_keras.certify(classifier, np.zeros((1, 4, 4, 1)), [0], eps=eps, method="interval").accuracy == 0


@pytest.mark.slow
def test_certifying_at_eps_zero_is_benign_accuracy(run):
    images, labels = bar_images(30, 1)
    benign = (ecoc_keras.load(run).predict(images) == labels).mean()
    assert benign > 0.9
    assert ecoc_keras.certify(run, eps=0, method="interval").accuracy == benign


class Doubling(layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


@pytest.mark.parametrize("make", [layers.LayerNormalization, lambda: layers.Dense(4, "gelu"), lambda: Doubling(4)])
def test_a_layer_without_a_rule_is_refused_by_name(make):
    layer = make()
    model = keras.Sequential([keras.Input((4, 4, 1)), layers.Flatten(), layer, layers.Dense(2)])
    with pytest.raises(EcocError, match=f"Can't bound layer '{layer.name}'"):
        ecoc_keras.certify(model, np.zeros((1, 4, 4, 1)), [0], eps=0.1, method="interval")
