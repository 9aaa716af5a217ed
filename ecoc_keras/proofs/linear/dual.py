"""A lower bound on linear objectives over one example's doubtful neurons, and its ascent (CROWN, with the slopes of
Xu et al., 2021, and the multipliers of Wang et al., 2021). Any slopes and multipliers give a sound bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ecoc_keras.proofs.linear.problem import Problem, Rows, Table
from ecoc_keras.proofs.linear.relaxation import Line, Relaxation

_TURN_RATE, _PULL_RATE, _DECAY = 0.2, 0.06, 0.9


@dataclass(frozen=True)
class Duals(Table):
    turns: np.ndarray  # of each neuron's line
    pulls: np.ndarray  # multipliers: positive ones hold a neuron's input above its lower end, negative below its upper


class Pass(NamedTuple):
    bound: np.ndarray
    duals: Duals
    weights: np.ndarray  # the objective's, on each neuron's output
    on_pixels: np.ndarray
    lines: list[Line]


class Dual:
    """For objectives with a row each, and ranges with one row or a row for each objective."""

    def __init__(self, problem: Problem, goals: Rows, lower: np.ndarray, upper: np.ndarray, *, exact: bool) -> None:
        kind = np.float64 if exact else np.float32
        self.rows, self.goals = problem.rows if exact else problem.quick, goals.astype(kind)
        self.lower, self.upper = lower.astype(kind), upper.astype(kind)
        self.parts = [
            (span, Relaxation(curve, self.lower[:, span], self.upper[:, span])) for span, curve in problem.layers
        ]

    def backward(self, duals: Duals | None = None) -> Pass:
        """With no duals, this is plain CROWN."""
        rows, weights = self.rows, self.goals.on_neurons[:, : len(self.rows)].copy()
        chosen = duals or Duals(np.zeros_like(weights), np.zeros_like(weights))
        carried, bound, lines = np.zeros_like(weights), self.goals.bias - self.goals.error, list[Line]()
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
        return Pass(np.where(np.isfinite(bound), bound, -np.inf), chosen, weights, on_pixels, lines)

    def forward(self, found: Pass) -> np.ndarray:
        """Each neuron's input at the relaxed network's worst point."""
        inputs = self.rows.bias - np.sign(found.on_pixels) @ self.rows.on_pixels.T
        outputs = np.zeros_like(inputs)
        for (span, _), line in zip(self.parts, found.lines, strict=True):
            inputs[:, span] += outputs[:, : span.start] @ self.rows.on_neurons[span, : span.start].T
            outputs[:, span] = line.slope * inputs[:, span] + line.offset
        return inputs

    def _gradients(self, found: Pass, inputs: np.ndarray) -> Duals:
        turns, pulls = np.zeros_like(inputs), found.duals.pulls
        for (span, _), line in zip(self.parts, found.lines, strict=True):
            turns[:, span] = found.weights[:, span] * (inputs[:, span] - line.touch) * line.play
        held = np.where(pulls > 0, self.lower, np.where(pulls < 0, self.upper, np.clip(inputs, self.lower, self.upper)))
        return Duals(turns, held - inputs)

    def ascend(self, duals: Duals | None, steps: int, *, enough: float = np.inf) -> "Ascent":
        """By Adam. It ends early once every bound is above `enough`."""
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
            found = self.backward(Duals(np.clip(turns + _TURN_RATE * turn, 0, 1), pulled * (pulled * pulls >= 0)))
            better = found.bound > best.bound
            best.bound[better], best.weights[better] = found.bound[better], found.weights[better]
            best.turns[better], best.pulls[better] = found.duals.turns[better], found.duals.pulls[better]
        return best


@dataclass(frozen=True)
class Ascent(Table):
    """The best pass of each row, and the neurons' mean `inputs` at the worst points along the way."""

    bound: np.ndarray
    turns: np.ndarray
    pulls: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray

    @property
    def duals(self) -> Duals:
        return Duals(self.turns, self.pulls)


def _adam(gradient: np.ndarray, moments: np.ndarray, step: int) -> np.ndarray:
    mean, square = moments
    mean += (gradient - mean) * (1 / min(step, 2))
    square += (gradient * gradient - square) * (1 / step)
    return mean / (np.sqrt(square) + 1e-12) * _DECAY ** (step - 1)


def lower_bounds(problem: Problem, goals: Rows, steps: int, *, enough: float = np.inf) -> tuple[np.ndarray, Duals]:
    """Sound ones, over the problem's whole ranges."""
    ranges, duals = (problem.lower[None], problem.upper[None]), None
    if steps:
        duals = Dual(problem, goals, *ranges, exact=False).ascend(None, steps, enough=enough).duals.astype(np.float64)
    found = Dual(problem, goals, *ranges, exact=True).backward(duals)
    return found.bound, found.duals
