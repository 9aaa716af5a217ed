"""Branch and bound (Wang et al., 2021): cut an unstable neuron's range in two, until every subproblem is proved.

Lines fit a curve more closely over a narrower range, and a ReLU that is cut at zero is exactly linear in both halves.
A subproblem is the whole problem with narrower ranges for some neurons. The neuron to cut is the one whose line
costs the bound most. Trying several candidates, as filtered smart branching does, gave us no smaller trees.
"""

import math
from dataclasses import dataclass

import numpy as np

from ecoc_keras.bounds.linear.dual import Ascent, BestBounds, DualBound, DualVariables
from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem

_CUTS_PER_ROUND = 32
# The first subproblems get a long ascent. On a network that was trained on bounds, that often ends the proof.
_FIRST_SUBPROBLEMS, _LONG_ASCENT = 100, Ascent(15)
# Each half goes on from the variables of the subproblem that was cut, so deep in the tree two steps are enough. The cut
# needs a new beta, which is why that rate is high.
_SHORT_ASCENT = Ascent(2, alpha_rate=0.1, beta_rate=0.25, decay=0.5)
# This share of the budget is spent before the search may be given up as hopeless.
_TRIAL_SHARE = 1 / 32


@dataclass(frozen=True)
class _Subproblems(BestBounds):
    """Each row is one subproblem, with its best bound and the ranges of its neurons."""

    lower: np.ndarray
    upper: np.ndarray


class BranchTree:
    """The search for a proof that one objective is positive. Call `close` to run it.

    `open` holds the subproblems that aren't proved yet, and `spent` counts all that have been bounded.
    """

    def __init__(self, problem: ReducedProblem, objective: LinearForms, duals: DualVariables) -> None:
        self.problem, self.objective, self.spent = problem, objective, 0
        self._history: list[tuple[int, float]] = []  # After each round, this gets `spent` and the lowest bound.
        lower, upper = (ends[None].astype(np.float32) for ends in (problem.lower, problem.upper))
        self.open = self._unproved(lower, upper, duals.astype(np.float32))

    def _dual(self, lower: np.ndarray, upper: np.ndarray, *, exact: bool = False) -> DualBound:
        """Return the objective's bound in each subproblem. The neurons' ranges have a row for each subproblem."""
        repeated_objective = self.objective.take(np.zeros(len(lower), int))
        return DualBound(self.problem, repeated_objective, lower, upper, exact=exact)

    def _unproved(self, lower: np.ndarray, upper: np.ndarray, duals: DualVariables) -> _Subproblems:
        """Bound the objective in some subproblems, and return those in which it isn't proved positive.

        `lower` and `upper` hold the neurons' ranges, with a row for each subproblem. The bounds are raised by gradient
        ascent on the dual variables, starting from `duals`.
        """
        ascent = _LONG_ASCENT if self.spent < _FIRST_SUBPROBLEMS else _SHORT_ASCENT
        self.spent += len(lower)
        best = self._dual(lower, upper).ascend(duals, ascent, enough=0)
        subproblems = _Subproblems(**vars(best), lower=lower, upper=upper)
        proved = subproblems.bound > 0
        if proved.any():  # The ascent ran in float32, so its successes are checked in float64.
            hopeful = subproblems.take(proved)
            exact = self._dual(hopeful.lower, hopeful.upper, exact=True).backward(hopeful.duals.astype(np.float64))
            proved[proved] = exact.bound > 0
        return subproblems.take(~proved)

    def _best_cuts(self, subproblems: _Subproblems) -> tuple[np.ndarray, np.ndarray]:
        """Return for each subproblem the neuron most worth branching on, and the point at which to cut its range.

        The bound replaces each neuron's activation curve by a line, and we choose the neuron where that costs
        most. The cost is the neuron's weight in the bound, times the gaps between line and curve at the cut and at the
        input where the bound is attained. A range is cut where its curve bends, or else in the middle.
        """
        costs, cuts = np.zeros_like(subproblems.lower), (subproblems.lower + subproblems.upper) / 2
        for span, relaxation in self._dual(subproblems.lower, subproblems.upper).layers:
            for bend in relaxation.curve.bends:
                cuts[:, span] = np.where((relaxation.lower < bend) & (bend < relaxation.upper), bend, cuts[:, span])
            line = relaxation.line(subproblems.weights[:, span] > 0, subproblems.alphas[:, span])
            points = (cuts[:, span], relaxation.within(subproblems.inputs[:, span]))
            gaps = [np.abs(relaxation.curve(z) - line.slope * z - line.offset) for z in points]
            # The small last term breaks ties, in favour of the neuron whose curve bends most.
            costs[:, span] = np.abs(subproblems.weights[:, span]) * sum(gaps) + 1e-6 * relaxation.band()[1]
        neurons = costs.argmax(axis=1)
        return neurons, cuts[np.arange(len(cuts)), neurons]

    def _split(self, subproblems: _Subproblems) -> _Subproblems:
        """Cut each subproblem in two along one neuron's range, and return the halves that can't be proved yet."""
        neurons, cuts = self._best_cuts(subproblems)
        halves, rows = subproblems | subproblems, np.arange(len(subproblems))
        halves.upper[rows, neurons] = halves.lower[rows + len(rows), neurons] = cuts
        return self._unproved(halves.lower, halves.upper, halves.duals)

    def _is_hopeless(self, budget: int) -> bool:
        """Return whether bounding `budget` subproblems would leave one below zero, even on a hopeful forecast.

        The forecast is that each doubling of the work raises the lowest bound by half as much again as the last did.
        """
        spent, lowest = zip(*self._history, strict=True)
        last_rise = lowest[-1] - np.interp(self.spent / 2, spent, lowest)
        forecast = lowest[-1] + 1.5 * last_rise * math.log2(budget / self.spent)
        return self.spent > budget * _TRIAL_SHARE and not forecast > 0

    def close(self, budget: int) -> bool:
        """Try to prove that the objective is positive by branch and bound, and return whether that succeeded.

        Each round cuts in two the unproved subproblems that have the lowest bounds. The search gives up rather than
        bound more than `budget` subproblems.
        """
        while len(self.open):
            self._history.append((self.spent, self.open.bound.min()))
            has_nothing_to_cut = not len(self.problem.rows)
            exceeds_budget = self.spent + 2 * len(self.open) > budget  # Each open one needs at least two more.
            if has_nothing_to_cut or exceeds_budget or self._is_hopeless(budget):
                return False
            order = np.argsort(self.open.bound, kind="stable")
            # Each round copies every open subproblem, so a large tree makes more cuts in a round to pay for that.
            cuts = max(_CUTS_PER_ROUND, len(order) // 16)
            self.open = self.open.take(order[cuts:]) | self._split(self.open.take(order[:cuts]))
        return True
