"""One example's proof, with no more effort than it needs."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.proofs.interval.ranges import FUNCTION_ERROR
from ecoc_keras.proofs.linear.branching import Tree
from ecoc_keras.proofs.linear.dual import Duals, lower_bounds
from ecoc_keras.proofs.linear.network import Network
from ecoc_keras.proofs.linear.problem import Problem, Rows
from ecoc_keras.proofs.linear.reduction import Reduction, tightened

# Tightening costs the square of the number of doubtful neurons, and with more of them it doesn't lead to a proof.
_MOST_TIGHTENED = 2000
_TIGHTENING_SHARE = 1 / 8
_TIE = 8 * FUNCTION_ERROR  # a softmax may round logits that are this close to the same probability


def leads(scores: Rows, label: int) -> Rows:
    """Of this class over each of the others."""
    own, rivals = scores.take(np.array([label])), scores.take(np.arange(len(scores)) != label)
    # The rows' errors allow for rounding these differences too.
    differences = (own.on_pixels - rivals.on_pixels, own.on_neurons - rivals.on_neurons, own.bias - rivals.bias)
    return Rows(*differences, own.error + rivals.error + _TIE)


def _efforts(problem: Problem, steps: int) -> Iterator[tuple[Problem, int]]:
    yield problem, 0
    if steps:
        yield problem, steps
    if steps and len(problem.rows) <= _MOST_TIGHTENED:
        yield tightened(problem, max(1, round(_TIGHTENING_SHARE * steps))), steps


def _branches(problem: Problem, goals: Rows, bounds: np.ndarray, duals: Duals, budget: int) -> bool:
    """The hardest rival comes first, since one failure ends the proof."""
    for rival in np.argsort(bounds, kind="stable")[: np.count_nonzero(bounds <= 0), None]:
        tree = Tree(problem, goals.take(rival), duals.take(rival))
        if not tree.close(budget):
            return False
        budget -= tree.spent
    return True


def prove(
    network: Network,
    box: tuple[np.ndarray, np.ndarray],
    logits: np.ndarray,
    label: int,
    *,
    steps: int,
    budget: int,
    neurons: int | None,
) -> str:
    """The method that proved it, or "". `logits` are the real ones of an image in the box."""
    with suppress(OverflowError), np.errstate(all="ignore"):
        reduction = Reduction(network, *box, neurons)
        lower, upper = reduction.ranges(network.logits)
        if ((logits < lower) | (logits > upper)).any():
            raise UnsuitedModelError(
                "The model's logits lie outside their linear bounds, so it computes something that its layers don't "
                "show, and can't be certified. Use the adaptive attack instead."
            )
        goals, bounds = leads(reduction.rows(network.scores), label), None
        for problem, effort in _efforts(reduction.problem, steps):
            goals = goals if bounds is None else goals.take(bounds <= 0)
            bounds, duals = lower_bounds(problem, goals, effort, enough=0)
            if (bounds > 0).all():
                return "linear"
        if budget and bounds is not None and _branches(problem, goals, bounds, duals, budget):
            return "branch"
    return ""
