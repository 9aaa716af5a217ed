"""Branch and bound (Wang et al., 2021): cut an unstable neuron's range in two, until every subproblem is proved.

Lines fit a curve more closely over a narrower range, and a ReLU that is cut at zero is exactly linear in both halves.
A subproblem is the whole problem with narrower ranges for some neurons. The neuron to cut is chosen much as by filtered
smart branching (De Palma et al., 2021): a cheap estimate picks a few candidates, and one backward pass for each decides
between them.
"""

import math
from dataclasses import dataclass

import numpy as np

from ecoc_keras.bounds.linear.dual import BestBounds, DualBound, DualVariables
from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem

_CUTS_PER_ROUND = 32
_CANDIDATES_PER_CUT = 4
_ASCENT_STEPS = 6  # Few are enough, since each half starts from the variables of the subproblem that was cut.
# This share of the budget is spent before the search may be given up as hopeless.
_TRIAL_SHARE = 1 / 16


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
        self.spent += len(lower)
        best = self._dual(lower, upper).ascend(duals, _ASCENT_STEPS, enough=0)
        subproblems = _Subproblems(**vars(best), lower=lower, upper=upper)
        proved = subproblems.bound > 0
        if proved.any():  # The ascent ran in float32, so its successes are checked in float64.
            hopeful = subproblems.take(proved)
            exact = self._dual(hopeful.lower, hopeful.upper, exact=True).backward(hopeful.duals.astype(np.float64))
            proved[proved] = exact.bound > 0
        return subproblems.take(~proved)

    def _candidates(self, subproblems: _Subproblems) -> tuple[np.ndarray, np.ndarray]:
        """Return for each subproblem the neurons most worth branching on, and the point to cut each neuron's range at.

        The bound replaces each neuron's activation curve by a line, and the candidates are the neurons where that costs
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
        return np.argsort(-costs, axis=1)[:, :_CANDIDATES_PER_CUT], cuts

    def _halves(self, subproblems: _Subproblems, neurons: np.ndarray, cuts: np.ndarray) -> _Subproblems:
        """Cut in each subproblem the range of its entry of `neurons`. Return all lower halves, and then all upper."""
        halves, rows = subproblems | subproblems, np.arange(len(subproblems))
        halves.upper[rows, neurons] = halves.lower[rows + len(rows), neurons] = cuts[rows, neurons]
        return halves

    def _split(self, subproblems: _Subproblems) -> _Subproblems:
        """Cut each subproblem in two along one neuron's range, and return all of the halves.

        A few candidate neurons are tried, and the one whose two halves have the highest sum of bounds is chosen. To
        keep this quick, those bounds use the subproblem's own dual variables, without optimising them again.
        """
        candidates, cuts = self._candidates(subproblems)
        merits = []
        for neurons in candidates.T:
            halves = self._halves(subproblems, neurons, cuts)
            both = self._dual(halves.lower, halves.upper).backward(halves.duals).bound.reshape(2, -1)
            merits.append(both.sum(axis=0))
        return self._halves(subproblems, candidates[np.arange(len(subproblems)), np.argmax(merits, axis=0)], cuts)

    def _is_hopeless(self, first_bound: float, budget: int) -> bool:
        """Return whether bounding `budget` subproblems would leave one below zero, even if bounds rose twice as fast.

        The lowest bound began at `first_bound`, and rises by about the same amount with each doubling of the work.
        """
        worst = self.open.bound.min()
        further_rise = 2 * (worst - first_bound) * math.log(budget / self.spent) / math.log(self.spent + 1)
        return self.spent > budget * _TRIAL_SHARE and not worst + further_rise > 0

    def close(self, budget: int) -> bool:
        """Try to prove that the objective is positive by branch and bound, and return whether that succeeded.

        Each round cuts in two the unproved subproblems that have the lowest bounds. The search gives up rather than
        bound more than `budget` subproblems.
        """
        first_bound = self.open.bound.min(initial=0)
        while len(self.open):
            has_nothing_to_cut = not len(self.problem.rows)
            exceeds_budget = self.spent + 2 * len(self.open) > budget  # Each open one needs at least two more.
            if has_nothing_to_cut or exceeds_budget or self._is_hopeless(first_bound, budget):
                return False
            order = np.argsort(self.open.bound, kind="stable")
            halves = self._split(self.open.take(order[:_CUTS_PER_ROUND]))
            self.open = self.open.take(order[_CUTS_PER_ROUND:]) | self._unproved(
                halves.lower, halves.upper, halves.duals
            )
        return True
