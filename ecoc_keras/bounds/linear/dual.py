"""Lower bounds on linear objectives over one example's doubtful neurons, and the gradient ascent that tightens them.

This is CROWN, with the slopes of Xu et al. (2021) and the multipliers of Wang et al. (2021). Any slopes and multipliers
give a sound bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem, RowArrays
from ecoc_keras.bounds.linear.relaxation import BoundingLine, Relaxation

_TURN_RATE, _PULL_RATE, _DECAY = 0.2, 0.06, 0.9


@dataclass(frozen=True)
class DualVariables(RowArrays):
    """What the ascent adjusts, with a row for each objective and a column for each neuron.

    Attributes:
        turns: The slope of each neuron's line, from 0 for the flattest useful one to 1 for the steepest.
        pulls: Lagrange multipliers. A positive one holds the neuron's input above the lower end of its range, and a
            negative one holds it below the upper end.
    """

    turns: np.ndarray
    pulls: np.ndarray


class BackwardPass(NamedTuple):
    """The bound on each objective, and the values from which its gradient follows."""

    bound: np.ndarray
    duals: DualVariables
    weights: np.ndarray  # These are the objective's coefficients on each neuron's output.
    on_pixels: np.ndarray
    lines: list[BoundingLine]


class DualBound:
    """A lower bound on each row of `goals`, given that the neurons' inputs lie between `lower` and `upper`.

    The ranges have one row, or a row for each goal. Only a bound that is `exact`, and so uses float64, is a proof.
    """

    def __init__(
        self, problem: ReducedProblem, goals: LinearForms, lower: np.ndarray, upper: np.ndarray, *, exact: bool
    ) -> None:
        kind = np.float64 if exact else np.float32
        self.rows, self.goals = problem.rows if exact else problem.float32_rows, goals.astype(kind)
        self.lower, self.upper = lower.astype(kind), upper.astype(kind)
        self.parts = [
            (span, Relaxation(curve, self.lower[:, span], self.upper[:, span])) for span, curve in problem.layers
        ]

    def backward(self, duals: DualVariables | None = None) -> BackwardPass:
        """Bound the goals by replacing each curve with a line, last layer first. Without `duals` it is plain CROWN."""
        rows, weights = self.rows, self.goals.on_neurons[:, : len(self.rows)].copy()
        chosen = duals or DualVariables(np.zeros_like(weights), np.zeros_like(weights))
        carried, bound, lines = np.zeros_like(weights), self.goals.bias - self.goals.error, list[BoundingLine]()
        for span, relaxation in reversed(self.parts):
            own = weights[:, span]
            if duals is None:
                chosen.turns[:, span] = relaxation.first_turn(own > 0)
            lines.insert(0, line := relaxation.line(own > 0, chosen.turns[:, span]))
            carried[:, span] = own * line.slope - chosen.pulls[:, span]
            bound += np.einsum("ij,ij->i", own, line.offset)
            weights[:, : span.start] += carried[:, span] @ rows.on_neurons[span, : span.start]
        on_pixels = self.goals.on_pixels + carried.astype(np.float32, copy=False) @ rows.on_pixels
        bound += carried @ rows.bias - np.abs(carried) @ rows.error - np.abs(on_pixels).sum(axis=1, dtype=bound.dtype)
        bound += np.minimum(chosen.pulls * self.lower, chosen.pulls * self.upper).sum(axis=1)
        return BackwardPass(np.where(np.isfinite(bound), bound, -np.inf), chosen, weights, on_pixels, lines)

    def forward(self, found: BackwardPass) -> np.ndarray:
        """Return each neuron's input at the point where the network of lines attains the bound."""
        inputs = self.rows.bias - np.sign(found.on_pixels) @ self.rows.on_pixels.T
        outputs = np.zeros_like(inputs)
        for (span, _), line in zip(self.parts, found.lines, strict=True):
            inputs[:, span] += outputs[:, : span.start] @ self.rows.on_neurons[span, : span.start].T
            outputs[:, span] = line.slope * inputs[:, span] + line.offset
        return inputs

    def _gradients(self, found: BackwardPass, inputs: np.ndarray) -> DualVariables:
        turns, pulls = np.zeros_like(inputs), found.duals.pulls
        for (span, _), line in zip(self.parts, found.lines, strict=True):
            turns[:, span] = found.weights[:, span] * (inputs[:, span] - line.touch) * line.play
        held = np.where(pulls > 0, self.lower, np.where(pulls < 0, self.upper, np.clip(inputs, self.lower, self.upper)))
        return DualVariables(turns, held - inputs)

    def ascend(self, duals: DualVariables | None, steps: int, *, enough: float = np.inf) -> Ascent:
        """Raise the bounds by so many steps of Adam from `duals`, stopping once every bound is above `enough`."""
        found = self.backward(duals)
        best = Ascent(found.bound, found.duals.turns.copy(), found.duals.pulls.copy(), found.weights, 0 * found.weights)
        reach = np.abs(found.weights)
        for span, _ in self.parts:
            reach[:, span] += reach[:, span].mean(axis=1, keepdims=True)
        moments = np.zeros((2, 2, *reach.shape), reach.dtype)
        for step in range(1, steps + 1):
            if (best.bound > enough).all():
                break
            inputs, (turns, pulls) = self.forward(found), vars(found.duals).values()
            best.inputs[:] += (inputs - best.inputs) / step
            gradients = vars(self._gradients(found, inputs)).values()
            turn, pull = (_adam(*each, step) for each in zip(gradients, moments, strict=True))
            pulled = pulls + _PULL_RATE * reach * pull
            found = self.backward(
                DualVariables(np.clip(turns + _TURN_RATE * turn, 0, 1), pulled * (pulled * pulls >= 0))
            )
            better = found.bound > best.bound
            best.bound[better], best.weights[better] = found.bound[better], found.weights[better]
            best.turns[better], best.pulls[better] = found.duals.turns[better], found.duals.pulls[better]
        return best


@dataclass(frozen=True)
class Ascent(RowArrays):
    """The best bound on each goal, with its variables. `inputs` is the mean over the steps of each neuron's input."""

    bound: np.ndarray
    turns: np.ndarray
    pulls: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray

    @property
    def duals(self) -> DualVariables:
        return DualVariables(self.turns, self.pulls)


def _adam(gradient: np.ndarray, moments: np.ndarray, step: int) -> np.ndarray:
    """Return the direction of this step, and update the gradient's two running `moments` in place."""
    mean, square = moments
    mean += (gradient - mean) * (1 / min(step, 2))
    square += (gradient * gradient - square) * (1 / step)
    return mean / (np.sqrt(square) + 1e-12) * _DECAY ** (step - 1)


def lower_bounds(
    problem: ReducedProblem, goals: LinearForms, steps: int, *, enough: float = np.inf
) -> tuple[np.ndarray, DualVariables]:
    """Return a sound lower bound on each goal after up to `steps` of ascent, and the variables that give it."""
    ranges, duals = (problem.lower[None], problem.upper[None]), None
    if steps:
        duals = (
            DualBound(problem, goals, *ranges, exact=False).ascend(None, steps, enough=enough).duals.astype(np.float64)
        )
    found = DualBound(problem, goals, *ranges, exact=True).backward(duals)
    return found.bound, found.duals
