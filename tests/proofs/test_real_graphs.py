"""A model that we didn't build either gets sound proofs, or is refused."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import ecoc_keras
from ecoc_keras import Classifier, EcocError
from ecoc_keras.bounds.interval_arithmetic import pixel_box
from ecoc_keras.bounds.interval_bounds import IntervalBounds
from ecoc_keras.bounds.verifier import Verifier
from model_blocks import BLOCKS, HEADS, IMAGES, around, composed


def own_decisions(model, code, images):
    """Return the classes that the model's own outputs give, without the package's help."""
    outputs = np.asarray(model(images))
    if outputs.shape[1] == 1:
        return (outputs[:, 0] > 0.5).astype(int)
    return (outputs if code is None else outputs @ code.matrix.T).argmax(1)


def check_soundness(model, code, eps):
    """Assert that no sampled point escapes the bounds or refutes a proof, and return which images are proved."""
    classifier, rng = Classifier(model, code), np.random.default_rng(0)
    labels = own_decisions(model, code, IMAGES)
    np.testing.assert_array_equal(classifier.predict(IMAGES), labels)
    box = pixel_box(IMAGES, eps)
    lower, upper = map(np.asarray, IntervalBounds(classifier.network).logits(box))
    slope = np.sign(ops.grad(lambda x: classifier.network(x)[:, -1])(ops.array(IMAGES)))
    result = ecoc_keras.certify(classifier, IMAGES, labels, eps=eps, method="interval")
    proved = result.outcomes["correct"][np.argsort(result.outcomes["indices"])]
    for move in (0, slope, -slope, rng.choice([-1, 1], IMAGES.shape)):
        points = np.clip(IMAGES + eps * move, *map(np.asarray, box)).astype(np.float32)
        logits = np.asarray(classifier.network(points))
        assert ((lower <= logits) & (logits <= upper)).all()
        assert (own_decisions(model, code, points) == labels)[proved].all()
    return proved


@pytest.mark.slow
@settings(max_examples=6)
@given(
    st.lists(st.sampled_from(list(BLOCKS)), max_size=4),
    st.sampled_from(list(HEADS)),
    st.integers(0, 99),
    st.sampled_from([1e-5, 1e-3, 0.02]),
)
def test_a_randomly_composed_model_decides_as_it_did_and_is_bounded(blocks, head, seed, eps):
    check_soundness(composed(blocks, head, seed), HEADS[head][1], eps)


@pytest.mark.slow
@pytest.mark.parametrize("block", BLOCKS)
def test_each_block_is_bounded_tightly_enough_to_prove(block):
    assert check_soundness(composed([block], "softmax", 0), None, 1e-5).mean() > 0.7


def test_a_compiled_model_of_bytes_is_certified():
    model = keras.Sequential([keras.Input((6, 6, 2)), layers.Rescaling(1 / 255), composed(["residual"], "softmax", 0)])
    model.compile("adam", lambda labels, outputs: outputs)
    labels = own_decisions(model, None, IMAGES * 255)
    result = ecoc_keras.certify(Classifier(model, pixel_scale=255), IMAGES, labels, eps=1e-5, method="interval")
    assert result.accuracy > 0.7


def quantised():
    model = composed(["conv"], "logits", 0)
    model.quantize("int8")
    return model


def patched():
    model = composed(["conv"], "logits", 0)
    layer = model.layers[1]
    layer.call = lambda x, call=layer.call: -call(x)
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (quantised, "quantised"),
        (patched, "no rule"),
        (lambda: around(lambda x: 1 / (x + 1)), "divisor"),
        (lambda: around(ops.sin), "no rule"),
        (lambda: around(layers.Conv2D(2, 1, dtype="mixed_bfloat16")), "float32"),
        (lambda: around(lambda x: layers.Dropout(0.0)(x, training=True)), "called with training"),
        (lambda: around(layers.ELU(-1.0)), "negative slope"),
    ],
)
def test_what_is_not_fully_understood_is_refused(make, reason):
    with pytest.raises(EcocError, match=f"Can't bound.*{reason}"):
        ecoc_keras.certify(make(), IMAGES, np.zeros(12, int), eps=0.01, method="interval")


def test_bounds_that_miss_the_real_logits_give_no_figure(monkeypatch):
    monkeypatch.setattr(layers.Rescaling, "call", lambda self, inputs: 1 - inputs)
    with pytest.raises(EcocError, match="outside their bounds"):
        ecoc_keras.certify(around(layers.Rescaling(1.0)), IMAGES, np.zeros(12, int), eps=1e-3, method="interval")


def test_ranges_that_overflow_prove_nothing():
    model = keras.Sequential([keras.Input((6, 6, 2)), layers.Flatten(), layers.Dense(2, use_bias=False)])
    for _ in range(6):
        model.add(layers.Dense(2, "relu", kernel_initializer=keras.initializers.Constant([[1e9, -1e9], [-1e9, 1e9]])))
    model.add(layers.Dense(2, bias_initializer=keras.initializers.Constant([1, 0])))
    model.layers[1].set_weights([np.ones((72, 2))])  # The real values cancel, and only their ranges grow.
    result = ecoc_keras.certify(Classifier(model), 0 * IMAGES, np.zeros(12, int), eps=1e-3, method="interval")
    assert result.accuracy == 0


def test_a_thousand_classes_are_certified_in_small_batches():
    model = keras.Sequential([keras.Input((32, 32, 2)), layers.Flatten(), layers.Dense(1000, "softmax")])
    size = Verifier.of(Classifier(model)).batch_size
    bytes_per_example = 2048 * 1000 * 4  # There is a float32 difference of weights for each input and each class.
    assert size >= 1
    assert size * bytes_per_example < 100e6


def test_proofs_turn_reduced_precision_off_and_on_again():
    import jax

    from ecoc_keras import backend

    def reduced():
        if keras.backend.backend() == "jax":
            return jax.config.jax_default_matmul_precision != "highest"
        return __import__("tensorflow").config.experimental.tensor_float_32_execution_enabled()

    with backend.full_precision():
        assert not reduced()
    assert reduced()
