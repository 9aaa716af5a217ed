"""Ascent with momentum and steps that shrink on a schedule. Unlike APGD it never turns back, and so crosses dips."""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, per_example, size
from ecoc_keras.attacks.search_loop import Best, Goal, State, Turn, search
from ecoc_keras.backend import ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_MOMENTUM = 0.5
_FIRST_STRIDE = 0.5


def _step(turn: Turn) -> State:
    point, region = turn.state["point"], turn.region
    gradient = turn.read(point).gradient
    heading = _MOMENTUM * turn.state["heading"] + gradient / per_example(ops.maximum(size(gradient, "l2"), 1e-30))
    return {"point": region.project(point + turn.plan["stride"] * region.ascent(point, heading)), "heading": heading}


def coast(classifier: Classifier, goal: Goal, region: Region, start: np.ndarray, steps: int) -> Best:
    plan = {"stride": np.linspace(_FIRST_STRIDE, 0, steps + 1, dtype=np.float32)}
    return search(classifier, _step, goal, region, {"point": start, "heading": 0 * start}, plan, gradient=True)
