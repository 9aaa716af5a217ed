"""The paper's three losses for `compile`. They take integer labels (batch,) and logits (batch, bits)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.decodings import bit_cross_entropy, bit_hinge, softmax_cross_entropy
from ecoc_keras.errors import EcocError


def label_rows(labels: Tensor, classes: int) -> Tensor:
    """Integer labels as one-hot rows. A label outside the code gives NaN, never a quiet zero."""
    if len(labels.shape) == 2 and labels.shape[-1] not in (1, None):
        raise EcocError(f"Labels are integers, one per image; got shape {tuple(labels.shape)}. Use labels.argmax(1).")
    rows = ops.one_hot(ops.reshape(ops.cast(labels, "int32"), (-1,)), classes, dtype="float32")
    return rows / ops.sum(rows, axis=-1, keepdims=True)


class _CodeLoss(keras.losses.Loss):
    per_example: Callable[[Tensor, Tensor], Tensor]

    def __init__(self, code: CodeLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.code = Code.of(code)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if y_pred.shape[-1] != self.code.bits:
            raise EcocError(f"The loss needs {self.code.bits} codeword logits; the model outputs {y_pred.shape[-1]}.")
        signs = ops.matmul(label_rows(y_true, self.code.classes), self.code.signs.copy())
        # The last term is zero, but keeps the NaN of a bad label, which max(0, .) may swallow.
        return type(self).per_example(signs, y_pred) + 0 * signs[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "code": self.code.get_config()}


@keras.saving.register_keras_serializable("ecoc_keras")
class BitHinge(_CodeLoss):
    """The mean over the bits of `code` of max(0, 1 - sign * logit), for tanh codes.

    >>> float(BitHinge(Code([[1, -1], [-1, 1]]))(ops.array([0]), ops.array([[2.0, 0.5]])))
    0.75
    """

    per_example = staticmethod(bit_hinge)


@keras.saving.register_keras_serializable("ecoc_keras")
class BitCrossEntropy(_CodeLoss):
    """The mean over the bits of `code` of log(1 + exp(-sign * logit)), for sigmoid codes.

    >>> round(float(BitCrossEntropy(Code.identity(2, "sigmoid"))(ops.array([0]), ops.zeros((1, 2)))), 3)
    0.693
    """

    per_example = staticmethod(bit_cross_entropy)


@keras.saving.register_keras_serializable("ecoc_keras")
class SoftmaxCrossEntropy(_CodeLoss):
    """-log softmax(logits) at the true class, for the identity `code`.

    >>> round(float(SoftmaxCrossEntropy(Code.identity(4))(ops.array([0]), ops.zeros((1, 4)))), 3)
    1.386
    """

    per_example = staticmethod(softmax_cross_entropy)


def code_loss(code: CodeLike) -> keras.losses.Loss:
    """The loss that the paper pairs with the activation of `code`. It takes labels (batch,) and logits (batch, bits).

    >>> type(code_loss(Code.hadamard(10))).__name__
    'BitHinge'
    """
    code = Code.of(code)
    if code.decoding.joint:
        return SoftmaxCrossEntropy(code)
    return BitHinge(code) if code.decoding.signed else BitCrossEntropy(code)


# Accuracy through the decoder, as a Keras metric.


# As a module, not by name: either may be the one whose import brings in Keras, and so the other.


@keras.saving.register_keras_serializable("ecoc_keras")
class CodeAccuracy(keras.metrics.Mean):
    """The share of examples whose true codeword correlates best with the logits. A tie counts as wrong.

    It takes integer labels (batch,) and the logits of `code` (batch, bits).

    >>> float(CodeAccuracy(Code([[1, -1], [-1, 1]]))(ops.array([0, 1]), ops.array([[1.0, -1.0], [1.0, -1.0]])))
    0.5
    """

    def __init__(self, code: CodeLike, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.code = Code.of(code)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        true = label_rows(ops.convert_to_tensor(y_true), self.code.classes) > 0
        scores = self.code.scores(y_pred)
        own = ops.max(ops.where(true, scores, -float("inf")), axis=-1)
        rival = ops.max(ops.where(true, -float("inf"), scores), axis=-1)
        super().update_state(ops.cast(own > rival, self.dtype), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "code": self.code.get_config()}
