import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ecoc_keras import Code, Decoder
from ecoc_keras.coding.layers import PixelRamp
from ecoc_keras.models.decisions import Decisions

CODE = Code([[1, 1, 1], [1, -1, -1], [-1, 1, -1]])


def test_tanh_decoding_by_hand():
    # Correlations are 0.6 + 0.1 + 0.2, 0.6 - 0.1 - 0.2 and -0.6 + 0.1 - 0.2.
    decoded = Decoder(CODE, "paper")(np.arctanh([[0.6, 0.1, 0.2]]))
    np.testing.assert_allclose(decoded[0], np.array([0.900001, 0.300001, 1e-6]) / 1.200003, rtol=1e-5)


def test_sigmoid_and_softmax_decoding_by_hand():
    logits = np.log([[3.0, 1.0]])
    np.testing.assert_allclose(Decoder(Code.identity(2, "sigmoid"))(logits)[0], [0.6, 0.4], rtol=1e-5)
    np.testing.assert_allclose(Decoder(Code.identity(2))(logits)[0], [0.75, 0.25], rtol=1e-6)


def test_negative_correlations_give_uniform_probabilities():
    np.testing.assert_allclose(Decoder(CODE, "paper")(np.array([[-2.0, -2.0, 2.0]]))[0], 1 / 3, rtol=1e-6)


def test_prediction_follows_the_correlations_and_a_tie_or_nan_is_wrong():
    scores = np.array([[-3, -1, -2], [2, 2, 0], [np.nan, 0, 0], [1, np.nan, 0]])
    decisions = Decisions(scores, scores, np.full((4, 3), 1 / 3))
    assert decisions.predicted[0] == 1
    assert decisions.correct(np.array([1, 0, 0, 0])).tolist() == [True, False, False, False]


@given(arrays(np.float32, (2, 16), elements=st.floats(-1e4, 1e4, width=32)))
def test_probabilities_are_positive_and_sum_to_one(logits):
    decoded = np.asarray(Decoder(Code.hadamard(10))(logits))
    assert (decoded > 0).all()
    np.testing.assert_allclose(decoded.sum(axis=1), 1, rtol=1e-5)


def test_the_ramp_is_flat_at_its_ends_but_hides_no_gradient():
    ramp, pixels = PixelRamp([(0.25, 0.75)]), keras.ops.array([0.0, 0.25, 0.375, 0.9])
    assert np.asarray(ramp(pixels)).tolist() == [0, 0, 0.25, 1]
    assert np.asarray(keras.ops.grad(ramp)(pixels)) == pytest.approx([2, 2, 2, 2])
