"""An L2 search for a network whose first layer is a `PixelRamp`.

Such a layer is flat except on a few steep ramps, so a pixel has an effect only if it moves far enough to cross one. A
gradient step spreads the budget over all pixels, and nearly all of it is lost on the flat parts. This search solves a
knapsack problem instead: it moves whole pixels to the end of a ramp, taking first those that gain most for their cost.
"""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, norm_of, per_example
from ecoc_keras.attacks.search_loop import BestPoints, Goal, evaluate_once

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def cross_ramps(classifier: Classifier, goal: Goal, region: Region, steps: int) -> BestPoints:
    """Maximise the goal's loss within an L2 budget, for a network that starts with a `PixelRamp`.

    That layer is flat except on a few steep ramps, so small moves are wasted. Each step chooses anew which pixels of
    the clean image to move to the end of a ramp, taking first those that gain most for their cost.
    """
    ramps = classifier.ramps

    def ramp_output(values: np.ndarray) -> np.ndarray:
        return np.mean([np.clip((values - low) / (high - low), 0, 1) for low, high in ramps], axis=0)

    # A move costs its squared length. For each pixel, find the ramp's end that raises the layer's output most for its
    # cost, and the one that lowers it most. These arrays have the shape (examples, pixels).
    ramp_ends = np.array(ramps, np.float32).ravel()
    pixels = region.centre.reshape(len(region), -1, 1)
    rise_per_cost = (ramp_output(ramp_ends) - ramp_output(pixels)) / np.maximum((ramp_ends - pixels) ** 2, 1e-12)
    raised, raising_rate = ramp_ends[rise_per_cost.argmax(axis=2)], rise_per_cost.max(axis=2)
    lowered, lowering_rate = ramp_ends[rise_per_cost.argmin(axis=2)], rise_per_cost.min(axis=2)

    best, rows = BestPoints.starting_at(region.centre), np.arange(len(region))
    points, gradient_sum = region.centre, np.zeros_like(raised)
    for _ in range(steps + 1):
        found = evaluate_once(classifier, goal.take(rows), points)
        best.offer(rows, points, found.loss, found.merit)
        # The gradients of all steps are summed, since the newest one alone would just undo the last choice.
        direction = np.nan_to_num(found.gradient) / per_example(np.maximum(norm_of(found.gradient, "l2"), 1e-30))
        gradient_sum[rows] += direction.reshape(len(rows), -1)
        rows = rows[~found.is_done]
        if not len(rows):
            break

        gradient, clean = gradient_sum[rows], pixels[rows, :, 0]
        moved = np.where(gradient > 0, raised[rows], lowered[rows])
        gain_per_cost = gradient * np.where(gradient > 0, raising_rate[rows], lowering_rate[rows])
        order = np.argsort(-gain_per_cost, axis=1)
        total_cost = np.take_along_axis((moved - clean) ** 2, order, axis=1).cumsum(axis=1)
        affordable = total_cost <= region.eps[rows, None] ** 2
        chosen = np.take_along_axis(affordable, np.argsort(order, axis=1), axis=1) & (gain_per_cost > 0)
        points = region.take(rows).project(np.where(chosen, moved, clean).reshape(-1, *region.centre.shape[1:]))
    return best
