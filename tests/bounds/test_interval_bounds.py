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


@pytest.mark.parametrize("rounding", [False, True])
@settings(max_examples=20)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([0.1, 1, 5, 1e4]), eps=st.sampled_from([0, 1e-6, 0.05, 0.5]))
def test_the_joint_bound_lies_between_the_bound_of_single_bits_and_the_least_lead(rounding, seed, scale, eps):
    rng, code = np.random.default_rng(seed), Code.hadamard(5, 8)
    kernel, bias = (scale * rng.normal(size=shape).astype(np.float32).astype(float) for shape in ((2, 8), 8))
    network = keras.Sequential([keras.Input((1, 2, 1)), layers.Flatten(), layers.Dense(8)])
    network.set_weights([kernel, bias])
    box, labels = pixel_box(rng.random((5, 1, 2, 1), np.float32), eps), np.arange(5)
    margins = np.asarray(IntervalBounds(network, rounding=rounding).margins(box, labels, code)[0])

    # With only two pixels, a fine grid covers the whole box.
    lower, upper = (np.asarray(end, float).reshape(5, 1, 2) for end in box)
    grid = np.array(list(product(np.linspace(0, 1, 41), repeat=2)))
    bits, differences = np.tanh((lower + grid * (upper - lower)) @ kernel + bias), code.matrix[:, None] - code.matrix
    least_lead = np.einsum("bpj,bkj->bkp", bits, differences).min(axis=2)
    one_by_one = np.einsum("bpj,bkj->bkjp", bits, differences).min(axis=3).sum(axis=2)
    assert (margins <= least_lead + (0 if rounding else 1e-4 * max(scale, 1))).all()
    assert (margins >= one_by_one - 1e-3 * max(scale, 1)).all()


def test_bits_that_cannot_be_flipped_by_the_same_image_are_proved():
    # The two logits are 0.1 + (x - 0.5) and 0.1 - (x - 0.5). Each can be wrong, but their tanhs never sum below 0.15.
    code, images, first_pixel = Code([[1, 1], [-1, -1]]), np.full((1, 4, 4, 1), 0.5), np.eye(16, 1)
    opposed, aligned = (
        linear_classifier(first_pixel * [1, slope], np.array([-0.4, 0.1 - slope / 2]), code) for slope in (-1, 1)
    )
    assert ecoc_keras.certify(opposed, images, [0], eps=0.3, method="interval").accuracy == 1
    assert ecoc_keras.certify(aligned, images, [0], eps=0.3, method="interval").accuracy == 0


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
