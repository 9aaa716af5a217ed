"""What attacks climb. The decoder saturates, so all but the paper's own loss work on the bit logits.

A loss takes a code, logits, one-hot true classes, a mask of the classes to aim at, and a way to count bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ecoc_keras import backend
from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.calibration import Choice, decoded
from ecoc_keras.coding.codes import Code
from ecoc_keras.measurement.base import Batch

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

Outputs = tuple[Tensor, Tensor, Tensor]
Loss = Callable[[Code, Tensor, Tensor, Tensor, Tensor], Outputs]


class Reading(NamedTuple):
    """The model's answer at some points."""

    value: Tensor  # the surrogate, higher for the attacker
    merit: Tensor  # by the real decoder: 0 or more where it is fooled, and higher the better
    settled: Tensor  # fooled clearly enough that rounding can't undo it
    gradient: Tensor = None


@dataclass(frozen=True)
class Bypassing:
    """The same loss, with the gradient of the layers before a plateau."""

    loss: Loss

    def __call__(self, *arguments: Any) -> Outputs:
        return self.loss(*arguments)


def reader(classifier: Classifier, loss: Loss, *, gradient: bool) -> Callable[..., Reading]:
    """For use inside a compiled function: from points and the loss's last three arguments."""
    from ecoc_keras.graphs.activation_swaps import bypassed, quick_elu

    leaking = classifier.hidden_dense_layers if isinstance(loss, Bypassing) else []

    def read(points: Tensor, *arguments: Tensor) -> Reading:
        def at(images: Tensor) -> Outputs:
            return loss(classifier.code, classifier.logits(images), *arguments)

        with quick_elu(classifier.network), bypassed(leaking):
            return Reading(*(backend.with_gradient(at, points) if gradient else at(points)))

    return read


@cache
def _compiler(loss: Loss) -> Callable[[Classifier], Callable[..., list[np.ndarray]]]:
    return lambda classifier: backend.compile_batched(reader(classifier, loss, gradient=True), classifier.network)


def read_once(
    classifier: Classifier, loss: Loss, points: np.ndarray, true: np.ndarray, aims: np.ndarray, counting: int
) -> Reading:
    return Reading(*classifier.kept(_compiler(loss))(points, true, aims, np.int32(counting)))


def one_hot(classes: np.ndarray, code: Code) -> np.ndarray:
    return (np.arange(code.classes) == classes[:, None]).astype(np.float32)


def _deficit(code: Code, logits: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """How far the true class trails its best rival in the real decoder, and whether clearly."""
    scores = code.scores(logits)
    own = ops.sum(scores * true, axis=1)
    deficit = ops.max(ops.where(true > 0, -np.inf, scores), axis=1) - own
    deficit = ops.where(ops.isnan(deficit), np.inf, deficit)
    return deficit, ops.logical_not(deficit <= 1e-4 * ops.abs(own))


def _leads(code: Code, counted: Tensor, signs: Tensor) -> Tensor:
    """Of the codewords `signs` over every class: the sum over the bits in which the two differ."""
    return (ops.sum(counted, axis=1, keepdims=True) - ops.matmul(counted * signs, code.signs.T.copy())) / 2


def _signs(code: Code, rows: Tensor) -> Tensor:
    return ops.matmul(rows, code.signs.copy())


def margin(code: Code, logits: Tensor, true: Tensor, aims: Tensor, counting: Tensor) -> Outputs:
    """Minus the true class's lead over the nearest aim."""
    signs = _signs(code, true)
    leads = _leads(code, code.decoding.counted(signs * logits, counting), signs)
    return ops.logsumexp(ops.where(aims > 0, -leads, -1e30), axis=1), *_deficit(code, logits, true)


def decoded_margin(code: Code, logits: Tensor, true: Tensor, aims: Tensor, _: Tensor) -> Outputs:
    """The same in the real decoder. It is flat far from a mistake, but near one it is the only exact guide."""
    scores = code.scores(logits)
    leads = ops.sum(scores * true, axis=1, keepdims=True) - scores
    return ops.logsumexp(ops.where(aims > 0, -leads, -1e30), axis=1), *_deficit(code, logits, true)


def toward(code: Code, logits: Tensor, _true: Tensor, aims: Tensor, counting: Tensor) -> Outputs:
    """The one aim's lead over the nearest other class. Here only its victory counts as fooling the model."""
    signs = _signs(code, aims)
    leads = _leads(code, -code.decoding.counted(-signs * logits, counting), signs)
    lead = -_deficit(code, logits, aims)[0]
    clear = lead > 1e-4 * ops.abs(ops.sum(code.scores(logits) * aims, axis=1))
    return -ops.logsumexp(ops.where(aims > 0, -1e30, -leads), axis=1), ops.where(lead == 0, -1e-30, lead), clear


@dataclass(frozen=True)
class Confidence:
    """Nearness to the aim's whole codeword. The merit is the probability that this decoder gives to the mistake."""

    decoder: Choice

    def __call__(self, code: Code, logits: Tensor, true: Tensor, aims: Tensor, _: Tensor) -> Outputs:
        top = ops.max(decoded(logits, code, self.decoder), axis=1)
        merit = ops.where(_deficit(code, logits, true)[0] >= 0, top, -1.0)
        return code.decoding.nearness(_signs(code, aims), logits), merit, merit >= 1


def nearness(code: Code, logits: Tensor, _true: Tensor, aims: Tensor, _: Tensor) -> Outputs:
    """The same, with no merit, so that a search never ends early."""
    value = code.decoding.nearness(_signs(code, aims), logits)
    return value, -ops.ones_like(value), ops.zeros_like(value, "bool")


def papers_loss(code: Code, logits: Tensor, true: Tensor, _aims: Tensor, _counting: Tensor) -> Outputs:
    loss = -ops.sum(true * ops.log_softmax(code.decoding.log_probabilities(logits, code)), axis=1)
    return loss, *_deficit(code, logits, true)


def nearest_rivals(batch: Batch, count: int) -> np.ndarray:
    """For each image, the `count` wrong classes whose codewords its unsaturated logits are nearest."""
    code = batch.classifier.code
    scores = batch.classifier.forward(batch.images).logits @ code.signs.T
    scores[np.arange(len(scores)), batch.labels] = -np.inf
    return np.argsort(-scores, axis=1, kind="stable")[:, : min(count, code.classes - 1)]
