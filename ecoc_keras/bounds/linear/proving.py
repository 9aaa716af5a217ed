"""The proof of one example, by ever costlier bounds on the true class's lead over each other class.

The attempts are plain CROWN, optimised slopes, optimised slopes over tightened ranges, and finally branch and bound.
Each is made only on the leads that those before it didn't prove.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ecoc_keras.bounds.interval_arithmetic import FUNCTION_ERROR
from ecoc_keras.bounds.linear.branching import BranchTree
from ecoc_keras.bounds.linear.dual import Ascent, DualVariables, lower_bounds
from ecoc_keras.bounds.linear.network import AffineNetwork
from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem
from ecoc_keras.bounds.linear.reduction import Reduction, tightened
from ecoc_keras.errors import UnsuitedModelError

# Tightening costs the square of the number of unstable neurons, and with more of them it doesn't lead to a proof.
_MOST_TIGHTENED = 2000
# Tightening a neuron's range gets this share of the steps that an objective gets.
_TIGHTENING_SHARE = 0.1
# A softmax may round logits that are this close to the same probability.
_TIE = 8 * FUNCTION_ERROR


def _leads(scores: LinearForms, label: int) -> LinearForms:
    """Return the score of the class `label` minus that of each other class."""
    own, rivals = scores.take(np.array([label])), scores.take(np.arange(len(scores)) != label)
    # The rows' errors allow for rounding these differences too.
    differences = (own.on_pixels - rivals.on_pixels, own.on_neurons - rivals.on_neurons, own.bias - rivals.bias)
    return LinearForms(*differences, own.error + rivals.error + _TIE)


def _attempts(problem: ReducedProblem, steps: int) -> Iterator[tuple[ReducedProblem, Ascent]]:
    """Yield the attempts at a linear bound, cheapest first, each as a problem and the ascent to run on it."""
    ascent = Ascent(steps, decay=1 - 3 / (steps + 3))  # The rates fall by the same factor over any number of steps.
    yield problem, Ascent(0)
    if steps:
        yield problem, ascent
    if steps and len(problem.rows) <= _MOST_TIGHTENED:
        yield tightened(problem, max(1, round(_TIGHTENING_SHARE * steps))), ascent


def _proved_by_branching(
    problem: ReducedProblem, objectives: LinearForms, bounds: np.ndarray, duals: DualVariables, budget: int
) -> bool:
    """Say whether branch and bound proves every objective positive, within `budget` subproblems for all of them.

    Only those whose `bounds` aren't positive yet need it. The hardest comes first, since one failure ends the proof.
    """
    for index in np.argsort(bounds, kind="stable")[: np.count_nonzero(bounds <= 0)]:
        row = np.array([index])
        tree = BranchTree(problem, objectives.take(row), duals.take(row))
        if not tree.close(budget):
            return False
        budget -= tree.spent
    return True


def prove(
    network: AffineNetwork,
    box: tuple[np.ndarray, np.ndarray],
    logits: np.ndarray,
    label: int,
    *,
    steps: int,
    subproblems: int,
    neurons: int | None,
) -> str:
    """Return "linear" or "branch" for the method that proves `label` to win throughout the box, or "" if neither does.

    Args:
        box: The lower and upper ends of the network's flat input.
        logits: The model's real logits for an image in the box, against which the bounds are checked.
        steps: The number of steps that optimise the slopes.
        subproblems: The most subproblems that branching may bound. With 0 there is no branching.
        neurons: The most unstable neurons to keep, or None to choose by the network's size.
    """
    # If a range overflows, nothing can be proved.
    with suppress(OverflowError), np.errstate(all="ignore"):
        reduction = Reduction(network, *box, neurons)
        lower, upper = reduction.ranges(network.logits)
        if ((logits < lower) | (logits > upper)).any():
            raise UnsuitedModelError(
                "The model's logits lie outside their linear bounds, so it computes something that its layers don't "
                "show, and can't be certified. Use the adaptive attack instead."
            )
        objectives = _leads(reduction.rows(network.scores), label)
        unproved = np.ones(len(objectives), bool)
        for problem, ascent in _attempts(reduction.problem, steps):
            objectives = objectives.take(unproved)
            bounds, duals = lower_bounds(problem, objectives, ascent, enough=0)
            if (bounds > 0).all():
                return "linear"
            unproved = bounds <= 0
        if subproblems and _proved_by_branching(problem, objectives, bounds, duals, subproblems):
            return "branch"
    return ""
