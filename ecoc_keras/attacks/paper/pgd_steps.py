"""Plain PGD as the paper runs it, but on any backend, and keeping every point that fools the model."""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, sign
from ecoc_keras.attacks.search_loop import Best, Goal, State, Turn, search

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def paper_step_size(eps: float) -> float:
    """CleverHans's default, unless the budget is too small for it."""
    return min(0.05, 2 / 3 * eps)


def _step(turn: Turn) -> State:
    point = turn.state["point"]
    return {"point": turn.region.project(point + turn.plan["size"] * sign(turn.read(point).gradient))}


def sign_steps(classifier: Classifier, goal: Goal, region: Region, steps: int, rng: np.random.Generator) -> Best:
    start = region.project(region.centre + rng.uniform(-region.eps, region.eps, region.centre.shape))
    plan = {"size": np.full(steps + 1, paper_step_size(region.eps), np.float32)}
    return search(classifier, _step, goal, region, {"point": start}, plan, gradient=True)
