"""The ways to read a network's logits as classes."""

from typing import TYPE_CHECKING, ClassVar

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.seams import Seam

if TYPE_CHECKING:
    from ecoc_keras.coding.codes import Code


# The paper's three losses, for each example. `signs` are its codeword as -1/+1, in the shape of the logits.


def bit_hinge(signs: Tensor, logits: Tensor) -> Tensor:
    """mean over bits of max(0, 1 - sign * logit).

    >>> float(bit_hinge(ops.array([[1.0, -1.0]]), ops.array([[2.0, 0.5]]))[0])
    0.75
    """
    return ops.mean(ops.relu(1 - signs * logits), axis=-1)


def bit_cross_entropy(signs: Tensor, logits: Tensor) -> Tensor:
    """mean over bits of log(1 + exp(-sign * logit))."""
    return ops.mean(ops.softplus(-signs * logits), axis=-1)


def softmax_cross_entropy(signs: Tensor, logits: Tensor) -> Tensor:
    """-log softmax(logits) at the one positive sign."""
    return -ops.sum((signs + 1) / 2 * ops.log_softmax(logits), axis=-1)


PROBABILITY_FLOOR = 1e-6
# Ways for an attack to count a bit whose logit is s, signed so that right is positive. None is flat where s > 0.
LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST = range(3)


class Decoding(Seam):
    """How a code's logits become scores and probabilities, and how training, attacks and proofs should treat them.

    A subclass needs only a `name` and `activate`. Its fields are saved with the model. Logits have the shape
    (batch, bits), and scores, probabilities and one-hot `rows` have the shape (batch, classes).

    >>> class Softsign(Decoding):
    ...     name = "softsign"
    ...     def activate(self, logits):
    ...         return logits / (1 + abs(logits))
    >>> from ecoc_keras import Code
    >>> Code([[1, 1], [1, -1]], "softsign").scores([[3.0, -1.0]]).shape[1]
    2
    """

    kind = "activation"
    home = __name__
    signed: ClassVar[bool] = True  # whether codewords are -1/+1; otherwise they must be one-hot
    joint: ClassVar[bool] = False  # whether it compares the logits, which must then come from one network
    loss: ClassVar[str] = "hinge"
    counts_exactly: ClassVar[bool] = False  # whether the sign of the summed `counted` logits is the decision
    # For linear bounds: the Keras activation whose correlations with the codewords rank the classes as the scores do.
    curve: ClassVar[str | None] = None

    def activate(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def scores(self, logits: Tensor, code: Code) -> Tensor:
        """activation(logits) . codeword, for each class. The largest is the prediction."""
        return ops.matmul(self.activate(logits), code.matrix.T.copy())

    def probabilities(self, logits: Tensor, code: Code) -> Tensor:
        """The paper's decoder: (max(score, 0) + 1e-6) / their sum."""
        scores = ops.relu(self.scores(logits, code)) + PROBABILITY_FLOOR
        return scores / ops.sum(scores, axis=-1, keepdims=True)

    def evidence(self, logits: Tensor, code: Code) -> Tensor:
        """What a calibrated decoder takes the softmax of. It must rank the classes as `scores` does."""
        return self.scores(logits, code)

    def log_probabilities(self, logits: Tensor, code: Code) -> Tensor:
        """What the paper's attacks take for logits."""
        return ops.log(self.probabilities(logits, code))

    def cross_entropy(self, signs: Tensor, logits: Tensor) -> Tensor:
        """Unlike the hinge, this has a gradient for an attack to follow on bits that are already right."""
        return bit_cross_entropy(signs, logits)

    def nearness(self, signs: Tensor, logits: Tensor) -> Tensor:
        """What an attack climbs to make the codewords `signs` as probable as it can."""
        return -self.cross_entropy(signs, logits)

    def counted(self, signed: Tensor, counting: Tensor) -> Tensor:
        """What an attack sums over the bits in which two codewords differ. It must not saturate."""
        ways = ops.stack([signed, ops.softplus(signed + 1), ops.softsign(signed) + 1e-3 * signed])
        return ops.take(ways, counting, axis=0)

    def bits_on(self, logits: Tensor) -> Tensor:
        return logits > 0

    def margins(self, lower: Tensor, upper: Tensor, rows: Tensor, code: Code) -> Tensor:
        """For each class, the least lead over it that the class in `rows` has, for any logits between the two.

        Define this to have models certified. If `activate` never decreases, return `self.worst_end_margins(...)`.
        """
        raise UnsuitedModelError(f"The {self.name} activation has no bound. Define its `margins` to certify with it.")

    def worst_end_margins(self, lower: Tensor, upper: Tensor, rows: Tensor, code: Code) -> Tensor:
        """Exact for the given ranges: against every rival, the worst end of a bit's range is the same one."""
        own = ops.matmul(rows, code.matrix.copy())
        worst = self.activate(ops.where(own > 0, lower, upper))
        return ops.sum(worst * own, axis=1, keepdims=True) - ops.matmul(worst, code.matrix.T.copy())

    def curve_name(self) -> str | None:
        """A subclass's scores may be other ones, so it doesn't inherit its parent's `curve`."""
        return vars(type(self)).get("curve")

    def require_own_bound(self) -> None:
        """A bound that was written for a parent class says nothing about scores that a subclass has changed."""
        for cls in type(self).__mro__:
            if "margins" in vars(cls):
                return
            if {"activate", "scores"} & set(vars(cls)):
                Decoding.margins(self, None, None, None, None)  # type: ignore[arg-type]


class Tanh(Decoding):
    name = "tanh"
    description = "the paper's, for Hadamard codes"
    curve = "tanh"
    margins = Decoding.worst_end_margins

    def activate(self, logits: Tensor) -> Tensor:
        return ops.tanh(logits)


class _Linear(Decoding):
    """The summed logits decide, so an attack that counts them as they are is exact."""

    counts_exactly = True

    def counted(self, signed: Tensor, counting: Tensor) -> Tensor:
        return signed


class Sigmoid(_Linear):
    name = "sigmoid"
    description = "the paper's Logistic, for the identity code"
    curve = "sigmoid"
    signed = False
    loss = "cross-entropy"
    margins = Decoding.worst_end_margins

    def activate(self, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits)

    def evidence(self, logits: Tensor, code: Code) -> Tensor:
        """The logits again, but by way of the scores, so that sigmoids which round to the same value still tie."""
        scores = self.scores(logits, code)
        return ops.log(scores + 1e-30) - ops.log(1 - scores + 1e-7)


class Softmax(_Linear):
    name = "softmax"
    description = "the ordinary softmax, for the identity code"
    curve = "linear"
    signed = False
    joint = True
    loss = "cross-entropy"

    def activate(self, logits: Tensor) -> Tensor:
        return ops.softmax(logits)

    def probabilities(self, logits: Tensor, code: Code) -> Tensor:
        return self.scores(logits, code)

    def log_probabilities(self, logits: Tensor, code: Code) -> Tensor:
        return ops.matmul(ops.log_softmax(logits), code.matrix.T.copy())

    evidence = log_probabilities

    def cross_entropy(self, signs: Tensor, logits: Tensor) -> Tensor:
        return softmax_cross_entropy(signs, logits)

    def nearness(self, signs: Tensor, logits: Tensor) -> Tensor:
        aimed = (signs + 1) / 2
        return ops.sum(logits * aimed, axis=1) - ops.logsumexp(logits - 1e30 * aimed, axis=1)

    def bits_on(self, logits: Tensor) -> Tensor:
        return ops.softmax(logits) > 0.5

    def margins(self, lower: Tensor, upper: Tensor, rows: Tensor, code: Code) -> Tensor:
        """The lead in logits, which has the sign of the lead in probability."""
        lower, upper = (ops.take(end, code.matrix.argmax(axis=1), axis=1) for end in (lower, upper))
        return ops.sum(ops.where(rows > 0, lower, 0), axis=1, keepdims=True) - upper


class Identity(_Linear):
    name = "identity"
    description = "the logits as they are, which the paper also allows"
    curve = "linear"
    margins = Decoding.worst_end_margins

    def activate(self, logits: Tensor) -> Tensor:
        return logits
