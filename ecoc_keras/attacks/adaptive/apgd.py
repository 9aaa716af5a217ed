"""APGD (Croce and Hein, 2020): projected gradient ascent with momentum, and a step size that adapts to each example.

With P the projection onto the region, and s the steepest step at x times the example's step size:

    z      = P(x + s)
    x_next = P(x + 0.75 (z - x) + 0.25 (x - x_previous))

At some checkpoints, an example whose loss oscillates or has stalled halves its step size, and returns to its peak: the
point with its highest loss so far.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, per_example
from ecoc_keras.attacks.search_loop import BestPoints, Goal, Iteration, State, run_search
from ecoc_keras.backend import ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_MOMENTUM = 0.25
# The loss is oscillating if it rose in less than this share of the steps since the last checkpoint.
_ENOUGH_RISES = 0.75


def apgd(
    classifier: Classifier, goal: Goal, region: Region, start: np.ndarray, steps: int, step_size: float = 1.0
) -> BestPoints:
    """Maximise the goal's loss from the images `start`. `step_size` is the first, as a share of the region's width."""
    count = len(region)
    no_loss_yet = np.full(count, -np.inf, np.float32)
    state = {
        "point": start,
        "previous_point": start,
        "previous_loss": no_loss_yet,
        "peak": start,
        "peak_gradient": np.zeros_like(start),
        "peak_loss": no_loss_yet,
        "peak_loss_at_checkpoint": no_loss_yet,
        "halved_at_checkpoint": np.ones(count, bool),
        "rises": np.zeros(count, np.float32),
        "step_size": np.full(count, step_size, np.float32),
    }
    return run_search(classifier, _step, goal, region, state, {"interval": _checkpoint_intervals(steps)}, gradient=True)


def _checkpoint_intervals(steps: int) -> np.ndarray:
    """Return for each step the number of steps since the last checkpoint if it is one itself, and otherwise zero.

    As in the paper, the first interval is 22% of the steps, and each later one is 3 points shorter, down to 6%.
    """
    intervals = np.zeros(2 * steps + 1, np.float32)
    step, share = 0, 0.22
    while step < steps:
        length = max(1, math.ceil(share * steps))
        step += length
        intervals[step] = length
        share = max(share - 0.03, 0.06)
    return intervals[: steps + 1]


def _step(iteration: Iteration) -> State:
    """Take one step of APGD. An example's peak is the point with its highest loss so far."""
    old, region, interval = iteration.state, iteration.region, iteration.scheduled["interval"]
    found = iteration.evaluate(old["point"])

    is_new_peak = found.loss > old["peak_loss"]
    peak = ops.where(per_example(is_new_peak), old["point"], old["peak"])
    peak_gradient = ops.where(per_example(is_new_peak), found.gradient, old["peak_gradient"])
    peak_loss = ops.where(is_new_peak, found.loss, old["peak_loss"])
    rises = old["rises"] + ops.cast((found.loss > old["previous_loss"]) & (iteration.index > 0), "float32")

    # At a checkpoint, an example that oscillates or has stalled goes back to its peak, and takes smaller steps.
    is_checkpoint = interval > 0
    oscillates = rises < _ENOUGH_RISES * interval
    has_stalled = ~old["halved_at_checkpoint"] & (peak_loss <= old["peak_loss_at_checkpoint"])
    halves = is_checkpoint & (oscillates | has_stalled)
    step_size = ops.where(halves, old["step_size"] / 2, old["step_size"])
    point = ops.where(per_example(halves), peak, old["point"])
    previous_point = ops.where(per_example(halves), peak, old["previous_point"])
    gradient = ops.where(per_example(halves), peak_gradient, found.gradient)

    ahead = region.project(point + per_example(step_size) * region.steepest_step(point, gradient))
    momentum = ops.where(iteration.index > 0, _MOMENTUM, 0.0)
    return {
        "point": region.project(point + (1 - momentum) * (ahead - point) + momentum * (point - previous_point)),
        "previous_point": point,
        "previous_loss": found.loss,
        "peak": peak,
        "peak_gradient": peak_gradient,
        "peak_loss": peak_loss,
        "peak_loss_at_checkpoint": ops.where(is_checkpoint, peak_loss, old["peak_loss_at_checkpoint"]),
        "halved_at_checkpoint": ops.where(is_checkpoint, halves, old["halved_at_checkpoint"]),
        "rises": ops.where(is_checkpoint, 0.0, rises),
        "step_size": step_size,
    }
