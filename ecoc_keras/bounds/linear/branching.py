"""Branch and bound: a doubtful neuron's range is cut in two, again and again, until every part is proved."""

import math
from dataclasses import dataclass

import numpy as np

from ecoc_keras.bounds.linear.dual import Ascent, DualBound, DualVariables
from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem

# Each round splits _BATCH parts, compares _TRIED neurons for each split, and gives each half _STEPS steps of ascent.
_BATCH, _STEPS, _TRIED = 32, 6, 4
# This share of the budget is spent before the search may be given up as hopeless.
_TRIAL_SHARE = 1 / 16


@dataclass(frozen=True)
class _Subproblems(Ascent):
    """Parts of the problem, one for each row, with their best bounds and the ranges of their neurons."""

    lower: np.ndarray
    upper: np.ndarray


class BranchTree:
    """The search for a proof that one goal is positive. `open` holds the unproved parts, and `spent` counts all."""

    def __init__(self, problem: ReducedProblem, goal: LinearForms, duals: DualVariables) -> None:
        self.problem, self.goal, self.spent = problem, goal, 0
        lower, upper = (ends[None].astype(np.float32) for ends in (problem.lower, problem.upper))
        self.open = self._unproved(lower, upper, duals.astype(np.float32))

    def _dual(self, lower: np.ndarray, upper: np.ndarray, *, exact: bool = False) -> DualBound:
        return DualBound(self.problem, self.goal.take(np.zeros(len(lower), int)), lower, upper, exact=exact)

    def _unproved(self, lower: np.ndarray, upper: np.ndarray, duals: DualVariables) -> _Subproblems:
        """Bound the parts that have these ranges, and return those that aren't proved."""
        self.spent += len(lower)
        parts = _Subproblems(**vars(self._dual(lower, upper).ascend(duals, _STEPS, enough=0)), lower=lower, upper=upper)
        proved = parts.bound > 0
        if proved.any():
            hopeful = parts.take(proved)
            exact = self._dual(hopeful.lower, hopeful.upper, exact=True).backward(hopeful.duals.astype(np.float64))
            proved[proved] = exact.bound > 0
        return parts.take(~proved)

    def _candidates(self, parts: _Subproblems) -> tuple[np.ndarray, np.ndarray]:
        """Return for each part the neurons whose lines cost its bound most, and the point to cut each neuron at."""
        costs, cuts = np.zeros_like(parts.lower), (parts.lower + parts.upper) / 2
        for span, relaxation in self._dual(parts.lower, parts.upper).parts:
            for bend in relaxation.curve.bends:
                cuts[:, span] = np.where((relaxation.lower < bend) & (bend < relaxation.upper), bend, cuts[:, span])
            line = relaxation.line(parts.weights[:, span] > 0, parts.turns[:, span])
            points = (cuts[:, span], relaxation.within(parts.inputs[:, span]))
            gaps = [np.abs(relaxation.curve(z) - line.slope * z - line.offset) for z in points]
            costs[:, span] = np.abs(parts.weights[:, span]) * sum(gaps) + 1e-6 * relaxation.band()[1]
        return np.argsort(-costs, axis=1)[:, :_TRIED], cuts

    def _halves(self, parts: _Subproblems, neurons: np.ndarray, cuts: np.ndarray) -> _Subproblems:
        halves, rows = parts | parts, np.arange(len(parts))
        halves.upper[rows, neurons] = halves.lower[rows + len(rows), neurons] = cuts[rows, neurons]
        return halves

    def _split(self, parts: _Subproblems) -> _Subproblems:
        """Cut each part in two, at the candidate neuron whose halves have the best bounds before any ascent."""
        candidates, cuts = self._candidates(parts)
        merits = []
        for neurons in candidates.T:
            halves = self._halves(parts, neurons, cuts)
            both = self._dual(halves.lower, halves.upper).backward(halves.duals).bound.reshape(2, -1)
            merits.append(both.sum(axis=0))
        return self._halves(parts, candidates[np.arange(len(parts)), np.argmax(merits, axis=0)], cuts)

    def _is_hopeless(self, first: float, budget: int) -> bool:
        """Say whether the worst bound, which began at `first`, would miss zero even at twice its pace so far.

        That bound rises by about the same amount with each doubling of the work.
        """
        worst = self.open.bound.min()
        reach = 2 * (worst - first) * math.log(budget / self.spent) / math.log(self.spent + 1)
        return self.spent > budget * _TRIAL_SHARE and not worst + reach > 0

    def close(self, budget: int) -> bool:
        """Split parts until all are proved, and say whether that succeeded after bounding at most `budget` parts."""
        first = self.open.bound.min(initial=0)
        while len(self.open):
            if (
                not len(self.problem.rows)
                or self.spent + 2 * len(self.open) > budget
                or self._is_hopeless(first, budget)
            ):
                return False
            order = np.argsort(self.open.bound, kind="stable")
            halves = self._split(self.open.take(order[:_BATCH]))
            self.open = self.open.take(order[_BATCH:]) | self._unproved(halves.lower, halves.upper, halves.duals)
        return True
