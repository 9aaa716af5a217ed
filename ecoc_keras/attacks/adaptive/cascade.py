"""The adaptive attack's cascade: a series of searches, each on only the examples that survived all before it.

An example is *broken* once any search has found an image within its budget that the model gets wrong. The others are
*survivors*. An example's *rivals* are the wrong classes whose codewords are nearest to its logits.

These are the stages of a full search, under the names that a result gives in `broken_by`:

    bypass      Only if the logits lie on a plateau: follow a gradient that leaks past the dense layers' activations.
    untargeted  APGD against all wrong classes at once.
    crossings   Only for L2 behind a `PixelRamp`: spend the budget on moving whole pixels across a ramp.
    targeted    APGD towards each rival in turn.
    restarts    APGD again, towards the rivals that came closest to winning.
    decoded     APGD through the real decoder.
    square      The Square attack, which needs no gradient.
    polish      APGD from where the Square attack ended.
    closest     Many more runs of APGD, on only the few examples that came closest to a mistake.
    pgd         The paper's PGD, in case its different loss and steps find something more.

`Cascade.run_thorough` gives every survivor every stage. The module `standard_effort` finds nearly the same mistakes in
a fraction of the time, by choosing which examples get which stages.

Most stages maximise `losses.margin`, a sum over the bits in which the true and a wrong codeword differ. No one way of
counting those bits finds every mistake, so the stages take turns with three:

    LINEAR         Each logit counts as it is.
    UNTIL_FLIPPED  A bit counts less and less once it has flipped, so that the search turns to the others.
    WEAKEST_FIRST  Bits near zero count most, so that the search flips those and gives up on the stubborn ones.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ecoc_keras.attacks import losses
from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.adaptive.momentum_attack import momentum_attack
from ecoc_keras.attacks.adaptive.ramp_crossings import cross_ramps
from ecoc_keras.attacks.adaptive.square import square_attack
from ecoc_keras.attacks.hidden_gradients import plateau_share
from ecoc_keras.attacks.losses import nearest_rivals, one_hot
from ecoc_keras.attacks.paper.pgd import pgd_on_any_backend
from ecoc_keras.attacks.region import Region
from ecoc_keras.attacks.search_loop import BestPoints, Goal
from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.coding.decodings import LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST
from ecoc_keras.measurement.base import Batch

# The stage "closest" gets this share of the batch. Nearly all mistakes that more effort finds are among these.
_CLOSEST_SHARE = 0.05
# The stage "bypass" runs if this share of the logits lies on one plateau. An ordinary model has about half as much.
_FAINT_PLATEAU = 0.1
# A search that goes on from a good point starts with this step size, so that it doesn't jump away from that point.
_SMALL_STEP = 0.25


class Effort(NamedTuple):
    """The amount of work in a full search. These are the settings of the same names in `Adaptive`."""

    steps: int
    targets: int
    restarts: int
    queries: int
    pgd_steps: int


class Length(NamedTuple):
    """The length of a brief search, as shares of the full effort's steps and of its queries."""

    steps: float
    queries: float


SHORT, MEDIUM = Length(steps=0.1, queries=0.04), Length(steps=0.3, queries=0.16)


def _highest_loss_first(reached: list[BestPoints]) -> np.ndarray:
    """Rank some searches for each example by the loss that they reached, in the shape (searches, examples)."""
    return np.argsort([-each.loss for each in reached], axis=0, kind="stable")


class Cascade:
    """The state of the adaptive attack on one batch. Run some of its searches, and then read `points`.

    Attributes:
        points: Each example's adversarial image if it is broken, and otherwise the latest search's best try.
        broken_by: The stage that broke each example, "clean" if it was wrong from the start, or "" if it survives.
        closest: Each example's point that came closest to a mistake in any stage, by the real decoder.
        square_led: Whether the Square attack came closer to a mistake than every search before it.
        rival_count: How many of each example's most promising rivals the stages aim at.
    """

    def __init__(self, batch: Batch, region: Region, effort: Effort, target_labels: np.ndarray | None = None) -> None:
        """Prepare to attack the batch within `region`. With `target_labels`, only those classes count as mistakes."""
        self.batch = batch
        self.region = region
        self.effort = effort
        self.target_labels = target_labels
        self.is_targeted = target_labels is not None
        self.classifier = batch.classifier
        self.code = batch.classifier.code
        self.true_classes = one_hot(batch.labels, self.code)
        # This is a mask of the classes that would break each example by winning.
        self.all_targets = 1 - self.true_classes if target_labels is None else one_hot(target_labels, self.code)
        self.points = batch.images.copy()
        self.broken_by = np.full(len(batch.labels), "", "U10")
        self.closest = BestPoints.starting_at(batch.images)
        self.square_led = np.zeros(len(batch.labels), bool)
        self._attacked = np.arange(len(batch.labels))  # The stages leave all other examples alone.
        self.rival_count = effort.targets
        self._check_points("clean", self.survivors, batch.images)

    # These searches are each made of several stages.

    def run_thorough(self) -> None:
        """Give every survivor every stage in full."""
        self.full_search()
        self.closest_stage()
        self.pgd_stage()

    def full_search(self) -> None:
        """Search at full effort: by the logits' gradient, through the real decoder, and by the Square attack."""
        self.gradient_stages()
        self.decoded_stage()
        self.full_square_search()

    def full_square_search(self) -> None:
        """Run the Square attack with all of its queries, and then APGD from the points that it reached."""
        self.square_and_polish_stages(self.effort.queries, self.effort.steps, step_sizes=(_SMALL_STEP, 1.0))

    def gradient_stages(self) -> None:
        """Run the searches that follow the logits' gradient, at full effort, on the examples not yet misclassified."""
        steps = self.effort.steps
        self.bypass_stage(steps)
        if self.is_targeted:
            for counting in (LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST):
                self._apgd("targeted", self._goal(self.all_targets, counting), steps)
            return
        self.untargeted_stage(steps)
        rivals = self.rivals
        self.crossings_stage(rivals, steps)
        reached = self.targeted_stage(rivals, steps)
        self.restarts_stage(self._best_rivals(rivals, reached, count=3), self.effort.restarts, steps)

    def search_from(self, start: np.ndarray | None, steps: int) -> None:
        """Run APGD once against all targets: with small steps from the images `start`, or else from random ones."""
        if start is None:
            self._apgd("untargeted", self._goal(self.all_targets, LINEAR), steps)
        else:
            self._apgd("polish", self._goal(self.all_targets, WEAKEST_FIRST), steps, start, _SMALL_STEP)

    def medium_search(self) -> None:
        """Run each kind of search for about three times as long as the short search that every example gets."""
        self.brief_gradient_search(MEDIUM)
        self.brief_square_search(MEDIUM)

    def brief_gradient_search(self, length: Length, *, skip_proved: bool = False) -> None:
        """Run the searches that follow the logits' gradient, for a share of the full effort's steps.

        With `skip_proved`, examples that interval bounds prove safe are dropped from this and all later searches.
        """
        steps = math.ceil(length.steps * self.effort.steps)
        self.untargeted_stage(2 * steps)
        if skip_proved:
            self._stop_attacking_proved_examples()
        self.bypass_stage(steps)
        rivals = self.rivals
        self.crossings_stage(rivals, steps)
        reached = self.targeted_stage(rivals, math.ceil(steps / 2))
        self.restarts_stage(self._best_rivals(rivals, reached, min(2, self.effort.restarts)), 1, steps)

    def brief_square_search(self, length: Length) -> None:
        """Run the Square attack and polish its points, for a share of the full effort's steps and queries."""
        queries, steps = math.ceil(length.queries * self.effort.queries), math.ceil(length.steps * self.effort.steps)
        self.square_and_polish_stages(queries, steps, step_sizes=(_SMALL_STEP,))

    def _stop_attacking_proved_examples(self) -> None:
        """Spare all later stages the survivors that interval bounds prove to have no mistake."""
        rows = self.survivors_by_closeness()
        if self.region.norm == "linf" and len(rows):
            batch, verifier = self.batch.take(rows), Verifier.of(self.classifier)
            proved = verifier.prove_cheaply(batch.images, batch.labels, float(self.region.eps.max()), batch.rng)
            self._attacked = np.sort(rows[~proved])

    # These are the stages. `rivals` holds class numbers, in the shape (examples, number of rivals).

    def bypass_stage(self, steps: int) -> None:
        """If saturated dense layers flatten the logits, attack with a gradient that leaks past their activations.

        That gradient is only a rough guide, so success depends much on the start. The adaptive attack therefore ends by
        repeating this stage from new random starts.
        """
        if not len(self.survivors) or not self._has_plateau:
            return
        if self.is_targeted:
            each_targets = [self.all_targets]
        else:
            each_targets = [one_hot(rival, self.code) for rival in self.rivals.T]
        for targets in each_targets:
            goal = self._goal(targets, UNTIL_FLIPPED)
            self._search(
                "bypass", goal._replace(loss=losses.BypassingLoss(goal.loss)), partial(momentum_attack, steps=steps)
            )

    def untargeted_stage(self, steps: int) -> None:
        """Lower the true class's lead over whichever wrong class is nearest."""
        self._apgd("untargeted", self._goal(self.all_targets, LINEAR), steps)

    def crossings_stage(self, rivals: np.ndarray, steps: int) -> None:
        """Behind a `PixelRamp`, an L2 gradient step is mostly wasted, so move whole pixels across the ramps."""
        if self.region.norm != "l2" or self.classifier.ramps == [(0, 1)]:
            return
        for rival in rivals.T:
            if len(rows := self.survivors):
                goal = self._goal(one_hot(rival, self.code), UNTIL_FLIPPED).take(rows)
                self._record("crossings", rows, cross_ramps(self.classifier, goal, self.region.take(rows), steps))

    def targeted_stage(self, rivals: np.ndarray, steps: int) -> list[BestPoints]:
        """Flip the bits that differ from each rival's codeword in turn. Return what each of these searches reached."""
        goals = [self._goal(one_hot(rival, self.code), UNTIL_FLIPPED) for rival in rivals.T]
        reached = [self._apgd("targeted", goal, steps) for goal in goals]
        # Later searches prefer the rivals that came closest. Examples that weren't searched keep their order.
        self._ranked_rivals[:, : len(goals)] = np.take_along_axis(rivals, _highest_loss_first(reached).T, axis=1)
        return reached

    def restarts_stage(self, best_rivals: list[tuple[np.ndarray, np.ndarray]], rounds: int, steps: int) -> None:
        """Run APGD again towards the wrong classes that came closest to winning.

        Each item of `best_rivals` holds one-hot targets, and the images that an earlier search towards them reached.
        The first round goes on from those images. Later rounds start afresh, and vary how much each bit counts in the
        loss.
        """
        for restart in range(rounds):
            for targets, points in best_rivals:
                if restart == 0:
                    # Flipping half of the differing bits is enough, so finish the weak ones and leave the stubborn.
                    self._apgd("restarts", self._goal(targets, WEAKEST_FIRST), steps, points, _SMALL_STEP)
                else:
                    counting = (WEAKEST_FIRST, LINEAR, UNTIL_FLIPPED)[restart % 3]
                    self._apgd("restarts", self._goal(targets, counting), steps)

    def decoded_stage(self) -> None:
        """Attack through the real decoder. The other losses weigh the bits differently, and so miss some mistakes."""
        if self.code.decoding.counts_exactly or self.is_targeted:
            return

        def goal(targets: np.ndarray) -> Goal:
            return Goal(losses.decoded_margin, self.true_classes, targets, LINEAR)

        steps, rivals = self.effort.steps, self.rivals
        reached = [self._apgd("decoded", goal(one_hot(rival, self.code)), steps) for rival in rivals.T]
        for targets, points in self._best_rivals(rivals, reached, count=2):
            self._apgd("decoded", goal(targets), steps, points, _SMALL_STEP)
        self._apgd("decoded", goal(self.all_targets), steps, self.closest.points, _SMALL_STEP)

    def square_and_polish_stages(self, queries: int, steps: int, step_sizes: tuple[float, ...]) -> None:
        """Run the Square attack, and then APGD from its best points, once for each of the first `step_sizes`.

        The Square attack crosses flat ground but makes only coarse moves, so gradients take over where it ends.
        """
        rows = self.survivors
        if not queries or not len(rows):
            return
        self.batch.report(f"square, {len(rows)} left")
        goal = self._goal(self.all_targets, WEAKEST_FIRST).take(rows)
        found = square_attack(self.classifier, goal, self.region.take(rows), queries, self.batch.rng)
        self.square_led[rows] |= found.merit > self.closest.merit[rows]
        points = self._record("square", rows, found).points
        if self.is_targeted:
            targets = self.all_targets
        else:
            targets = one_hot(nearest_rivals(replace(self.batch, images=points), 1)[:, 0], self.code)
        for step_size in step_sizes:
            self._apgd("polish", self._goal(targets, WEAKEST_FIRST), steps, points, step_size)

    def closest_stage(self) -> None:
        """Give the few examples that came closest to a mistake fresh runs of APGD, and a long run from that point."""
        steps = self.effort.steps
        with self.only(self.survivors_by_closeness()[: math.ceil(_CLOSEST_SHARE * len(self.points))]):
            for _ in range(self.effort.restarts):
                for counting in (LINEAR, UNTIL_FLIPPED, WEAKEST_FIRST) * 2:
                    self._apgd("closest", self._goal(self.all_targets, counting), steps)
                self.bypass_stage(steps)
                self.long_run()

    def long_run(self) -> None:
        """Run APGD for five times the usual steps, from each example's point that came closest to a mistake."""
        goal = self._goal(self.all_targets, WEAKEST_FIRST)
        self._apgd("closest", goal, 5 * self.effort.steps, self.closest.points, step_size=0.5)

    def pgd_stage(self) -> None:
        """Run the paper's PGD, which exists only for an untargeted attack in L-inf."""
        rows, steps = self.survivors, self.effort.pgd_steps
        if not len(rows) or not steps or self.region.norm != "linf" or self.is_targeted:
            return
        self.batch.report(f"the paper's PGD, {len(rows)} left")
        goal = Goal(losses.papers_loss, self.true_classes, self.all_targets, LINEAR).take(rows)
        # The paper's PGD moves through the whole budget, including the pixel values that the network can't see.
        region = Region.around(self.batch.images[rows], "linf", self.region.eps[rows])
        self._record("pgd", rows, pgd_on_any_backend(self.classifier, goal, region, steps, self.batch.rng))

    # The remaining methods keep track of the examples, and run one search for a stage.

    @property
    def survivors(self) -> np.ndarray:
        """The rows of the batch that are being attacked and aren't broken yet."""
        return self._attacked[self.broken_by[self._attacked] == ""]

    def survivors_by_closeness(self) -> np.ndarray:
        """Return the survivors' rows, starting with the one that came closest to a mistake."""
        rows = self.survivors
        return rows[np.argsort(-self.closest.merit[rows], kind="stable")]

    @contextmanager
    def only(self, rows: np.ndarray) -> Iterator[None]:
        """Within this context, the stages attack only these rows of the batch."""
        before, self._attacked = self._attacked, rows
        try:
            yield
        finally:
            self._attacked = before

    def repeat_while_it_helps(self, stage: Callable[[], None]) -> None:
        """Run a stage from new random starts, until `restarts` tries in a row have broken nothing."""
        failures = 0
        while failures < self.effort.restarts:
            survivors_before = len(self.survivors)
            stage()
            failures = failures + 1 if len(self.survivors) == survivors_before else 0

    @property
    def rivals(self) -> np.ndarray:
        """A copy of the wrong classes to aim at, in the shape (examples, rivals), with the most promising first."""
        return self._ranked_rivals[:, : self.rival_count].copy()

    @cached_property
    def _ranked_rivals(self) -> np.ndarray:
        return nearest_rivals(self.batch, self.effort.targets)

    @cached_property
    def _has_plateau(self) -> bool:
        return plateau_share(self.batch) >= _FAINT_PLATEAU

    def _goal(self, targets: np.ndarray, counting: int) -> Goal:
        return Goal(losses.targeted_margin if self.is_targeted else losses.margin, self.true_classes, targets, counting)

    def _best_rivals(
        self, rivals: np.ndarray, reached: list[BestPoints], count: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each example's `count` wrong classes that came closest to winning, given a search towards each.

        Each item of the list holds one class for every example, one-hot, and the points that its search reached.
        """
        points, examples = np.stack([each.points for each in reached]), np.arange(len(rivals))
        ranking = _highest_loss_first(reached)[:count]
        return [(one_hot(rivals[examples, choice], self.code), points[choice, examples]) for choice in ranking]

    def _apgd(
        self, stage: str, goal: Goal, steps: int, start: np.ndarray | None = None, step_size: float = 1.0
    ) -> BestPoints:
        return self._search(stage, goal, partial(apgd, steps=steps, step_size=step_size), start)

    def _search(
        self, stage: str, goal: Goal, search: Callable[..., BestPoints], start: np.ndarray | None = None
    ) -> BestPoints:
        """Search the examples not yet misclassified, from the images `start` or else random ones, and record it."""
        rows = self.survivors
        if not len(rows):
            return BestPoints.starting_at(self.points)
        self.batch.report(f"{stage}, {len(rows)} left")
        region = self.region.take(rows)
        first_points = region.sample(self.batch.rng) if start is None else start[rows]
        return self._record(stage, rows, search(self.classifier, goal.take(rows), region, first_points))

    def _record(self, stage: str, rows: np.ndarray, found: BestPoints) -> BestPoints:
        """Record what a search found for these rows, and return it with a row for every example of the batch."""
        # The stages maximise different losses, so their points are compared by merit: the real decoder's margin.
        self.closest.offer(rows, found.points, loss=found.merit, merit=found.merit)
        self._check_points(stage, rows, found.points)
        reached = BestPoints.starting_at(self.points)
        reached.offer(rows, found.points, found.loss, found.merit)
        return reached

    def _check_points(self, stage: str, rows: np.ndarray, points: np.ndarray) -> None:
        """Take these points for these rows, and mark as broken the examples on which the real model is fooled."""
        self.points[rows] = points
        decisions = self.classifier.forward(points)
        if self.target_labels is None:
            is_fooled = ~decisions.correct(self.batch.labels[rows])
        else:
            is_fooled = decisions.correct(self.target_labels[rows])
        self.broken_by[rows[is_fooled]] = stage
