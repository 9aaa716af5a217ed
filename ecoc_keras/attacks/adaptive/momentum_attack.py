"""Gradient ascent with momentum, like the momentum iterative method (Dong et al., 2018), but with shrinking steps.

    velocity = 0.5 velocity + gradient / |gradient|
    x        = the projection of x + step size * (the steepest step along velocity)

Unlike APGD it never returns to an earlier point, so it can cross ground on which the loss is flat or falls.
"""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, norm_of, per_example
from ecoc_keras.attacks.search_loop import BestPoints, Goal, Iteration, State, run_search
from ecoc_keras.backend import ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_MOMENTUM = 0.5
# The step size falls in a straight line from this share of the region's width to zero.
_FIRST_STEP_SIZE = 0.5


def momentum_attack(classifier: Classifier, goal: Goal, region: Region, start: np.ndarray, steps: int) -> BestPoints:
    """Maximise the goal's loss from the images `start`, and return each example's best point."""
    state = {"point": start, "velocity": np.zeros_like(start)}
    schedule = {"step_size": np.linspace(_FIRST_STEP_SIZE, 0, steps + 1, dtype=np.float32)}
    return run_search(classifier, _step, goal, region, state, schedule, gradient=True)


def _step(iteration: Iteration) -> State:
    """Add the normalised gradient to the decaying velocity, and step along that within the allowed region."""
    point, region = iteration.state["point"], iteration.region
    gradient = iteration.evaluate(point).gradient
    direction = gradient / per_example(ops.maximum(norm_of(gradient, "l2"), 1e-30))
    velocity = _MOMENTUM * iteration.state["velocity"] + direction
    step = iteration.scheduled["step_size"] * region.steepest_step(point, velocity)
    return {"point": region.project(point + step), "velocity": velocity}
