"""The compiled loop that our searches share, so that a search such as APGD has to define only its update rule.

The loop runs on the device. It keeps each example's best point, and drops the examples that are clearly misclassified.
A point is an image of the region that is being searched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ecoc_keras import backend
from ecoc_keras.attacks.losses import BypassingLoss, Loss, LossOutputs
from ecoc_keras.attacks.region import Region, per_example
from ecoc_keras.backend import Tensor, ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

type State = dict[str, Tensor]
# An update rule takes one step of a search, and returns the entries of the state that change.
type UpdateRule = Callable[[Iteration], State]


class Goal(NamedTuple):
    """What a search maximises: a loss from `losses`, and the arguments that the loss takes besides the logits."""

    loss: Loss
    true_classes: np.ndarray
    targets: np.ndarray
    counting: int

    def take(self, rows: np.ndarray) -> Goal:
        return self._replace(true_classes=self.true_classes[rows], targets=self.targets[rows])


class LossValues(NamedTuple):
    """A loss, evaluated at one point for each example.

    Attributes:
        loss: The value that the search maximises. Values of different losses can't be compared.
        merit: How well the point fools the real decoder. It is negative if the model is still right, and otherwise
            0 or more. For most losses it is the best wrong class's score minus that of the true class.
        is_done: Whether the model is fooled so clearly that rounding can't undo it, so that the search can stop.
        gradient: The gradient of `loss` with respect to the pixels, if it was asked for.
    """

    loss: Tensor
    merit: Tensor
    is_done: Tensor
    gradient: Tensor = None


@dataclass
class BestPoints:
    """Each example's best point so far, with its loss and merit.

    A point that fools the model beats any that doesn't. Two that fool it are compared by merit, and others by loss.
    """

    points: np.ndarray
    loss: np.ndarray
    merit: np.ndarray

    @classmethod
    def starting_at(cls, points: np.ndarray) -> BestPoints:
        """Hold these points until any other is offered."""
        return cls(points.copy(), *np.full((2, len(points)), -np.inf, np.float32))

    def offer(self, rows: np.ndarray, points: np.ndarray, loss: np.ndarray, merit: np.ndarray) -> None:
        """Take a new point for each of the examples `rows`, and keep those that beat the example's best."""
        better = _is_better(np, loss, merit, self.loss[rows], self.merit[rows])
        rows = rows[better]
        self.points[rows], self.loss[rows], self.merit[rows] = points[better], loss[better], merit[better]


@dataclass(frozen=True)
class Iteration:
    """What an update rule is given for one step.

    Attributes:
        index: The number of this step, from 0.
        scheduled: This step's entry of each array in the search's schedule, such as a step size.
        region: The images that are allowed.
        state: The search's own tensors, each with a row for each example.
        evaluate: Evaluates the loss at some points, and keeps those that are the best so far. Call it exactly once.
    """

    index: Tensor
    scheduled: State
    region: Region
    state: State
    evaluate: Callable[[Tensor], LossValues]


def run_search(
    classifier: Classifier,
    rule: UpdateRule,
    goal: Goal,
    region: Region,
    state: State,
    schedule: State,
    *,
    gradient: bool,
) -> BestPoints:
    """Apply an update rule step after step, and return the best point that it evaluated for each example.

    Args:
        state: The rule's first state, as arrays with a row for each example. "point" holds the starting images.
        schedule: Arrays with an entry for each step, which all examples share. Their length is the number of steps.
        gradient: Whether the rule needs the loss's gradient.
    """
    loop = classifier.kept(_loop_compiler(rule, goal.loss, region.norm, gradient))
    start = BestPoints.starting_at(state["point"])
    # Whatever has a row for each example goes into the state, so that the loop drops finished examples from it too.
    state = state | {"best_points": start.points, "best_loss": start.loss, "best_merit": start.merit}
    state |= {
        "centre": region.centre,
        "lower": region.lower,
        "upper": region.upper,
        "eps": region.eps.astype(np.float32),
    }
    state |= {"true_classes": goal.true_classes, "targets": goal.targets}
    shared = schedule | {"counting": np.int32(goal.counting)}
    steps = len(next(iter(schedule.values())))
    return BestPoints(*loop(state, shared, steps, ("best_points", "best_loss", "best_merit")))


def evaluate_once(classifier: Classifier, goal: Goal, points: np.ndarray) -> LossValues:
    """Return the goal's loss and its gradient at these points as NumPy arrays, outside any search loop."""
    evaluate = classifier.kept(_loss_compiler(goal.loss))
    return LossValues(*evaluate(points, goal.true_classes, goal.targets, np.int32(goal.counting)))


@cache
def _loss_compiler(loss: Loss) -> Callable[[Classifier], Callable[..., list[np.ndarray]]]:
    """Return a function that compiles, for a classifier, one evaluation of this loss and its gradient.

    `Classifier.kept` recognises compiled code by the function that compiled it, so the cache makes the same loss give
    the very same function.
    """

    def compile_for(classifier: Classifier) -> Callable[..., list[np.ndarray]]:
        return backend.compile_batched(_loss_of_images(classifier, loss, gradient=True), classifier.network)

    return compile_for


@cache
def _loop_compiler(rule: UpdateRule, loss: Loss, norm: str, gradient: bool) -> Callable[[Classifier], Any]:
    """Return a function that compiles, for a classifier, the search loop that repeats this update rule.

    Each step also records each example's best point so far. `Classifier.kept` recognises a compiled loop by the
    function that compiled it, so the cache makes the same arguments give the very same function.
    """

    def compile_for(classifier: Classifier) -> Any:
        loss_at = _loss_of_images(classifier, loss, gradient=gradient)

        def step(index: Tensor, state: State, shared: State) -> State:
            best: State = {}

            def evaluate(points: Tensor) -> LossValues:
                found = loss_at(points, state["true_classes"], state["targets"], shared["counting"])
                better = _is_better(ops, found.loss, found.merit, state["best_loss"], state["best_merit"])
                better &= ~state["done"]
                best["best_points"] = ops.where(per_example(better), points, state["best_points"])
                best["best_loss"] = ops.where(better, found.loss, state["best_loss"])
                best["best_merit"] = ops.where(better, found.merit, state["best_merit"])
                best["done"] = state["done"] | found.is_done
                return found

            region = Region(state["centre"], state["lower"], state["upper"], norm, state["eps"])
            # The scalars in `shared` are constants. Its other arrays are schedules, with an entry for each step.
            scheduled = {name: ops.take(array, index, axis=0) for name, array in shared.items() if len(array.shape)}
            changes = rule(Iteration(index, scheduled, region, state, evaluate))
            return state | changes | best

        return backend.search_loop(step, classifier.network)

    return compile_for


def _loss_of_images(classifier: Classifier, loss: Loss, *, gradient: bool) -> Callable[..., LossValues]:
    """Return a function of (points, true_classes, targets, counting) that runs the network and then the loss.

    The points are images, and the other arguments go to the loss. The network runs with a faster version of its ELUs.
    For a `BypassingLoss`, part of the gradient also skips the hidden dense layers' activations, which may be saturated.
    """
    from ecoc_keras.graphs.activation_swaps import leaky_gradients, quick_elu

    leaking_layers = classifier.hidden_dense_layers if isinstance(loss, BypassingLoss) else []

    def loss_at(points: Tensor, *arguments: Tensor) -> LossValues:
        def outputs(images: Tensor) -> LossOutputs:
            return loss(classifier.code, classifier.logits(images), *arguments)

        with quick_elu(classifier.network), leaky_gradients(leaking_layers):
            return LossValues(*(backend.with_gradient(outputs, points) if gradient else outputs(points)))

    return loss_at


def _is_better(xp: Any, loss: Tensor, merit: Tensor, old_loss: Tensor, old_merit: Tensor) -> Tensor:
    """Compare points by merit if either fools the model, and otherwise by loss. `xp` is NumPy or `keras.ops`."""
    return xp.where((merit >= 0) | (old_merit >= 0), merit > old_merit, loss > old_loss)
