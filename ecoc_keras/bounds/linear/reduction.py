"""Cutting a network down to the neurons that are unstable for one example.

Within the example's box every other neuron is linear, so it can be folded into the weights of the layers that read it.
In a network that was trained to be certified few neurons are unstable, and every later bound then costs far less.

A layer's neurons end up in three kinds:

- *Constant* ones, such as a ReLU that is always off, go into the biases of their readers.
- *Folded* ones are replaced by the chord of their curve. Any distance between the two counts as an error.
- *Kept* ones are the unstable neurons, and become rows of the problem.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ecoc_keras.bounds.affine import Affine
from ecoc_keras.bounds.curves import Curve
from ecoc_keras.bounds.interval_arithmetic import UNIT_ROUNDOFF
from ecoc_keras.bounds.linear.dual import Ascent, lower_bounds
from ecoc_keras.bounds.linear.network import AffineNetwork, CurveLayer
from ecoc_keras.bounds.linear.problem import LinearForms, ReducedProblem
from ecoc_keras.bounds.linear.relaxation import Relaxation
from ecoc_keras.limits import MAX_NEURONS

# Following one neuron back costs about a pass through the network, so a larger network keeps fewer neurons.
# Their number times the products in one pass may be at most this.
_MOST_PRODUCTS = 1e10
# A matrix is stored densely if at least this share of it is filled, and it has at most this many entries.
_DENSE_SHARE = 0.03
_MOST_DENSE = 2**22
# A neuron that stays this close to a line is not unstable.
_STRAIGHT = 1e-9
# A bound's own sums err by at most these shares of their terms' sizes. The sums over the pixels are in float32.
_FLOAT64_ERROR = 2.0**-36
_FLOAT32_ERROR = 1.1 * MAX_NEURONS * UNIT_ROUNDOFF


@dataclass(frozen=True)
class _ReducedActivation:
    """What is known about the outputs of one layer within the box.

    Attributes:
        lower, upper, magnitude: The range of each output, and its largest absolute value.
        constants: The value of each output that doesn't vary, and zero for the others.
        varying: The indices of the other outputs. The folded neurons come first, and then the unstable ones.
        span: The unstable neurons' rows in the problem.
        folded, bias, error: Each folded neuron as a column of weights on the varying neurons of earlier activations,
            with its bias and the most by which it differs from that linear function.
    """

    lower: np.ndarray
    upper: np.ndarray
    magnitude: np.ndarray
    constants: np.ndarray
    varying: np.ndarray
    span: slice
    folded: dict[int, Any]
    bias: np.ndarray
    error: np.ndarray


def _outward(ends: np.ndarray, direction: float) -> np.ndarray:
    """Round towards `direction`, an infinity, to values that float32 holds, since the ascent uses float32 ranges."""
    rounded = ends.astype(np.float32)
    went_inward = np.sign(ends - rounded) == np.sign(direction)
    return np.where(went_inward, np.nextafter(rounded, np.float32(direction)), rounded).astype(float)


def _ranges(problem: ReducedProblem, rows: LinearForms, steps: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return a lower and an upper bound on each linear form, by CROWN with `steps` steps that optimise its slopes."""
    ascent = Ascent(steps, alpha_rate=0.3, decay=1 - 1 / (steps + 1))
    lower, upper = (lower_bounds(problem, each, ascent)[0] for each in (rows, -rows))
    return _outward(lower, -np.inf), _outward(-upper, np.inf)


def _rough_ranges(problem: ReducedProblem, rows: LinearForms) -> tuple[np.ndarray, np.ndarray]:
    """Return a quick lower and upper bound on each linear form, by letting the neurons' outputs vary independently."""
    ends = np.zeros((2, len(problem.rows)))
    for span, curve in problem.layers:
        ends[:, span] = curve(problem.lower[span]), curve(problem.upper[span])
    centre = rows.bias + rows.on_neurons @ ends.mean(axis=0)
    radius = np.abs(rows.on_neurons) @ (ends[1] - ends[0]) / 2
    radius += np.abs(rows.on_pixels).sum(axis=1, dtype=float) + rows.error
    return _outward(centre - radius, -np.inf), _outward(centre + radius, np.inf)


def tightened(problem: ReducedProblem, steps: int) -> ReducedProblem:
    """Return the problem with narrower ranges, found by optimising the slopes for each end of each neuron's range."""
    problem = replace(problem, lower=problem.lower.copy(), upper=problem.upper.copy())
    # The first layer reads only the pixels, so its ranges are exact already.
    for index, (span, _) in enumerate(problem.layers[1:], start=1):
        lower, upper = _ranges(problem.before(index), problem.rows.take(span), steps)
        problem.lower[span] = np.maximum(problem.lower[span], lower)
        problem.upper[span] = np.minimum(problem.upper[span], upper)
    return problem


def _quota(network: AffineNetwork, neurons: int | None) -> int:
    """Return the most unstable neurons that one layer may keep, so that all layers together keep at most `neurons`.

    By default, that total is lower for a network with more weights. What a narrow layer can't use goes to the others.
    """
    products = sum(matrix.nnz for layer in network.layers for matrix in layer.inputs.weights.values())
    total = neurons or min(MAX_NEURONS, int(_MOST_PRODUCTS / max(products, 1)))
    widths = np.array([len(layer.inputs) for layer in network.layers])
    kept_at_each_quota = np.minimum(widths, np.arange(1, total)[:, None]).sum(axis=1)
    return int(np.count_nonzero(kept_at_each_quota <= total))


class Reduction:
    """Builds the `problem` of one example, one layer after another.

    If too many neurons are unstable, those that bend least are folded too, and their bend counts as an error.

    Attributes:
        activations: What is known about the image, and then about each layer's outputs.
        radius: Half the width of the range of each pixel that can move.
        sizes: For each unstable neuron, a bound on the size of its input and its output, for rounding allowances.
        errors: The relative rounding error of each activation.
    """

    def __init__(
        self, network: AffineNetwork, lower: np.ndarray, upper: np.ndarray, neurons: int | None = None
    ) -> None:
        """Reduce the network to the neurons that are unstable for pixels between `lower` and `upper`.

        `neurons` is the most that may be kept. By default, that limit depends on the size of the network.
        """
        # Start with a problem that has no neurons, and treat the image as the output of layer 0.
        free = np.flatnonzero(upper > lower)
        nothing = np.zeros(0)
        self.radius = (upper - lower)[free] / 2
        self.sizes = nothing
        magnitude, centre = np.maximum(-lower, upper), (lower + upper) / 2
        self.activations = [_ReducedActivation(lower, upper, magnitude, centre, free, slice(0), {}, nothing, nothing)]
        no_rows = LinearForms(np.zeros((0, len(free)), np.float32), np.zeros((0, 0)), nothing, nothing)
        self.problem = ReducedProblem(no_rows, (), nothing, nothing)
        self.errors = [0.0, *(layer.curve.error for layer in network.layers)]
        self.quota = _quota(network, neurons)
        for layer in network.layers:
            self._add_layer(layer)

    def _intervals(self, values: Affine) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the values' lower and upper ends by interval bounds, their constant term, and their rounding error.

        The constant term is the bias, plus all that comes from earlier outputs that don't vary over the allowed images.
        """
        error = values.error([each.magnitude for each in self.activations], self.errors)
        centre, radius, fixed = values.bias, error, values.bias
        for number, weights in values.weights.items():
            source = self.activations[number]
            centre = centre + weights @ ((source.upper + source.lower) / 2)
            radius = radius + values.sizes[number] @ ((source.upper - source.lower) / 2)
            fixed = fixed + weights @ source.constants
        return _outward(centre - radius, -np.inf), _outward(centre + radius, np.inf), fixed, error

    def _columns(self, values: Affine, neurons: np.ndarray, slopes: np.ndarray | None = None) -> dict[int, Any]:
        """Return the weights with which these neurons read each earlier layer, multiplied by any `slopes`.

        Outputs that are constant over the allowed images are left out, so each matrix has the shape (varying outputs,
        neurons). It is stored under the earlier layer's number, where 0 is the image.
        """
        found = {}
        for number, weights in values.weights.items():
            matrix = weights[neurons][:, self.activations[number].varying]
            matrix = (matrix if slopes is None else sparse.diags_array(slopes) @ matrix).T
            is_dense = slopes is None or np.prod(matrix.shape) < min(matrix.nnz / _DENSE_SHARE, _MOST_DENSE)
            found[number] = matrix.toarray(order="C") if is_dense else matrix.tocsr()
        return found

    def _rows(self, columns: dict[int, np.ndarray], bias: np.ndarray, error: np.ndarray) -> LinearForms:
        """Rewrite some linear functions of the layers' outputs as functions of only the pixels and unstable neurons.

        A folded neuron is one that is treated as linear. Working back from the last layer, each is replaced by its own
        weights on earlier layers. The result's error also allows for rounding.

        `columns` maps each layer's number (0 is the image) to the weights on its varying outputs, with a column for
        each function, and is changed in place. `error` is the most by which a true value differs from its function.
        """
        on_neurons = np.zeros((len(bias), len(self.problem.rows)))
        for number, source in reversed(list(enumerate(self.activations))[1:]):
            if number in columns:
                folded, kept = np.split(columns.pop(number), [len(source.bias)])
                on_neurons[:, source.span] = kept.T
                bias, error = bias + source.bias @ folded, error + source.error @ np.abs(folded)
                for earlier, weights in source.folded.items():
                    columns[earlier] = weights @ folded + columns.get(earlier, 0)
        on_pixels = np.empty((len(self.radius), len(bias)), np.float32)
        np.multiply(columns.get(0, 0), self.radius[:, None], out=on_pixels)
        reach = np.abs(on_pixels).sum(axis=0, dtype=float)
        error = error + _FLOAT64_ERROR * (np.abs(bias) + np.abs(on_neurons) @ self.sizes) + _FLOAT32_ERROR * reach
        return LinearForms(on_pixels.T, on_neurons, bias, error)

    def rows(self, values: Affine) -> LinearForms:
        """Express these values in terms of the pixels and the unstable neurons."""
        _, _, fixed, error = self._intervals(values)
        return self._rows(self._columns(values, np.arange(len(values))), fixed, error)

    def ranges(self, values: Affine) -> tuple[np.ndarray, np.ndarray]:
        """Return a quick lower and upper bound on each of these values."""
        return _rough_ranges(self.problem, self.rows(values))

    def _add_layer(self, layer: CurveLayer) -> None:
        """Find the range of each neuron of the next layer, and add those that are unstable to the problem.

        A neuron is unstable if its activation curve bends within its range. Up to `quota` of those are kept. Each other
        neuron is constant, or is folded: replaced by a straight line, whose distance from the curve counts as an error.
        """
        curve = layer.curve
        lower, upper, fixed, error = self._intervals(layer.inputs)
        if not np.isfinite([lower, upper]).all():
            raise OverflowError

        # The candidates are the neurons that bend most within their intervals. Tighter ranges, first by a cheap method
        # and then by CROWN, show that many of them are stable after all.
        bend = Relaxation(curve, lower, upper).band()[1]
        kept = np.sort(np.argsort(-bend, kind="stable")[: min(self.quota, np.count_nonzero(bend > _STRAIGHT))])
        rows = self._rows(self._columns(layer.inputs, kept), fixed[kept], error[kept])
        # While no earlier neuron is unstable, the cheap method is exact.
        for find_ranges in (_rough_ranges, _ranges) if len(self.problem.rows) else (_rough_ranges,):
            least, most = find_ranges(self.problem, rows)
            lower[kept], upper[kept] = np.maximum(lower[kept], least), np.minimum(upper[kept], most)
            unstable = Relaxation(curve, lower[kept], upper[kept]).band()[1] > _STRAIGHT
            rows, kept = rows.take(unstable), kept[unstable]

        # Every other neuron's output is slope * input + offset, give or take its bend.
        relaxation = Relaxation(curve, lower, upper)
        slope = relaxation.chord
        offset, bend = relaxation.band()
        varies = (slope != 0) | (bend != 0)
        folded = np.setdiff1d(np.flatnonzero(varies), kept)
        first_row = len(self.problem.rows)
        lowest, highest = curve(lower), curve(upper)
        self.activations.append(
            _ReducedActivation(
                lower=lowest,
                upper=highest,
                magnitude=np.maximum(-lowest, highest),
                constants=np.where(varies, 0, offset),
                varying=np.concatenate([folded, kept]),
                span=slice(first_row, first_row + len(kept)),
                folded=self._columns(layer.inputs, folded, slope[folded]),
                bias=(offset + slope * fixed)[folded],
                error=(bend + slope * error)[folded],
            )
        )
        if len(kept):
            self._append_unstable(rows, curve, lower[kept], upper[kept])

    def _append_unstable(self, rows: LinearForms, curve: Curve, lower: np.ndarray, upper: np.ndarray) -> None:
        """Append the newest layer's unstable neurons to the problem. `rows` are their inputs, with these ranges."""

        def with_new_columns(forms: LinearForms) -> LinearForms:
            return replace(forms, on_neurons=np.pad(forms.on_neurons, ((0, 0), (0, len(rows)))))

        old = self.problem
        self.problem = ReducedProblem(
            rows=with_new_columns(old.rows) | with_new_columns(rows),
            layers=(*old.layers, (self.activations[-1].span, curve)),
            lower=np.append(old.lower, lower),
            upper=np.append(old.upper, upper),
        )
        # These bound the size of each neuron's input and output, for the allowances for rounding.
        self.sizes = np.append(self.sizes, 1 + sum(map(np.abs, (lower, upper, curve(lower), curve(upper)))))
