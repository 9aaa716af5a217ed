"""Lower bounds on linear objectives by alpha-beta-CROWN, and the gradient ascent that tightens them.

In a `ReducedProblem` with P free pixels and N unstable neurons, x in [-1, 1]^P says where each pixel is in its range.
The neurons have inputs z = A x + B y + b, with lower <= z <= upper, and outputs y = curve(z). A neuron reads only
earlier layers. An objective is c . x + d . y + e, and its bound is found in three steps:

1. Go through the layers from the last to the first. Let w be the weight that the objective has by now on a neuron's
   output. Replace that output by a line, slope * z + offset, that lies under the curve if w > 0 and over it otherwise.
   The objective can only fall by this. The variable *alpha* chooses the slope.
2. Add beta * (end - z), where `end` is the lower end of z's range if the Lagrange multiplier *beta* is positive, and
   the upper end otherwise. This term is never positive, and is how the bound gains from a range that branching has
   cut. The weight on z is now v = w * slope - beta. Put in z = A x + B y + b, which adds v B to the earlier layers' w.
3. What remains is linear in x, and its minimum is

       e + w . offset + v . b + beta . end - |c + v A|_1

Any alpha and beta give a sound bound, so the ascent can affect only how tight it is. The allowances for rounding are
subtracted as well.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem, RowArrays
from ecoc_keras.bounds.linear.relaxation import BoundingLine, Relaxation


class Ascent(NamedTuple):
    """The settings of Adam, as it raises a bound. Both learning rates are multiplied by `decay` after each step."""

    steps: int
    alpha_rate: float = 0.2
    beta_rate: float = 0.06
    decay: float = 0.9


@dataclass(frozen=True)
class DualVariables(RowArrays):
    """What the ascent adjusts. Both arrays have the shape (objectives, neurons).

    Attributes:
        alphas: The slope of each neuron's line, from 0 for the flattest useful one to 1 for the steepest.
        betas: Lagrange multipliers. A positive one holds the neuron's input above the lower end of its range, and a
            negative one holds it below the upper end.
    """

    alphas: np.ndarray
    betas: np.ndarray


@dataclass(frozen=True)
class BestBounds(RowArrays):
    """The outcome of an ascent. `bound` has the shape (objectives,), and the others (objectives, neurons).

    Attributes:
        bound: The best bound on each objective.
        alphas, betas, weights: The variables that gave that bound, and the weights w on the neurons' outputs there.
        inputs: Each neuron's input z where the bound is attained, averaged over the steps. Branching reads this.
    """

    bound: np.ndarray
    alphas: np.ndarray
    betas: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray

    @property
    def duals(self) -> DualVariables:
        return DualVariables(self.alphas, self.betas)


class BackwardPass(NamedTuple):
    """The bound on each objective, and the values from which its gradient follows."""

    bound: np.ndarray  # Its shape is (objectives,).
    duals: DualVariables
    weights: np.ndarray  # This is w, of shape (objectives, neurons).
    on_pixels: np.ndarray  # This is c + v A, of shape (objectives, pixels).
    lines: list[BoundingLine]  # There is one for each layer.


def lower_bounds(
    problem: ReducedProblem, objectives: LinearForms, ascent: Ascent, *, enough: float = np.inf
) -> tuple[np.ndarray, DualVariables]:
    """Return a sound lower bound on each objective, and the variables that give it.

    The variables get an ascent in float32, which ends early once every bound is above `enough`. The
    bounds are then computed again in float64. With no steps, they are those of plain CROWN.
    """
    lower, upper = problem.lower[None], problem.upper[None]
    duals = None
    if ascent.steps:
        bound = DualBound(problem, objectives, lower, upper, exact=False)
        duals = bound.ascend(bound.parallel_lines(), ascent, enough=enough).duals.astype(np.float64)
    found = DualBound(problem, objectives, lower, upper, exact=True).backward(duals)
    return found.bound, found.duals


class DualBound:
    """A lower bound on each row of `objectives`, given that the neurons' inputs lie between `lower` and `upper`.

    The ranges have the shape (1, neurons), or (objectives, neurons) if each objective has its own. Only a bound that
    is `exact`, and so uses float64, is a proof.

    Attributes:
        layers: For each layer, the slice of the neurons that belong to it, and the lines around their curve.
    """

    def __init__(
        self, problem: ReducedProblem, objectives: LinearForms, lower: np.ndarray, upper: np.ndarray, *, exact: bool
    ) -> None:
        dtype = np.float64 if exact else np.float32
        self.rows = problem.rows if exact else problem.float32_rows
        self.objectives = objectives.astype(dtype)
        self.lower, self.upper = lower.astype(dtype), upper.astype(dtype)
        self.layers = [
            (span, Relaxation(curve, self.lower[:, span], self.upper[:, span])) for span, curve in problem.layers
        ]

    def parallel_lines(self) -> DualVariables:
        """Return variables that make each line parallel to its curve's chord. An ascent from there needs few steps."""
        alphas = np.zeros((len(self.objectives), len(self.rows)), self.lower.dtype)
        for span, relaxation in self.layers:
            alphas[:, span] = relaxation.chord_alpha()
        return DualVariables(alphas, np.zeros_like(alphas))

    def backward(self, duals: DualVariables | None = None) -> BackwardPass:
        """Bound each objective from below, by replacing the activations with lines from the last layer to the first.

        That leaves a linear function of the pixels, whose minimum is known. The alphas of `duals` choose the lines'
        slopes, and the betas are Lagrange multipliers for the neurons' ranges. Without `duals`, this is plain CROWN.
        """
        rows, objectives = self.rows, self.objectives
        on_outputs = objectives.on_neurons[:, : len(rows)].copy()  # This is w, the weight on each neuron's output.
        on_inputs = np.zeros_like(on_outputs)  # This is v, the weight on each neuron's input.
        chosen = duals or DualVariables(np.zeros_like(on_outputs), np.zeros_like(on_outputs))
        bound = objectives.bias - objectives.error
        lines: list[BoundingLine] = []
        for span, relaxation in reversed(self.layers):
            weights = on_outputs[:, span]
            if duals is None:
                chosen.alphas[:, span] = relaxation.crown_alpha(weights > 0)
            line = relaxation.line(weights > 0, chosen.alphas[:, span])
            lines.insert(0, line)
            on_inputs[:, span] = weights * line.slope - chosen.betas[:, span]
            bound += np.einsum("ij,ij->i", weights, line.offset)
            on_outputs[:, : span.start] += on_inputs[:, span] @ rows.on_neurons[span, : span.start]
        on_pixels = objectives.on_pixels + on_inputs.astype(np.float32, copy=False) @ rows.on_pixels
        pixels_reach = np.abs(on_pixels).sum(axis=1, dtype=bound.dtype)
        bound += on_inputs @ rows.bias - np.abs(on_inputs) @ rows.error - pixels_reach
        bound += np.minimum(chosen.betas * self.lower, chosen.betas * self.upper).sum(axis=1)
        return BackwardPass(np.where(np.isfinite(bound), bound, -np.inf), chosen, on_outputs, on_pixels, lines)

    def forward(self, found: BackwardPass) -> np.ndarray:
        """Return each neuron's input at the image that minimises the bound, with lines in place of the activations."""
        inputs = self.rows.bias - np.sign(found.on_pixels) @ self.rows.on_pixels.T
        outputs = np.zeros_like(inputs)
        for (span, _), line in zip(self.layers, found.lines, strict=True):
            inputs[:, span] += outputs[:, : span.start] @ self.rows.on_neurons[span, : span.start].T
            outputs[:, span] = line.slope * inputs[:, span] + line.offset
        return inputs

    def _gradients(self, found: BackwardPass, inputs: np.ndarray) -> DualVariables:
        """Return the bound's gradient by the alphas (the lines' slopes) and the betas (the ranges' multipliers).

        `inputs` are the neurons' inputs z, from `forward`. A line turns about the point where it touches the activation
        curve, so the derivative by its slope is weight * (z - touch). The derivative by beta is the range's end minus
        z. Where beta is zero, that counts only if z lies outside its range.
        """
        by_alpha, betas = np.zeros_like(inputs), found.duals.betas
        for (span, _), line in zip(self.layers, found.lines, strict=True):
            by_alpha[:, span] = found.weights[:, span] * (inputs[:, span] - line.touch) * line.slope_range
        ends = np.where(betas > 0, self.lower, np.where(betas < 0, self.upper, np.clip(inputs, self.lower, self.upper)))
        return DualVariables(by_alpha, ends - inputs)

    def ascend(self, duals: DualVariables, ascent: Ascent, *, enough: float = np.inf) -> BestBounds:
        """Raise the bounds with Adam, starting from `duals`, and stop early once every bound is above `enough`.

        The alphas choose the slopes of the lines that replace the activations, and the betas are Lagrange multipliers
        for the neurons' ranges. Each objective keeps the best bound of any step.
        """
        found = self.backward(duals)
        alphas, betas = found.duals.alphas.copy(), found.duals.betas.copy()
        best = BestBounds(found.bound, alphas, betas, found.weights, 0 * found.weights)
        # A beta competes with its neuron's weight, so its steps are scaled by that and by the mean in its layer.
        beta_scale = np.abs(found.weights)
        for span, _ in self.layers:
            beta_scale[:, span] += beta_scale[:, span].mean(axis=1, keepdims=True)
        alpha_moments, beta_moments = np.zeros((2, 2, *beta_scale.shape), beta_scale.dtype)
        for step in range(1, ascent.steps + 1):
            if (best.bound > enough).all():
                break
            inputs = self.forward(found)
            best.inputs[:] += (inputs - best.inputs) / step
            gradients, old = self._gradients(found, inputs), found.duals
            alpha_rate, beta_rate = (
                rate * ascent.decay ** (step - 1) for rate in (ascent.alpha_rate, ascent.beta_rate)
            )
            alphas = old.alphas + alpha_rate * _adam_direction(gradients.alphas, alpha_moments, step)
            betas = old.betas + beta_rate * beta_scale * _adam_direction(gradients.betas, beta_moments, step)
            # The bound has a corner where a beta is zero, so a beta that would change its sign stops there.
            found = self.backward(DualVariables(np.clip(alphas, 0, 1), betas * (betas * old.betas >= 0)))
            better = found.bound > best.bound
            best.bound[better], best.weights[better] = found.bound[better], found.weights[better]
            best.alphas[better], best.betas[better] = found.duals.alphas[better], found.duals.betas[better]
        return best


def _adam_direction(gradient: np.ndarray, moments: np.ndarray, step: int) -> np.ndarray:
    """Return Adam's direction at this step, and update the gradient's two running `moments` in place."""
    mean, square = moments
    mean += (gradient - mean) * (1 / min(step, 2))
    square += (gradient * gradient - square) * (1 / step)
    return mean / (np.sqrt(square) + 1e-12)
