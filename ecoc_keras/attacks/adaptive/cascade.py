"""Stages of attack that each see only the examples that survived all before."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ecoc_keras.attacks import losses
from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.adaptive.momentum_attack import coast
from ecoc_keras.attacks.adaptive.ramp_crossings import cross_ramps
from ecoc_keras.attacks.adaptive.square import square
from ecoc_keras.attacks.hidden_gradients import plateau_share
from ecoc_keras.attacks.losses import nearest_rivals, one_hot
from ecoc_keras.attacks.paper.pgd_steps import sign_steps
from ecoc_keras.attacks.region import Region
from ecoc_keras.attacks.search_loop import Best, Goal
from ecoc_keras.coding.decodings import LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST
from ecoc_keras.measurement.base import Batch

_RESTARTED_TARGETS = 3
# The mistakes that more effort finds are nearly all among the few examples that came closest to one.
_CLOSEST_SHARE = 0.05
_FRESH_RUNS = (LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST) * 2
_LONG_RUN = 5
_FAINT_PLATEAU = 0.1  # about twice the share that a model without one has


class Effort(NamedTuple):
    steps: int
    targets: int
    restarts: int
    queries: int
    pgd_steps: int


class Cascade:
    """With `wanted` classes, an example is broken only when the model names its one."""

    def __init__(self, batch: Batch, region: Region, effort: Effort, wanted: np.ndarray | None = None) -> None:
        self.batch, self.region, self.effort, self.wanted = batch, region, effort, wanted
        self.classifier, self.code = batch.classifier, batch.classifier.code
        self.true = one_hot(batch.labels, self.code)
        self.rivals = 1 - self.true if wanted is None else one_hot(wanted, self.code)
        self.points = batch.images.copy()
        # Stages climb different surrogates, so across them only the real decoder's merit can rank points.
        self.nearest = Best.starting_at(batch.images)
        self.broken_by = np.full(len(batch.labels), "", "U10")
        self.focus = np.arange(len(batch.labels))  # the stages leave all other examples alone
        self.record("clean", self.alive, batch.images)

    @property
    def alive(self) -> np.ndarray:
        return self.focus[self.broken_by[self.focus] == ""]

    @cached_property
    def has_plateau(self) -> bool:
        return plateau_share(self.batch) >= _FAINT_PLATEAU

    def by_closeness(self) -> np.ndarray:
        """The survivors, from the one that came nearest to a mistake."""
        rows = self.alive
        return rows[np.argsort(-self.nearest.merit[rows], kind="stable")]

    def record(self, stage: str, rows: np.ndarray, points: np.ndarray) -> None:
        self.points[rows] = points
        decisions = self.classifier.forward(points)
        if self.wanted is None:
            self.broken_by[rows[~decisions.correct(self.batch.labels[rows])]] = stage
        else:
            self.broken_by[rows[decisions.correct(self.wanted[rows])]] = stage

    def keep(self, stage: str, rows: np.ndarray, best: Best) -> Best:
        """Returns `best` with a row for every example of the batch."""
        self.nearest.offer(rows, best.points, best.merit, best.merit)
        self.record(stage, rows, best.points)
        reached = Best.starting_at(self.points)
        reached.offer(rows, best.points, best.value, best.merit)
        return reached

    def goal(self, aims: np.ndarray, counting: int) -> Goal:
        return Goal(losses.margin if self.wanted is None else losses.toward, self.true, aims, counting)

    def attempt(self, stage: str, goal: Goal, search: Callable[..., Best], start: np.ndarray | None = None) -> Best:
        """One search on the survivors, from `start` or from random points."""
        if not len(rows := self.alive):
            return Best.starting_at(self.points)
        self.batch.report(f"{stage}, {len(rows)} left")
        region = self.region.take(rows)
        origin = region.sample(self.batch.rng) if start is None else start[rows]
        return self.keep(stage, rows, search(self.classifier, goal.take(rows), region, origin))

    def climb(
        self,
        stage: str,
        aims: np.ndarray,
        counting: int,
        start: np.ndarray | None = None,
        *,
        stride: float = 1.0,
        steps: int = 0,
        loss: losses.Loss | None = None,
    ) -> Best:
        goal, search = self.goal(aims, counting), partial(apgd, steps=steps or self.effort.steps, stride=stride)
        return self.attempt(stage, goal._replace(loss=loss or goal.loss), search, start)

    def gradient_stages(self) -> None:
        self.bypass_stage(self.effort.steps)
        if self.wanted is not None:
            for counting in (LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST):
                self.climb("targeted", self.rivals, counting)
            return
        self.climb("untargeted", self.rivals, LINEAR)
        rivals = nearest_rivals(self.batch, self.effort.targets)
        self.crossing_stage(rivals, self.effort.steps)
        self.restart_stage(rivals, self.targeted_stage(rivals, self.effort.steps))

    def decoded_stage(self) -> None:
        """The surrogates weigh bits otherwise than the decoder does, and so pass by some mistakes that it leads to."""
        if self.code.decoding.counts_exactly or self.wanted is not None:
            return
        climb = partial(self.climb, "decoded", counting=LINEAR, loss=losses.decoded_margin)
        rivals = nearest_rivals(self.batch, self.effort.targets)
        reached = [climb(one_hot(rival, self.code)) for rival in rivals.T]
        for aims, points in [*self.closest_targets(rivals, reached, 2), (self.rivals, self.nearest.points)]:
            climb(aims, start=points, stride=0.25)

    def bypass_stage(self, steps: int) -> None:
        """Where dense layers hold the logits on a plateau, only the layers before them show the way."""
        if not len(self.alive) or not self.has_plateau:
            return
        rivals = nearest_rivals(self.batch, self.effort.targets).T
        for aims in (one_hot(rival, self.code) for rival in rivals) if self.wanted is None else [self.rivals]:
            goal = self.goal(aims, UNTIL_FLIPPED)
            self.attempt("bypass", goal._replace(loss=losses.Bypassing(goal.loss)), partial(coast, steps=steps))

    def crossing_stage(self, rivals: np.ndarray, steps: int) -> None:
        for rival in rivals.T if self.region.norm == "l2" and self.classifier.ramps != [(0, 1)] else ():
            if len(rows := self.alive):
                goal = self.goal(one_hot(rival, self.code), UNTIL_FLIPPED).take(rows)
                self.keep("crossings", rows, cross_ramps(self.classifier, goal, self.region.take(rows), steps))

    def targeted_stage(self, rivals: np.ndarray, steps: int) -> list[Best]:
        return [self.climb("targeted", one_hot(rival, self.code), UNTIL_FLIPPED, steps=steps) for rival in rivals.T]

    def closest_targets(
        self, rivals: np.ndarray, reached: list[Best], count: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The aims that came closest, each with the points that they reached."""
        points, everyone = np.stack([each.points for each in reached]), np.arange(len(rivals))
        choices = np.argsort([-each.value for each in reached], axis=0, kind="stable")[:count]
        return [(one_hot(rivals[everyone, choice], self.code), points[choice, everyone]) for choice in choices]

    def restart_stage(self, rivals: np.ndarray, reached: list[Best]) -> None:
        closest = self.closest_targets(rivals, reached, _RESTARTED_TARGETS)
        for restart in range(self.effort.restarts):
            for aims, points in closest:
                if restart == 0:
                    # Half of the differing bits are enough, so give up on the stubborn ones and finish the weak.
                    self.climb("restarts", aims, WEAKEST_FIRST, points, stride=0.25)
                else:
                    self.climb("restarts", aims, (WEAKEST_FIRST, LINEAR, UNTIL_FLIPPED)[restart % 3])

    def square_stage(self, queries: int) -> Best:
        if not (queries and len(rows := self.alive)):
            return Best.starting_at(self.points)
        self.batch.report(f"square, {len(rows)} left")
        goal = self.goal(self.rivals, WEAKEST_FIRST).take(rows)
        return self.keep("square", rows, square(self.classifier, goal, self.region.take(rows), queries, self.batch.rng))

    def polish_stage(self, corners: np.ndarray, strides: tuple[float, ...], steps: int) -> None:
        """Square crosses flat ground but makes only coarse moves, so gradients take over where it ends."""
        nearest = nearest_rivals(replace(self.batch, images=corners), 1)[:, 0]
        aims = one_hot(nearest, self.code) if self.wanted is None else self.rivals
        for stride in strides:
            self.climb("polish", aims, WEAKEST_FIRST, corners, stride=stride, steps=steps)

    def closest_stage(self) -> None:
        whole = self.focus
        self.focus = self.by_closeness()[: math.ceil(_CLOSEST_SHARE * len(self.points))]
        for _ in range(self.effort.restarts):
            for counting in _FRESH_RUNS:
                self.climb("closest", self.rivals, counting)
            self.bypass_stage(self.effort.steps)
            steps = _LONG_RUN * self.effort.steps
            self.climb("closest", self.rivals, WEAKEST_FIRST, self.nearest.points, stride=0.5, steps=steps)
        self.focus = whole

    def papers_stage(self) -> None:
        rows, steps = self.alive, self.effort.pgd_steps
        if len(rows) and self.region.norm == "linf" and steps and self.wanted is None:
            self.batch.report(f"the paper's PGD, {len(rows)} left")
            goal = Goal(losses.papers_loss, self.true, self.rivals, LINEAR).take(rows)
            whole = Region.around(self.batch.images[rows], "linf", self.region.eps)
            self.keep("pgd", rows, sign_steps(self.classifier, goal, whole, steps, self.batch.rng))

    def search_fully(self) -> None:
        self.gradient_stages()
        self.decoded_stage()
        if self.effort.queries and len(self.alive):
            self.polish_stage(self.square_stage(self.effort.queries).points, (0.25, 1.0), self.effort.steps)

    def run(self) -> None:
        """Every stage on every survivor."""
        self.search_fully()
        self.closest_stage()
        self.papers_stage()
