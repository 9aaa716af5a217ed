"""The `Decoder` layer gives the paper's probabilities or calibrated ones, and never changes the predicted class."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ecoc_keras import Code, Decoder
from ecoc_keras.coding.probabilities import Calibration

CODES = [Code.hadamard(2), Code.hadamard(7), Code.identity(5), Code.identity(5, "sigmoid")]
CODE = Code([[1, 1, 1], [1, -1, -1], [-1, 1, -1]])


def test_tanh_decoding_by_hand():
    # The three correlations are 0.6 + 0.1 + 0.2, 0.6 - 0.1 - 0.2 and -0.6 + 0.1 - 0.2.
    decoded = Decoder(CODE, "paper")(np.arctanh([[0.6, 0.1, 0.2]]))
    np.testing.assert_allclose(decoded[0], np.array([0.900001, 0.300001, 1e-6]) / 1.200003, rtol=1e-5)


def test_sigmoid_and_softmax_decoding_by_hand():
    logits = np.log([[3.0, 1.0]])
    np.testing.assert_allclose(Decoder(Code.identity(2, "sigmoid"))(logits)[0], [0.6, 0.4], rtol=1e-5)
    np.testing.assert_allclose(Decoder(Code.identity(2))(logits)[0], [0.75, 0.25], rtol=1e-6)


def test_negative_correlations_give_uniform_probabilities():
    np.testing.assert_allclose(Decoder(CODE, "paper")(np.array([[-2.0, -2.0, 2.0]]))[0], 1 / 3, rtol=1e-6)


@given(arrays(np.float32, (2, 16), elements=st.floats(-1e4, 1e4, width=32)))
def test_probabilities_are_positive_and_sum_to_one(logits):
    decoded = np.asarray(Decoder(Code.hadamard(10))(logits))
    assert (decoded > 0).all()
    np.testing.assert_allclose(decoded.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.slow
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
