"""The losses that a recipe can name."""

import math
from typing import ClassVar, Self

import numpy as np

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import bit_hinge
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Count

# The decoded margin is a sum over bits. This scales it so that a perfect Hadamard codeword leads by 10.
_MARGIN_SCALE = 20.0
_BIT_WEIGHT = 0.1
_SMOOTHED_SCALE = 10.0
_SMOOTHING = 0.2
# A class that is rarer than this, next to the largest, is treated as this rare.
RAREST = 50


class Criterion(Seam):
    """A training loss, from a member's `signs` and `logits`, both (batch, bits), to a number for each example.

    >>> class SquaredError(Criterion):
    ...     name = "squared-error"
    ...     def __call__(self, signs, logits, code):
    ...         return ops.mean((logits - signs) ** 2, axis=-1)
    """

    kind = "loss"
    home = __name__
    needs_whole_code: ClassVar[bool] = False  # and so a single network, since a member has only its own bits
    reaches_zero: ClassVar[bool] = False  # and is flat there, so that such examples can be skipped

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        raise NotImplementedError

    def for_classes(self, counts: np.ndarray) -> Self | None:
        """One that makes up for classes with these numbers of images. With None, rare ones are shown more often."""
        return None


class Hinge(Criterion):
    name = "hinge"
    description = "the paper's for tanh: max(0, 1 - sign * logit) on each bit"
    reaches_zero = True

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        return bit_hinge(signs, logits)


class CrossEntropy(Criterion):
    name = "cross-entropy"
    description = "on each bit, or of the softmax"

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        return code.decoding.cross_entropy(signs, logits)


class Decoded(Criterion):
    """Asks that the right codeword win, not that every bit be right: the code can correct the rest."""

    name = "decoded"
    description = "cross-entropy of the decoded correlations, plus a tenth on each bit"
    needs_whole_code = True

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        if not code.decoding.signed:
            return code.decoding.cross_entropy(signs, logits)
        scores = code.scores(logits) * (_MARGIN_SCALE / code.bits)
        decoded = ops.sparse_categorical_crossentropy(_classes(signs, code), scores, from_logits=True)
        return decoded + _BIT_WEIGHT * code.decoding.cross_entropy(signs, 2 * logits)


class Smoothed(Criterion):
    """It never asks for certainty, so the network goes on learning from images that it already gets right."""

    name = "smoothed"
    description = "cross-entropy of the decoded correlations, with a fifth of each label spread over all classes"
    needs_whole_code = True

    counts: tuple[Count, ...] | None = None

    def for_classes(self, counts: np.ndarray) -> Self:
        """Rare classes must win by more (Menon et al., 2021). Repeating their images only gets those memorised."""
        return self.but(counts=tuple(np.maximum(counts, counts.max() // RAREST).tolist()))

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        # Among more classes, the right one needs a larger lead.
        scale = _SMOOTHED_SCALE * max(1.0, math.log10(code.classes)) / code.bits if code.decoding.signed else 1.0
        scores = code.decoding.evidence(logits, code) * scale
        counts = np.array(self.counts or [1] * code.classes, np.float32)
        wanted = (1 - _SMOOTHING) * ops.one_hot(
            _classes(signs, code), code.classes
        ) + _SMOOTHING * counts / counts.sum()
        return ops.categorical_crossentropy(wanted, scores + np.log(counts), from_logits=True)


def _classes(signs: Tensor, code: Code) -> Tensor:
    return ops.argmax(ops.matmul(signs, code.signs.T.copy()), axis=1)
