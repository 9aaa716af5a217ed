"""Keras losses and a metric, for a model with an output code that you `compile` and `fit` yourself.

Each of them takes integer labels of shape (batch,) as `y_true`, and looks up their codewords itself. Each takes the
network's logits of shape (batch, bits) as `y_pred`, so the model must not end in an activation or a `Decoder`.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.bit_losses import bit_cross_entropy, bit_hinge, softmax_cross_entropy
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.errors import EcocError


def code_loss(code: CodeLike) -> keras.losses.Loss:
    """Return the Keras loss that the paper pairs with a code's activation.

    Args:
        code: A `Code`, or its matrix.

    Returns:
        `BitHinge` for tanh and identity, `BitCrossEntropy` for sigmoid, or `SoftmaxCrossEntropy` for softmax. Each
        takes integer labels of shape (batch,) and logits of shape (batch, bits).

    >>> code = Code.hadamard(10)
    >>> network = keras.Sequential([keras.Input((64,)), keras.layers.Dense(code.bits)])
    >>> network.compile("adam", code_loss(code), metrics=[CodeAccuracy(code)])
    >>> type(network.loss).__name__
    'BitHinge'
    """
    code = Code.of(code)
    if code.decoding.joint:
        return SoftmaxCrossEntropy(code)
    return BitHinge(code) if code.decoding.signed else BitCrossEntropy(code)


class _CodeLoss(keras.losses.Loss):
    """A loss that looks up each label's codeword, and compares that with the logits by the function `per_example`."""

    per_example: Callable[[Tensor, Tensor], Tensor]

    def __init__(self, code: CodeLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.code = Code.of(code)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Return each example's loss, given integer labels as `y_true` and the logits of the bits as `y_pred`."""
        if y_pred.shape[-1] != self.code.bits:
            raise EcocError(f"The loss needs {self.code.bits} codeword logits; the model outputs {y_pred.shape[-1]}.")
        signs = ops.matmul(_one_hot(y_true, self.code.classes), self.code.signs.copy())
        # The last term is zero for a valid label. It keeps the NaN of an invalid one, which max(0, NaN) may swallow.
        return type(self).per_example(signs, y_pred) + 0 * signs[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "code": self.code.get_config()}


@keras.saving.register_keras_serializable("ecoc_keras")
class BitHinge(_CodeLoss):
    """The paper's loss for tanh codes, which is a hinge on each bit.

        loss = mean over bits of max(0, 1 - sign * logit)

    Here `sign` is the bit of the true class's codeword, as -1 or +1. Call the loss with integer labels of shape
    (batch,) and logits of shape (batch, bits).

    Args:
        code: A `Code`, or its matrix.
        **kwargs: The arguments of `keras.losses.Loss`, such as `reduction`.

    >>> float(BitHinge(Code([[1, -1], [-1, 1]]))(ops.array([0]), ops.array([[2.0, 0.5]])))  # (0 + 1.5) / 2
    0.75
    """

    per_example = staticmethod(bit_hinge)


@keras.saving.register_keras_serializable("ecoc_keras")
class BitCrossEntropy(_CodeLoss):
    """The paper's loss for sigmoid codes, which is the binary cross-entropy of each bit.

        loss = mean over bits of log(1 + exp(-sign * logit))

    Here `sign` is the bit of the true class's codeword, as -1 or +1. Call the loss with integer labels of shape
    (batch,) and logits of shape (batch, bits).

    Args:
        code: A `Code`, or its matrix.
        **kwargs: The arguments of `keras.losses.Loss`, such as `reduction`.

    >>> round(float(BitCrossEntropy(Code.identity(2, "sigmoid"))(ops.array([0]), ops.zeros((1, 2)))), 3)  # log(2)
    0.693
    """

    per_example = staticmethod(bit_cross_entropy)


@keras.saving.register_keras_serializable("ecoc_keras")
class SoftmaxCrossEntropy(_CodeLoss):
    """The usual loss of a softmax classifier, for the identity code.

        loss = -log(softmax(logits)[true class])

    Call the loss with integer labels of shape (batch,) and logits of shape (batch, classes).

    Args:
        code: A one-hot `Code`, or its matrix.
        **kwargs: The arguments of `keras.losses.Loss`, such as `reduction`.

    >>> round(float(SoftmaxCrossEntropy(Code.identity(4))(ops.array([0]), ops.zeros((1, 4)))), 3)  # log(4)
    1.386
    """

    per_example = staticmethod(softmax_cross_entropy)


@keras.saving.register_keras_serializable("ecoc_keras")
class CodeAccuracy(keras.metrics.Mean):
    """A Keras metric: the share of examples whose true class has the largest score. A tie counts as wrong.

    Call the metric with integer labels of shape (batch,) and logits of shape (batch, bits).

    Args:
        code: A `Code`, or its matrix.
        name: The name under which `fit` and `evaluate` report the metric.
        dtype: The type of the result.

    >>> float(CodeAccuracy(Code([[1, -1], [-1, 1]]))(ops.array([0, 1]), ops.array([[1.0, -1.0], [1.0, -1.0]])))
    0.5
    """

    def __init__(self, code: CodeLike, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.code = Code.of(code)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        """Count an example as right if its logits, `y_pred`, give its label a higher score than any other class."""
        is_true_class = _one_hot(ops.convert_to_tensor(y_true), self.code.classes) > 0
        scores = self.code.scores(y_pred)
        true_score = ops.max(ops.where(is_true_class, scores, -float("inf")), axis=-1)
        best_wrong_score = ops.max(ops.where(is_true_class, -float("inf"), scores), axis=-1)
        super().update_state(ops.cast(true_score > best_wrong_score, self.dtype), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "code": self.code.get_config()}


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    """Return integer labels as one-hot rows. A label outside the code gives a row of NaN, so that it gets noticed."""
    if len(labels.shape) == 2 and labels.shape[-1] not in (1, None):
        raise EcocError(f"Labels are integers, one per image; got shape {tuple(labels.shape)}. Use labels.argmax(1).")
    rows = ops.one_hot(ops.reshape(ops.cast(labels, "int32"), (-1,)), classes, dtype="float32")
    return rows / ops.sum(rows, axis=-1, keepdims=True)
