"""The losses that our attacks maximise.

The decoder's tanh saturates and leaves no gradient, so most of these losses read the logits of the bits directly.

Every loss takes the same five arguments, so that one compiled search serves them all:

- `code`: the model's `Code`.
- `logits`: of shape (count, bits).
- `true_classes`: each example's label, one-hot, of shape (count, classes).
- `targets`: 1 for each class that the attack aims at, and 0 for the others, in the same shape.
- `counting`: how much each bit's logit counts in a sum over bits; see `Decoding.counted`.

It returns three tensors of shape (count,): the `loss`, `merit` and `is_done` that `search_loop.LossValues` describes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.probabilities import DecoderChoice, class_probabilities
from ecoc_keras.measurement.base import Batch

type LossOutputs = tuple[Tensor, Tensor, Tensor]
type Loss = Callable[[Code, Tensor, Tensor, Tensor, Tensor], LossOutputs]

# A class has clearly won, whatever the rounding, if its lead exceeds this share of the score that it is compared with.
_CLEAR_LEAD = 1e-4
# This masks a class out of a soft maximum. Minus infinity would give a gradient of NaN.
_MASKED = -1e30


def margin(code: Code, logits: Tensor, true_classes: Tensor, targets: Tensor, counting: Tensor) -> LossOutputs:
    """The loss is minus the true class's lead over the nearest target, where leads are summed over the logits."""
    signs = _codewords(code, true_classes)
    leads = _leads(code, code.decoding.counted(signs * logits, counting), signs)
    return ops.logsumexp(ops.where(targets > 0, -leads, _MASKED), axis=1), *_deficit(code, logits, true_classes)


def decoded_margin(code: Code, logits: Tensor, true_classes: Tensor, targets: Tensor, _counting: Tensor) -> LossOutputs:
    """The loss is minus the true class's lead over the nearest target, in the scores of the real decoder.

    It is flat far from a mistake, where the tanh saturates. Near a mistake it is the only exact guide.
    """
    scores = code.scores(logits)
    leads = ops.sum(scores * true_classes, axis=1, keepdims=True) - scores
    return ops.logsumexp(ops.where(targets > 0, -leads, _MASKED), axis=1), *_deficit(code, logits, true_classes)


def targeted_margin(code: Code, logits: Tensor, _true: Tensor, targets: Tensor, counting: Tensor) -> LossOutputs:
    """Return the one target class's lead over the nearest other class, as a loss to maximise.

    That lead is summed over the logits. Also return the target's lead in the real decoder (the merit), and whether it
    clearly wins there. Only a win of the target fools the model.
    """
    signs = _codewords(code, targets)
    leads = _leads(code, -code.decoding.counted(-signs * logits, counting), signs)
    real_lead = -_deficit(code, logits, targets)[0]
    is_done = real_lead > _CLEAR_LEAD * ops.abs(ops.sum(code.scores(logits) * targets, axis=1))
    merit = ops.where(real_lead == 0, -1e-30, real_lead)  # A tie is not a win, so its merit must be negative.
    return -ops.logsumexp(ops.where(targets > 0, _MASKED, -leads), axis=1), merit, is_done


def clearest_win(code: Code, logits: Tensor, true_classes: Tensor, targets: Tensor, counting: Tensor) -> LossOutputs:
    """The loss is that of `targeted_margin`, but a search on it goes on once the target has won, to widen its lead."""
    loss, merit, is_done = targeted_margin(code, logits, true_classes, targets, counting)
    return loss, merit, ops.zeros_like(is_done)


def papers_loss(code: Code, logits: Tensor, true_classes: Tensor, _targets: Tensor, _counting: Tensor) -> LossOutputs:
    """The loss is the cross-entropy of the paper's probabilities, which is what the paper's PGD maximises."""
    loss = -ops.sum(true_classes * ops.log_softmax(code.decoding.log_probabilities(logits, code)), axis=1)
    return loss, *_deficit(code, logits, true_classes)


def codeword_nearness(code: Code, logits: Tensor, _true: Tensor, targets: Tensor, _counting: Tensor) -> LossOutputs:
    """The loss is the logits' nearness to the one target's whole codeword. A search on it never stops early."""
    loss = code.decoding.nearness(_codewords(code, targets), logits)
    return loss, -ops.ones_like(loss), ops.zeros_like(loss, "bool")


@dataclass(frozen=True)
class ConfidenceLoss:
    """The loss is that of `codeword_nearness`, and a mistake's merit is the probability that `decoder` gives it."""

    decoder: DecoderChoice

    def __call__(
        self, code: Code, logits: Tensor, true_classes: Tensor, targets: Tensor, _counting: Tensor
    ) -> LossOutputs:
        top_probability = ops.max(class_probabilities(logits, code, self.decoder), axis=1)
        merit = ops.where(_deficit(code, logits, true_classes)[0] >= 0, top_probability, -1.0)
        return code.decoding.nearness(_codewords(code, targets), logits), merit, merit >= 1


@dataclass(frozen=True)
class BypassingLoss:
    """Wraps a loss, to ask for a gradient that leaks past the saturated activations of the network's dense layers.

    The loss's values stay the same. `search_loop` recognises the wrapper, and changes the backward pass.
    """

    loss: Loss

    def __call__(self, *arguments: Any) -> LossOutputs:
        return self.loss(*arguments)


def one_hot(classes: np.ndarray, code: Code) -> np.ndarray:
    """Turn class numbers of shape (count,) into a float32 mask of shape (count, classes)."""
    return (np.arange(code.classes) == classes[:, None]).astype(np.float32)


def nearest_rivals(batch: Batch, count: int) -> np.ndarray:
    """Return each image's `count` nearest wrong classes, nearest first, as an array of shape (images, count).

    Nearness is the correlation of a codeword with the raw logits, since saturated scores would often tie.
    """
    code = batch.classifier.code
    scores = batch.classifier.forward(batch.images).logits @ code.signs.T
    scores[np.arange(len(scores)), batch.labels] = -np.inf
    return np.argsort(-scores, axis=1, kind="stable")[:, : min(count, code.classes - 1)]


def _codewords(code: Code, classes: Tensor) -> Tensor:
    """Return the codewords of these one-hot classes as -1 and +1, in the shape (count, bits)."""
    return ops.matmul(classes, code.signs.copy())


def _leads(code: Code, counted: Tensor, signs: Tensor) -> Tensor:
    """Return the lead of the codewords `signs` over every class, in the shape (count, classes).

    The lead over a class is the sum of `counted` over the bits in which the two codewords differ.
    """
    return (ops.sum(counted, axis=1, keepdims=True) - ops.matmul(counted * signs, code.signs.T.copy())) / 2


def _deficit(code: Code, logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return how far each one-hot class trails its best rival in the real decoder, and whether it clearly loses."""
    scores = code.scores(logits)
    own = ops.sum(scores * classes, axis=1)
    deficit = ops.max(ops.where(classes > 0, -np.inf, scores), axis=1) - own
    deficit = ops.where(ops.isnan(deficit), np.inf, deficit)  # A score of NaN counts as a mistake everywhere.
    return deficit, ops.logical_not(deficit <= _CLEAR_LEAD * ops.abs(own))
