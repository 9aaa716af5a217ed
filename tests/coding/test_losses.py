"""The Keras losses and the accuracy metric, against values that were worked out by hand."""

import math

import keras
import numpy as np
import pytest

from ecoc_keras import BitCrossEntropy, BitHinge, Code, CodeAccuracy, EcocError, code_loss

CODE = Code([[1, -1], [-1, 1]])


def test_hinge_by_hand():
    # The two losses are (0 + 1.5) / 2 and (1.25 + 0) / 2.
    each = BitHinge(CODE, reduction=None)(np.array([0, 1]), np.array([[2.0, 0.5], [0.25, 3.0]]))
    assert np.asarray(each) == pytest.approx([0.75, 0.625])


def test_cross_entropies_by_hand():
    logits = np.log([[3.0, 1.0]])
    assert float(BitCrossEntropy(np.eye(2))(np.array([0]), logits)) == pytest.approx(-math.log(0.75 * 0.5) / 2)
    assert float(code_loss(Code.identity(2))(np.array([[1]]), logits)) == pytest.approx(-math.log(0.25))


@pytest.mark.parametrize(("activation", "slope"), [("sigmoid", 0.5), ("softmax", 1.0)])
def test_a_confident_mistake_keeps_its_gradient(activation, slope):
    loss = code_loss(Code.identity(2, activation))
    gradient = keras.ops.grad(lambda logits: loss(np.array([0]), logits))(keras.ops.array([[-80.0, 80.0]]))
    assert np.asarray(gradient)[0] == pytest.approx([-slope, slope])


def test_wrong_labels_are_never_trained_on_quietly():
    assert math.isnan(BitHinge(CODE)(np.array([2]), np.zeros((1, 2))))
    with pytest.raises(EcocError, match="argmax"):
        BitHinge(CODE)(np.eye(2), np.zeros((2, 2)))


def test_accuracy_counts_a_tie_as_wrong():
    metric = CodeAccuracy(CODE)
    metric.update_state(np.array([0, 1, 0, 0]), np.array([[1.0, -1], [1, 2], [0, 0], [-1, 1]]))
    assert float(metric.result()) == 0.5
