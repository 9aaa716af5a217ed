"""The rules that turn a network's logits into class scores: tanh, sigmoid, softmax and identity."""

from typing import ClassVar, Protocol

import numpy as np

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.bit_losses import bit_cross_entropy, softmax_cross_entropy
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.seams import Seam

# The paper adds this to every score, so that the probabilities stay defined when no score is positive.
PROBABILITY_FLOOR = 1e-6

# The ways in which an attack can weigh a bit, as the `counting` argument of `Decoding.counted`. Let s be the bit's
# logit, signed so that it is positive while the bit is right. Unlike tanh, none of the ways is flat where s is large.
LINEAR = 0  # The bit counts as s.
UNTIL_FLIPPED = 1  # It counts as softplus(s + 1), so the attack stops pushing a bit that is clearly wrong.
WEAKEST_FIRST = 2  # It counts as about softsign(s), so the attack pushes hardest on bits that are about to flip.


class HasCodewords(Protocol):
    """The part of a `Code` that a decoding reads: its matrix of shape (classes, bits)."""

    matrix: np.ndarray


class Decoding(Seam):
    """The rule by which a code turns logits into class scores. `Code(activation=...)` and `--activation` choose one.

    Subclass `Decoding` to try a new activation. Don't confuse it with `Decoder`, the Keras layer that applies a code's
    decoding at the end of a model, or with `Criterion`, which is a training loss.

    A subclass needs only a `name` and `activate`. The other methods have defaults that follow from `activate`, except
    for `margins`, which certification needs. Any fields of the subclass are saved with the model.

    In all methods, `logits` has the shape (batch, bits), and `signs` holds one codeword for each example as -1/+1, in
    the same shape. Scores and probabilities have the shape (batch, classes).

    Attributes:
        signed: True if the activation's outputs are compared with codewords of -1/+1. False if they lie in [0, 1], and
            then the code must be one-hot.
        joint: True if the activation compares the logits with each other, as softmax does. Such logits must all come
            from one network, so they can't be divided among the members of an ensemble.
        loss: The name of the `Criterion` that training uses by default.
        counts_exactly: True if the sum of the logits in which two codewords differ tells which of the two wins. Attacks
            then have no need to try other ways to weigh the bits.
        curve: For proofs by linear bounds, the name of a Keras activation that ranks the classes as `scores` does when
            it is put in the place of `activate`.

    >>> class Softsign(Decoding):
    ...     name = "softsign"
    ...     def activate(self, logits):
    ...         return logits / (1 + abs(logits))
    >>> from ecoc_keras import Code
    >>> np.asarray(Code([[1, 1], [1, -1]], "softsign").scores([[3.0, -1.0]])).tolist()
    [[0.25, 1.25]]
    """

    kind = "activation"
    home = __name__
    signed: ClassVar[bool] = True
    joint: ClassVar[bool] = False
    loss: ClassVar[str] = "hinge"
    counts_exactly: ClassVar[bool] = False
    curve: ClassVar[str | None] = None

    # These methods make predictions.

    def activate(self, logits: Tensor) -> Tensor:
        """Return the network's estimate of each bit, in the shape of the logits."""
        raise NotImplementedError

    def scores(self, logits: Tensor, code: HasCodewords) -> Tensor:
        """Return `activate(logits) @ code.matrix.T`. The class with the largest score is the prediction."""
        return ops.matmul(self.activate(logits), code.matrix.T.copy())

    def probabilities(self, logits: Tensor, code: HasCodewords) -> Tensor:
        """Return the paper's probabilities: `max(scores, 0) + 1e-6`, scaled to sum to one."""
        scores = ops.relu(self.scores(logits, code)) + PROBABILITY_FLOOR
        return scores / ops.sum(scores, axis=-1, keepdims=True)

    def evidence(self, logits: Tensor, code: HasCodewords) -> Tensor:
        """Return the values whose softmax gives calibrated probabilities. They must rank classes as `scores` does."""
        return self.scores(logits, code)

    def bits_on(self, logits: Tensor) -> Tensor:
        """Return whether the network takes each bit to be 1, as booleans in the shape of the logits."""
        return logits > 0

    # These methods give attacks something to follow.

    def log_probabilities(self, logits: Tensor, code: HasCodewords) -> Tensor:
        """Return the logarithm of the paper's probabilities, which the paper's attacks treat as class logits."""
        return ops.log(self.probabilities(logits, code))

    def cross_entropy(self, signs: Tensor, logits: Tensor) -> Tensor:
        """Return each example's cross-entropy. Unlike the hinge, it has a gradient on bits that are already right."""
        return bit_cross_entropy(signs, logits)

    def nearness(self, signs: Tensor, logits: Tensor) -> Tensor:
        """Return a value for each example that an attack maximises to make the codeword in `signs` most probable."""
        return -self.cross_entropy(signs, logits)

    def counted(self, signed_logits: Tensor, counting: Tensor) -> Tensor:
        """Return each bit's term in an attack's loss, which sums the terms of the bits where two codewords differ.

        With `LINEAR`, the term is the signed logit itself. With `UNTIL_FLIPPED`, the attack stops pushing a bit that is
        clearly wrong. With `WEAKEST_FIRST`, it pushes hardest on the bits that are about to flip.

        Args:
            signed_logits: `signs * logits`, which is positive where a bit is right.
            counting: `LINEAR`, `UNTIL_FLIPPED` or `WEAKEST_FIRST`. It is a tensor, so that one compiled attack can use
                all three.
        """
        until_flipped = ops.softplus(signed_logits + 1)
        weakest_first = ops.softsign(signed_logits) + 1e-3 * signed_logits
        return ops.take(ops.stack([signed_logits, until_flipped, weakest_first]), counting, axis=0)

    # These methods serve proofs.

    def margins(self, lower: Tensor, upper: Tensor, rows: Tensor, code: HasCodewords) -> Tensor:
        """Return a lower bound on the true class's lead over each class, for all logits from `lower` to `upper`.

        Define this method to have your models certified. If `activate` works on each logit alone and never decreases,
        write `margins = Decoding.worst_end_margins` in the subclass.

        Args:
            lower: The least value of each logit, of shape (batch, bits).
            upper: The greatest value of each logit, of the same shape.
            rows: The true class of each example, as one-hot rows of shape (batch, classes).
            code: The code that is being decoded.

        Returns:
            A tensor of shape (batch, classes). An example is proved if it is positive for every wrong class.
        """
        raise self._no_bound()

    def worst_end_margins(self, lower: Tensor, upper: Tensor, rows: Tensor, code: HasCodewords) -> Tensor:
        """Return the exact `margins` of an activation that works on each logit alone and never decreases.

        The worst case is the same against every wrong class: each logit is at its lower end where the true codeword
        has a 1, and at its upper end elsewhere.
        """
        codewords = ops.matmul(rows, code.matrix.copy())
        worst = self.activate(ops.where(codewords > 0, lower, upper))
        return ops.sum(worst * codewords, axis=1, keepdims=True) - ops.matmul(worst, code.matrix.T.copy())

    def curve_name(self) -> str | None:
        """Return `curve` only if this very class sets it, because a subclass may have changed its parent's scores."""
        return vars(type(self)).get("curve")

    def require_own_bound(self) -> None:
        """Refuse a subclass that changes the scores but inherits `margins`, which then bounds the wrong function."""
        for cls in type(self).__mro__:
            if "margins" in vars(cls):
                return
            if "activate" in vars(cls) or "scores" in vars(cls):
                raise self._no_bound()

    def _no_bound(self) -> UnsuitedModelError:
        return UnsuitedModelError(f"The {self.name} activation has no bound. Define its `margins` to certify with it.")


class Tanh(Decoding):
    """The paper's decoding for Hadamard codes. However large a logit is, its bit adds at most 1 to a score."""

    name = "tanh"
    description = "the paper's activation for Hadamard codes"
    curve = "tanh"
    margins = Decoding.worst_end_margins

    def activate(self, logits: Tensor) -> Tensor:
        return ops.tanh(logits)


class _RankedByLogits(Decoding):
    """A decoding that ranks the classes as the raw logits do, so that an attack can count the logits as they are."""

    counts_exactly = True

    def counted(self, signed_logits: Tensor, counting: Tensor) -> Tensor:
        return signed_logits


class Sigmoid(_RankedByLogits):
    """The decoding of the paper's Logistic models: each class has one bit, which is judged by itself."""

    name = "sigmoid"
    description = "the activation of the paper's Logistic models, for the identity code"
    curve = "sigmoid"
    signed = False
    loss = "cross-entropy"
    margins = Decoding.worst_end_margins

    def activate(self, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits)

    def evidence(self, logits: Tensor, code: HasCodewords) -> Tensor:
        # These are the logits again. They are recovered from the scores, so that scores which tie in float32 still tie.
        scores = self.scores(logits, code)
        return ops.log(scores + 1e-30) - ops.log(1 - scores + 1e-7)


class Softmax(_RankedByLogits):
    """The decoding of an ordinary classifier, whose scores are already its probabilities."""

    name = "softmax"
    description = "the ordinary softmax, for the identity code"
    curve = "linear"
    signed = False
    joint = True
    loss = "cross-entropy"

    def activate(self, logits: Tensor) -> Tensor:
        return ops.softmax(logits)

    def probabilities(self, logits: Tensor, code: HasCodewords) -> Tensor:
        return self.scores(logits, code)

    def log_probabilities(self, logits: Tensor, code: HasCodewords) -> Tensor:
        return ops.matmul(ops.log_softmax(logits), code.matrix.T.copy())

    evidence = log_probabilities

    def bits_on(self, logits: Tensor) -> Tensor:
        return ops.softmax(logits) > 0.5

    def cross_entropy(self, signs: Tensor, logits: Tensor) -> Tensor:
        return softmax_cross_entropy(signs, logits)

    def nearness(self, signs: Tensor, logits: Tensor) -> Tensor:
        """Return the log-odds of the class in `signs`, which keeps its gradient when the probability rounds to 1."""
        wanted = (signs + 1) / 2
        return ops.sum(logits * wanted, axis=1) - ops.logsumexp(logits - 1e30 * wanted, axis=1)

    def margins(self, lower: Tensor, upper: Tensor, rows: Tensor, code: HasCodewords) -> Tensor:
        """Return a lower bound on the true class's lead in logits, which has the sign of its lead in probability."""
        bit_of_class = code.matrix.argmax(axis=1)
        lower, upper = ops.take(lower, bit_of_class, axis=1), ops.take(upper, bit_of_class, axis=1)
        return ops.sum(ops.where(rows > 0, lower, 0), axis=1, keepdims=True) - upper


class Identity(_RankedByLogits):
    """No activation at all: the logits themselves are correlated with the codewords."""

    name = "identity"
    description = "no activation: the logits are decoded as they are, which the paper also allows"
    curve = "linear"
    margins = Decoding.worst_end_margins

    def activate(self, logits: Tensor) -> Tensor:
        return logits
