"""The formulas of the paper's three losses, which `losses`, `criteria` and the attacks all build on.

Each function compares a network's logits with the codewords that it should output:

- `signs` holds the codeword of each example's true class as -1/+1, and has the shape (batch, bits).
- `logits` has the same shape.
- The result is the loss of each example, and has the shape (batch,).
"""

from ecoc_keras.backend import Tensor, ops


def bit_hinge(signs: Tensor, logits: Tensor) -> Tensor:
    """Return the mean over the bits of `max(0, 1 - sign * logit)`, the paper's loss for tanh codes.

    A bit costs nothing once its logit has the right sign and a size of at least 1.

    >>> float(bit_hinge(ops.array([[1.0, -1.0]]), ops.array([[2.0, 0.5]]))[0])  # (0 + 1.5) / 2
    0.75
    """
    return ops.mean(ops.relu(1 - signs * logits), axis=-1)


def bit_cross_entropy(signs: Tensor, logits: Tensor) -> Tensor:
    """Return the mean over the bits of `log(1 + exp(-sign * logit))`, the paper's loss for sigmoid codes.

    This is binary cross-entropy, computed from logits so that a confident mistake keeps its gradient.

    >>> round(float(bit_cross_entropy(ops.array([[1.0, -1.0]]), ops.zeros((1, 2)))[0]), 3)  # log(2)
    0.693
    """
    return ops.mean(ops.softplus(-signs * logits), axis=-1)


def softmax_cross_entropy(signs: Tensor, logits: Tensor) -> Tensor:
    """Return `-log(softmax(logits))` at the one bit whose sign is +1, the usual loss of a softmax classifier.

    >>> round(float(softmax_cross_entropy(ops.array([[1.0, -1.0, -1.0]]), ops.zeros((1, 3)))[0]), 3)  # log(3)
    1.099
    """
    return -ops.sum((signs + 1) / 2 * ops.log_softmax(logits), axis=-1)
