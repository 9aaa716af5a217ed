"""Straight lines that stay under or over a curve, within each neuron's range.

Any slope is sound, since the line is then moved until it touches the curve. The slope only decides how tight it is.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ecoc_keras.bounds.curves import Curve

# A smooth curve is sampled at these shares of each range, to find the slopes that are worth trying.
_SHARES = (0.01, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.99)
_NARROW = 1e-6


class BoundingLine(NamedTuple):
    slope: np.ndarray
    offset: np.ndarray
    touch: np.ndarray  # The line meets the curve at this input.
    play: np.ndarray  # The steepest useful slope exceeds the flattest by this much.


class Relaxation:
    """The lines around one curve, for inputs from `lower` to `upper`.

    The arrays have a column for each neuron, and either one row or a row for each subproblem.
    """

    def __init__(self, curve: Curve, lower: np.ndarray, upper: np.ndarray) -> None:
        self.curve, self.lower, self.upper = curve, lower, upper
        self.corners = [(point, curve(point)) for point in (*map(self.within, curve.bends), lower, upper)]
        *inner, (_, first), (_, last) = self.corners
        self.chord = (last - first) / np.maximum(upper - lower, _NARROW)
        grid = (lower + share * (upper - lower) for share in _SHARES if curve.is_smooth)
        inner += [(point, curve(point)) for point in grid]
        rises = [self._secant(value - first, point - lower) for point, value in inner]
        falls = [self._secant(last - value, upper - point) for point, value in inner]
        # The useful slopes are those of the curve's envelopes. Index 0 is for lines over it, and 1 for lines under it.
        self.least = [reduce(np.minimum, slopes, self.chord) for slopes in (falls, rises)]
        self.play = [
            reduce(np.maximum, each, self.chord) - low for each, low in zip((rises, falls), self.least, strict=True)
        ]

    def within(self, points: np.ndarray | float) -> np.ndarray:
        """Clip these inputs to each neuron's range."""
        return np.minimum(np.maximum(points, self.lower), self.upper)

    def _secant(self, rise: np.ndarray, run: np.ndarray) -> np.ndarray:
        return np.where(run > _NARROW, rise / np.maximum(run, _NARROW), self.chord)

    def line(self, under: np.ndarray, turn: np.ndarray | float) -> BoundingLine:
        """Return a line that is under the curve where `under` is true, and over it elsewhere.

        `turn` chooses the slope, from 0 for the flattest useful one to 1 for the steepest.
        """
        play = np.where(under, self.play[1], self.play[0])
        slope = np.where(under, self.least[1], self.least[0]) + turn * play
        return BoundingLine(slope, *self.touching(under, slope), play)

    def touching(self, under: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset of the nearest line with this slope, and the input at which it touches the curve."""
        tangents = ((point, self.curve(point)) for point in map(self.within, self.curve.tangents(slope)))
        (touch, value), others = self.corners[0], [*self.corners[1:], *tangents]
        sign = under.astype(slope.dtype) * 2 - 1
        lowest = sign * (value - slope * touch)
        for point, value in others:
            height = sign * (value - slope * point)
            touch, lowest = np.where(height < lowest, point, touch), np.minimum(height, lowest)
        return sign * lowest, touch

    def first_turn(self, under: np.ndarray) -> np.ndarray:
        """Return the turn of the line that is nearest to the curve in the middle of the range, as CROWN chooses it."""
        turns, middle, best = np.linspace(0, 1, 5 if self.curve.is_smooth else 2), (self.lower + self.upper) / 2, []
        for side, sign in ((np.False_, -1), (np.True_, 1)):
            lines = (self.line(np.asarray(side), float(turn)) for turn in turns)
            heights = [sign * (line.slope * middle + line.offset) for line in lines]
            best.append(turns[np.argmax(heights, axis=0)].astype(middle.dtype))
        return np.where(under | (self.play[0] <= _NARROW), best[1], best[0])

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """Return an offset and a distance, such that the curve stays within that distance of `chord * z + offset`."""
        low, high = (self.touching(np.asarray(under), self.chord)[0] for under in (True, False))
        return (high + low) / 2, (high - low) / 2
