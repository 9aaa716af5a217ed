"""An L2 search for networks behind pixel ramps.

A gradient step spreads the budget over all pixels, and nearly all of it is lost on the ramps' flat parts.
This search buys whole crossings instead, the best gain for its cost first.
"""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.losses import read_once
from ecoc_keras.attacks.region import Region, per_example, size
from ecoc_keras.attacks.search_loop import Best, Goal

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def cross_ramps(classifier: Classifier, aim: Goal, region: Region, steps: int) -> Best:
    ramps = classifier.ramps

    def level(pixels: np.ndarray) -> np.ndarray:
        return np.mean([np.clip((pixels - low) / (high - low), 0, 1) for low, high in ramps], axis=0)

    edges = np.array(ramps, np.float32).ravel()
    best, rows = Best.starting_at(region.centre), np.arange(len(region))
    pixels = region.centre.reshape(len(region), -1, 1)
    rise_per_cost = (level(edges) - level(pixels)) / np.maximum((edges - pixels) ** 2, 1e-12)
    up, down = edges[rise_per_cost.argmax(axis=2)], edges[rise_per_cost.argmin(axis=2)]
    up_rate, down_rate = rise_per_cost.max(axis=2), rise_per_cost.min(axis=2)
    point, mean_gradient = region.centre, np.zeros_like(up)
    for _ in range(steps + 1):
        reading = read_once(classifier, aim.loss, point, aim.true[rows], aim.aims[rows], aim.counting)
        best.offer(rows, point, reading.value, reading.merit)
        gradient = np.nan_to_num(reading.gradient) / per_example(np.maximum(size(reading.gradient, "l2"), 1e-30))
        # Averaged over the iterates, since the newest gradient alone would just undo the last choice.
        mean_gradient[rows] += gradient.reshape(len(rows), -1)
        rows = rows[~reading.settled]
        if not len(rows):
            break
        pull, start = mean_gradient[rows], pixels[rows, :, 0]
        goal = np.where(pull > 0, up[rows], down[rows])
        worth = pull * np.where(pull > 0, up_rate[rows], down_rate[rows])
        order = np.argsort(-worth, axis=1)
        affordable = np.take_along_axis((goal - start) ** 2, order, axis=1).cumsum(axis=1) <= region.eps**2
        bought = np.take_along_axis(affordable, np.argsort(order, axis=1), axis=1) & (worth > 0)
        point = region.take(rows).project(np.where(bought, goal, start).reshape(-1, *region.centre.shape[1:]))
    return best
