"""Projected gradient ascent with momentum and a step size for each example (APGD; Croce and Hein, 2020)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ecoc_keras.attacks.region import Region, per_example
from ecoc_keras.attacks.surrogates import Reading

# The points, and which of the search's examples they belong to.
Probe = Callable[[np.ndarray, np.ndarray], Reading]
_MOMENTUM = 0.25
_ENOUGH_RISES = 0.75


@dataclass
class Best:
    """Each example's best point so far: any that fooled the model beats all that didn't."""

    points: np.ndarray
    value: np.ndarray
    merit: np.ndarray

    @classmethod
    def starting_at(cls, points: np.ndarray) -> "Best":
        return cls(points.copy(), np.full(len(points), -np.inf), np.full(len(points), -np.inf))

    @property
    def fooled(self) -> np.ndarray:
        return self.merit >= 0

    def offer(self, rows: np.ndarray, points: np.ndarray, value: np.ndarray, merit: np.ndarray) -> None:
        by_merit = (merit >= 0) | self.fooled[rows]
        better = np.where(by_merit, merit > self.merit[rows], value > self.value[rows])
        rows = rows[better]
        self.points[rows], self.value[rows], self.merit[rows] = points[better], value[better], merit[better]


def _checkpoints(steps: int) -> dict[int, int]:
    """The steps at which progress is reviewed, each with the number of steps since the review before."""
    reviews, step, gap = {}, 0, 0.22
    while step < steps:
        length = max(1, math.ceil(gap * steps))
        step += length
        reviews[step] = length
        gap = max(gap - 0.03, 0.06)
    return reviews


def apgd(probe: Probe, region: Region, start: np.ndarray, steps: int, first_stride: float = 1.0) -> Best:
    """Examples leave the search as soon as they are settled. A stride of 1 crosses the region."""
    best = Best.starting_at(start)
    reviews = _checkpoints(steps)
    rows, count = np.arange(len(region)), len(region)
    point = previous = peak = start
    peak_gradient = np.zeros_like(start)
    last_value = peak_value = reviewed_value = np.full(count, -np.inf)
    stride, rises, halved = np.full(count, first_stride, np.float32), np.zeros(count), np.ones(count, bool)
    for step in range(steps + 1):
        reading = probe(point, rows)
        best.offer(rows, point, reading.value, reading.merit)
        if step == steps or reading.settled.all():
            break
        gradient, higher = reading.gradient, reading.value > peak_value
        peak = np.where(per_example(higher), point, peak)
        peak_gradient = np.where(per_example(higher), gradient, peak_gradient)
        peak_value = np.where(higher, reading.value, peak_value)
        rises, last_value = rises + ((reading.value > last_value) & (step > 0)), reading.value
        if step in reviews:
            # Oscillating or stuck: go back to the peak and take smaller steps.
            halved = (rises < _ENOUGH_RISES * reviews[step]) | (~halved & (peak_value <= reviewed_value))
            stride = np.where(halved, stride / 2, stride)
            point, previous = (np.where(per_example(halved), peak, x) for x in (point, previous))
            gradient = np.where(per_example(halved), peak_gradient, gradient)
            rises, reviewed_value = np.zeros_like(rises), peak_value
        ahead = region.project(point + per_example(stride) * region.ascent(point, gradient))
        if step:
            ahead = region.project(point + (1 - _MOMENTUM) * (ahead - point) + _MOMENTUM * (point - previous))
        point, previous = ahead, point
        if reading.settled.any():
            left = np.flatnonzero(~reading.settled)
            region, rows = region.take(left), rows[left]
            point, previous, peak, peak_gradient = point[left], previous[left], peak[left], peak_gradient[left]
            last_value, peak_value, reviewed_value = last_value[left], peak_value[left], reviewed_value[left]
            stride, rises, halved = stride[left], rises[left], halved[left]
    return best


def aimed(loss: Callable[..., Reading], true: np.ndarray, aims: np.ndarray, counting: int) -> Probe:
    """One of the `Surrogates` losses as a probe for these examples."""
    return lambda points, rows: loss(points, true[rows], aims[rows], np.int32(counting))
