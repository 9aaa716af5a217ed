"""What the searches share: a loop on the device that keeps each example's best point, and drops the settled ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ecoc_keras import backend
from ecoc_keras.attacks.losses import Loss, Reading, reader
from ecoc_keras.attacks.region import Region, per_example
from ecoc_keras.backend import Tensor, ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

State = dict[str, Tensor]  # a row for each example


class Goal(NamedTuple):
    """What to climb: a loss, each example's one-hot true class and mask of classes to aim at, and how to count bits."""

    loss: Loss
    true: np.ndarray
    aims: np.ndarray
    counting: int

    def take(self, rows: np.ndarray) -> Goal:
        return self._replace(true=self.true[rows], aims=self.aims[rows])


@dataclass
class Best:
    """Each example's best point so far: any that fooled the model beats all that didn't."""

    points: np.ndarray
    value: np.ndarray
    merit: np.ndarray

    @classmethod
    def starting_at(cls, points: np.ndarray) -> Best:
        return cls(points.copy(), *np.full((2, len(points)), -np.inf, np.float32))

    def offer(self, rows: np.ndarray, points: np.ndarray, value: np.ndarray, merit: np.ndarray) -> None:
        better = _is_better(np, value, merit, self.value[rows], self.merit[rows])
        rows = rows[better]
        self.points[rows], self.value[rows], self.merit[rows] = points[better], value[better], merit[better]


def _is_better(xp: Any, value: Tensor, merit: Tensor, old_value: Tensor, old_merit: Tensor) -> Tensor:
    return xp.where((merit >= 0) | (old_merit >= 0), merit > old_merit, value > old_value)


@dataclass(frozen=True)
class Turn:
    """One step of a search, as its rule sees it. `plan` has that step's row of each array that all examples share."""

    index: Tensor
    plan: State
    region: Region
    state: State
    read: Callable[[Tensor], Reading]  # call it once


# Returns the entries of the state that change.
Rule = Callable[[Turn], State]


@cache
def _compiler(rule: Rule, loss: Loss, norm: str, gradient: bool) -> Callable[[Classifier], Any]:
    def compile_for(classifier: Classifier) -> Any:
        read_at = reader(classifier, loss, gradient=gradient)

        def step(index: Tensor, state: State, shared: State) -> State:
            kept: State = {}

            def read(points: Tensor) -> Reading:
                found = read_at(points, state["true"], state["aims"], shared["counting"])
                better = _is_better(ops, found.value, found.merit, state["best_value"], state["best_merit"])
                better &= ~state["done"]
                kept["best_points"] = ops.where(per_example(better), points, state["best_points"])
                kept["best_value"] = ops.where(better, found.value, state["best_value"])
                kept["best_merit"] = ops.where(better, found.merit, state["best_merit"])
                kept["done"] = state["done"] | found.settled
                return found

            region = Region(state["centre"], state["lower"], state["upper"], norm, shared["eps"])
            plan = {name: ops.take(rows, index, axis=0) for name, rows in shared.items() if len(rows.shape)}
            return state | rule(Turn(index, plan, region, state, read)) | kept

        return backend.search_loop(step, classifier.network)

    return compile_for


def search(
    classifier: Classifier, rule: Rule, goal: Goal, region: Region, state: State, plan: State, *, gradient: bool
) -> Best:
    """Take a step for each row of the arrays in `plan`. `state` has at least the first `point`."""
    loop = classifier.kept(_compiler(rule, goal.loss, region.norm, gradient))
    start = Best.starting_at(state["point"])
    state = state | {"best_points": start.points, "best_value": start.value, "best_merit": start.merit}
    state |= {
        "centre": region.centre,
        "lower": region.lower,
        "upper": region.upper,
        "true": goal.true,
        "aims": goal.aims,
    }
    shared = plan | {"eps": np.float32(region.eps), "counting": np.int32(goal.counting)}
    steps = len(next(iter(plan.values())))
    return Best(*loop(state, shared, steps, ("best_points", "best_value", "best_merit")))
