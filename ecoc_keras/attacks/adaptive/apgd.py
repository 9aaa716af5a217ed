"""Projected gradient ascent with momentum and a step size for each example (APGD; Croce and Hein, 2020)."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, per_example
from ecoc_keras.attacks.search_loop import Best, Goal, State, Turn, search
from ecoc_keras.backend import ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_MOMENTUM = 0.25
_ENOUGH_RISES = 0.75


def _reviews(steps: int) -> np.ndarray:
    """At each step where progress is reviewed, the number of steps since the review before; elsewhere zero."""
    lengths, step, gap = np.zeros(2 * steps + 1, np.float32), 0, 0.22
    while step < steps:
        length = max(1, math.ceil(gap * steps))
        step += length
        lengths[step] = length
        gap = max(gap - 0.03, 0.06)
    return lengths[: steps + 1]


def _step(turn: Turn) -> State:
    old, region, reviewing = turn.state, turn.region, turn.plan["review"] > 0
    reading = turn.read(old["point"])
    higher = reading.value > old["peak_value"]
    peak = ops.where(per_example(higher), old["point"], old["peak"])
    peak_gradient = ops.where(per_example(higher), reading.gradient, old["peak_gradient"])
    peak_value = ops.where(higher, reading.value, old["peak_value"])
    rises = old["rises"] + ops.cast((reading.value > old["last_value"]) & (turn.index > 0), "float32")
    # Oscillating or stuck: go back to the peak and take smaller steps.
    stuck = ~old["halved"] & (peak_value <= old["reviewed_value"])
    halving = reviewing & ((rises < _ENOUGH_RISES * turn.plan["review"]) | stuck)
    stride = ops.where(halving, old["stride"] / 2, old["stride"])
    point, previous = (ops.where(per_example(halving), peak, old[name]) for name in ("point", "previous"))
    gradient = ops.where(per_example(halving), peak_gradient, reading.gradient)
    ahead = region.project(point + per_example(stride) * region.ascent(point, gradient))
    momentum = ops.where(turn.index > 0, _MOMENTUM, 0.0)
    return {
        "point": region.project(point + (1 - momentum) * (ahead - point) + momentum * (point - previous)),
        "previous": point,
        "peak": peak,
        "peak_gradient": peak_gradient,
        "peak_value": peak_value,
        "last_value": reading.value,
        "reviewed_value": ops.where(reviewing, peak_value, old["reviewed_value"]),
        "rises": ops.where(reviewing, 0.0, rises),
        "halved": ops.where(reviewing, halving, old["halved"]),
        "stride": stride,
    }


def apgd(
    classifier: Classifier, goal: Goal, region: Region, start: np.ndarray, steps: int, stride: float = 1.0
) -> Best:
    """A first `stride` of 1 crosses the region."""
    count = len(region)
    state = dict.fromkeys(("point", "previous", "peak"), start) | {"peak_gradient": np.zeros_like(start)}
    state |= dict.fromkeys(("peak_value", "last_value", "reviewed_value"), np.full(count, -np.inf, np.float32))
    state |= {
        "rises": np.zeros(count, np.float32),
        "halved": np.ones(count, bool),
        "stride": np.full(count, stride, np.float32),
    }
    return search(classifier, _step, goal, region, state, {"review": _reviews(steps)}, gradient=True)
