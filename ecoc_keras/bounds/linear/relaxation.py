"""Straight lines that stay under or over a curve, within each neuron's range.

For a slope s, the highest line under the curve has the offset

    min over z in [lower, upper] of (curve(z) - s * z)

and the lowest line over it has the maximum of the same. So any slope is sound, and decides only how tight the line is.
The minimum lies at an end of the range, at a corner of the curve, or where the curve has the slope s.

For a ReLU whose range includes zero, this gives CROWN's lines: the chord above, and any slope from 0 to 1 below.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ecoc_keras.bounds.curves import Curve

# A smooth curve is sampled at these shares of each range, to find the slopes that are worth trying.
_SHARES = (0.01, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.99)
_NARROW = 1e-6  # A range that is narrower than this is too narrow to measure a slope over.


class BoundingLine(NamedTuple):
    """The line `slope * z + offset` for each neuron."""

    slope: np.ndarray
    offset: np.ndarray
    touch: np.ndarray  # The line meets the curve at this input.
    slope_range: np.ndarray  # The steepest useful slope exceeds the flattest by this much.


class Relaxation:
    """The lines around one curve, for inputs from `lower` to `upper`.

    The arrays have a column for each neuron, and either one row or a row for each subproblem.

    Attributes:
        chord: The slope of the straight line through the curve's two ends.
        flattest, slope_range: The flattest useful slope, and how much steeper the steepest is. Each is a pair of
            arrays, the first for lines over the curve and the second for lines under it.
    """

    def __init__(self, curve: Curve, lower: np.ndarray, upper: np.ndarray) -> None:
        """Find the slopes worth trying for lines over and under an activation curve, from `lower` to `upper`."""
        self.curve, self.lower, self.upper = curve, lower, upper
        # These pairs of input and output are the curve's bends, and then its two ends.
        self.corners = [(point, curve(point)) for point in (*map(self.within, curve.bends), lower, upper)]
        *inner, (_, first), (_, last) = self.corners
        self.chord = (last - first) / np.maximum(upper - lower, _NARROW)
        grid = (lower + share * (upper - lower) for share in _SHARES if curve.is_smooth)
        inner += [(point, curve(point)) for point in grid]
        from_lower_end = [self._secant(value - first, point - lower) for point, value in inner]
        to_upper_end = [self._secant(last - value, upper - point) for point, value in inner]
        # The useful slopes are those of the curve's concave and convex envelopes. The concave one, over the curve, is
        # steepest where it leaves the lower end and flattest where it reaches the upper. The convex one is the reverse.
        self.flattest = [reduce(np.minimum, slopes, self.chord) for slopes in (to_upper_end, from_lower_end)]
        steepest = [reduce(np.maximum, slopes, self.chord) for slopes in (from_lower_end, to_upper_end)]
        self.slope_range = [high - low for high, low in zip(steepest, self.flattest, strict=True)]

    def within(self, points: np.ndarray | float) -> np.ndarray:
        """Clip these inputs to each neuron's range."""
        return np.minimum(np.maximum(points, self.lower), self.upper)

    def _secant(self, rise: np.ndarray, run: np.ndarray) -> np.ndarray:
        return np.where(run > _NARROW, rise / np.maximum(run, _NARROW), self.chord)

    def line(self, under: np.ndarray, alpha: np.ndarray | float) -> BoundingLine:
        """Return a line that is under the curve where `under` is true, and over it elsewhere.

        `alpha` chooses the slope, from 0 for the flattest useful one to 1 for the steepest.
        """
        slope_range = np.where(under, self.slope_range[1], self.slope_range[0])
        slope = np.where(under, self.flattest[1], self.flattest[0]) + alpha * slope_range
        return BoundingLine(slope, *self.touching(under, slope), slope_range)

    def touching(self, under: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset of the nearest line with this slope, and the input at which it touches the curve.

        The line stays under the activation curve where `under` is true, and over it elsewhere.
        """
        tangents = ((point, self.curve(point)) for point in map(self.within, self.curve.tangents(slope)))
        (touch, value), others = self.corners[0], [*self.corners[1:], *tangents]
        sign = under.astype(slope.dtype) * 2 - 1  # With a sign of -1, the minimum below becomes a maximum.
        lowest = sign * (value - slope * touch)
        for point, value in others:
            height = sign * (value - slope * point)
            touch, lowest = np.where(height < lowest, point, touch), np.minimum(height, lowest)
        return sign * lowest, touch

    def chord_alpha(self) -> np.ndarray:
        """Return the alpha at which the line under the curve is parallel to the chord."""
        return np.clip((self.chord - self.flattest[1]) / np.maximum(self.slope_range[1], _NARROW), 0, 1)

    def crown_alpha(self, under: np.ndarray) -> np.ndarray:
        """Return CROWN's choice of slope: that of the line nearest to the curve in the middle of each neuron's range.

        It is given as an alpha, from 0 for the flattest useful slope to 1 for the steepest. The line is under the curve
        where `under` is true, and over it elsewhere.
        """
        alphas = np.linspace(0, 1, 5 if self.curve.is_smooth else 2)
        middle = (self.lower + self.upper) / 2
        best = []  # This gets the choice for the line over the curve, and then that for the line under it.
        for is_under, sign in ((np.False_, -1), (np.True_, 1)):
            lines = (self.line(np.asarray(is_under), float(alpha)) for alpha in alphas)
            heights = [sign * (line.slope * middle + line.offset) for line in lines]
            best.append(alphas[np.argmax(heights, axis=0)].astype(middle.dtype))
        return np.where(under | (self.slope_range[0] <= _NARROW), best[1], best[0])

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """Return an offset and a distance, such that the curve stays within that distance of `chord * z + offset`."""
        low, high = (self.touching(np.asarray(under), self.chord)[0] for under in (True, False))
        return (high + low) / 2, (high - low) / 2
