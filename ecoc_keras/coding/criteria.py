"""The losses that `ecoc_keras.train` can use, which a recipe or `--loss` chooses by name."""

import math
from typing import ClassVar, Self

import numpy as np

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.bit_losses import bit_hinge
from ecoc_keras.coding.codes import Code
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Count

# When classes are balanced, none is treated as more than this many times rarer than the largest.
MAX_IMBALANCE = 50

# The "decoded" loss scales the scores to at most this size, so that a perfect Hadamard codeword leads by about as much.
_DECODED_SCALE = 20.0
_BIT_LOSS_WEIGHT = 0.1
# The "smoothed" loss does the same with this size, and spreads this share of each label over all classes.
_SMOOTHED_SCALE = 10.0
_LABEL_SMOOTHING = 0.2


class Criterion(Seam):
    """A loss for `ecoc_keras.train`. Subclass it to try your own, and choose that with `loss=` or `--loss`.

    A criterion only guides training. How a trained model's logits become classes is decided by the code's `Decoding`.
    If you call Keras's `compile` and `fit` yourself, use `code_loss` instead, which takes labels in place of codewords.

    A subclass needs a `name` and `__call__`. Its fields are its settings, and are stored with the run.

    Attributes:
        needs_whole_code: True if the loss decodes the logits. It then can't train an ensemble whose members each output
            only some of the bits.
        reaches_zero: True if the loss is exactly zero, with no gradient, on examples that are learnt well. Training can
            then save time by skipping those examples.

    >>> class SquaredError(Criterion):
    ...     name = "squared-error"
    ...     def __call__(self, signs, logits, code):
    ...         return ops.mean((logits - signs) ** 2, axis=-1)
    """

    kind = "loss"
    home = __name__
    needs_whole_code: ClassVar[bool] = False
    reaches_zero: ClassVar[bool] = False

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        """Return the loss of each example, with the shape (batch,).

        Args:
            signs: The bits that the member should output, as -1/+1, of shape (batch, the member's bits).
            logits: The member's outputs, of the same shape.
            code: The code of the whole model.
        """
        raise NotImplementedError

    def for_classes(self, counts: np.ndarray) -> Self | None:
        """Return a copy of the loss that makes up for classes of uneven size, given the number of images in each.

        A loss that can't do so returns None. Training then shows the images of rare classes more often instead.
        """
        return None


class Hinge(Criterion):
    name = "hinge"
    description = "the paper's loss for tanh codes: max(0, 1 - sign * logit) on each bit"
    reaches_zero = True

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        return bit_hinge(signs, logits)


class CrossEntropy(Criterion):
    """The cross-entropy that suits the code's activation."""

    name = "cross-entropy"
    description = "binary cross-entropy on each bit, or the usual cross-entropy for a softmax"

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        return code.decoding.cross_entropy(signs, logits)


class DecodedCrossEntropy(Criterion):
    """A loss that asks for the right class to win. Not every bit has to be right, because the code corrects a few.

        loss = cross_entropy(softmax(20 * scores / bits), true class) + 0.1 * bit_cross_entropy(signs, 2 * logits)

    A one-hot code gets its plain cross-entropy.
    """

    name = "decoded"
    description = "cross-entropy of the class scores, plus a tenth of the cross-entropy of the bits"
    needs_whole_code = True

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        """Return each example's cross-entropy of the class scores, plus a little of that of the bits."""
        if not code.decoding.signed:  # A one-hot code has no bits to spare, so every bit must be right.
            return code.decoding.cross_entropy(signs, logits)
        return self.given_scores(code.scores(logits), signs, logits, code)

    def given_scores(self, scores: Tensor, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        """Return the loss with these class scores in place of the logits' own, such as a bound on the scores."""
        scaled = scores * (_DECODED_SCALE / code.bits)
        class_loss = ops.sparse_categorical_crossentropy(_classes_of(signs, code), scaled, from_logits=True)
        # The logits are doubled because tanh(z) = 2 * sigmoid(2 * z) - 1.
        return class_loss + _BIT_LOSS_WEIGHT * code.decoding.cross_entropy(signs, 2 * logits)


class SmoothedCrossEntropy(Criterion):
    """The cross-entropy of the class scores with label smoothing.

        target = 0.8 * one_hot(true class) + 0.2 * counts / sum(counts)
        loss = cross_entropy(softmax(scale * evidence + log(counts)), target)

    The target never asks for certainty, so the network goes on learning from images that it already gets right.

    Attributes:
        counts: The number of training images in each class. By default all classes count as equally common.
    """

    name = "smoothed"
    description = "cross-entropy of the class scores, with a fifth of each label spread over all classes"
    needs_whole_code = True

    counts: tuple[Count, ...] | None = None

    def for_classes(self, counts: np.ndarray) -> Self:
        # Adding log(counts) makes a rare class win by more (Menon et al., 2021). Showing its few images more often
        # would only get them memorised.
        return self.but(counts=tuple(np.maximum(counts, counts.max() // MAX_IMBALANCE).tolist()))

    def __call__(self, signs: Tensor, logits: Tensor, code: Code) -> Tensor:
        """Return each example's cross-entropy between its smoothed label and its class scores plus `log(counts)`."""
        # Among more classes, the right one needs a larger lead.
        scale = _SMOOTHED_SCALE * max(1.0, math.log10(code.classes)) / code.bits if code.decoding.signed else 1.0
        scores = code.decoding.evidence(logits, code) * scale
        counts = np.array(self.counts or [1] * code.classes, np.float32)
        one_hot = ops.one_hot(_classes_of(signs, code), code.classes)
        target = (1 - _LABEL_SMOOTHING) * one_hot + _LABEL_SMOOTHING * counts / counts.sum()
        return ops.categorical_crossentropy(target, scores + np.log(counts), from_logits=True)


def _classes_of(signs: Tensor, code: Code) -> Tensor:
    """Return the class that each of these codewords belongs to."""
    return ops.argmax(ops.matmul(signs, code.signs.T.copy()), axis=1)
