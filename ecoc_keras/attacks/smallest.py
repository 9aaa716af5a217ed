"""Finding each image's smallest adversarial perturbation, which gives the accuracy at every budget at once.

Every image has a budget of its own, and the adaptive attack's searches are run on all of them together:

1. Double the budget until a short search finds a mistake.
2. Shrink it, each time searching on from the nearest mistake so far, until no smaller step succeeds.
3. Search afresh just inside that distance, since step 2 only finds the nearest mistake of one kind. Where this
   succeeds, go back to step 2. The costlier searches are tried on a sample first, and dropped if they gain little.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.adaptive.cascade import MEDIUM, SHORT, Cascade
from ecoc_keras.attacks.base import BaseAttack, Candidates, TargetClassSetting
from ecoc_keras.attacks.region import Norm, Region, norm_of, unlimited_budget
from ecoc_keras.measurement.base import Batch, Summary
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Positive
from ecoc_keras.store.results import Arrays

_SHORT_SEARCH_STEPS = 15
# The budget shrinks by this share at first. Each failure halves the share, until it is below the precision.
_FIRST_SHRINK, _PRECISION = 0.25, 0.003
_MOST_SHRINKS = 25
# An image is searched afresh at most this often with each kind of search.
_MOST_FRESH_SEARCHES = 4
# A costlier search is first tried on a sample: this share of the images, but no fewer than the second number.
_SAMPLE_SHARE, _SMALLEST_SAMPLE = 0.15, 20
# The other images get that search only if it shortens the sample's distances by this share on average.
_WORTHWHILE_GAIN = 0.003
# The summary gives the accuracy at these multiples of the first budget.
_LISTED_BUDGETS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2)


class Smallest(BaseAttack):
    """Finds each image's smallest perturbation that changes a right answer into a wrong one.

    Its outcomes include `distance`, which is 0 for an image that the model gets wrong as it is, and infinite if no
    mistake was found at all. The share of distances above a budget is the accuracy under attack at that budget.
    """

    name = "smallest"
    description = "each image's smallest perturbation, and so the accuracy at every budget"
    measure = "accuracy if the attacker has no budget"
    default_examples = 500
    batch_size = 250

    norm: Norm = Field(default="linf", description="How the size of a change is measured. Default: linf.")
    first_budget: Positive | None = Field(
        default=None, description="The budget that the search starts from. Default: the run's budget."
    )
    target_class: TargetClassSetting = None

    def suited(self, subject: Subject) -> Self:
        return super().suited(subject).filled(first_budget=subject.budget(self.norm) or 1 / 255)

    @property
    def passes(self) -> int:
        return 1200

    def search(self, batch: Batch) -> Candidates:
        search = SmallestSearch(batch, self.norm, self.target_labels(batch))
        search.run(self.first_budget or 1 / 255)
        return Candidates(search.nearest, {"distance": search.distance})

    def summarise(self, outcomes: Arrays) -> Summary:
        distance = outcomes["distance"]
        # An image that is wrong from the start needs no perturbation, and would say nothing about their size.
        needed = distance[distance > 0]
        median = float(np.median(needed)) if len(needed) else math.inf
        budgets = [factor * (self.first_budget or 0) for factor in (0, *_LISTED_BUDGETS)]
        return super().summarise(outcomes) | {
            "median": median if math.isfinite(median) else None,
            "curve": [{"eps": eps} | share_of(outcomes, distance > eps) for eps in budgets],
        }

    @classmethod
    def note(cls, record: Summary) -> str:
        settings = record["settings"]
        norm = "L-inf" if settings["norm"] == "linf" else "L2"
        goal = f"makes it answer {settings['target_class']}" if "target_class" in settings else "fools it"
        if record["median"] is None:
            return f"For at least half of the images that it gets right, no change was found that {goal}."
        levels = f" ({255 * record['median']:.3g}/255)" if settings["norm"] == "linf" else ""
        return (
            f"The smallest change found that {goal} has a median size of {record['median']:.3g}{levels} in {norm}, "
            f"over those of {record['examples']:,} images that need a change."
        )

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        return [
            f"Accuracy at eps {point['eps']:.3g}: {point['accuracy']:.1%} "
            f"(95% interval {point['interval'][0]:.1%} to {point['interval'][1]:.1%})"
            for point in record["curve"]
        ]


class SmallestSearch:
    """The state of the search on one batch. Call `run`, and then read `nearest` and `distance`.

    Attributes:
        nearest: For each example, the nearest image found so far that fools the model, or else the clean image.
        distance: How far that is from the clean image, or infinity if none has been found.
    """

    def __init__(self, batch: Batch, norm: Norm, target_labels: np.ndarray | None = None) -> None:
        self.batch, self.norm, self.target_labels = batch, norm, target_labels
        self.nearest = batch.images.copy()
        self.distance = np.full(len(batch.labels), np.inf)

    def run(self, first_budget: float) -> None:
        self._grow(first_budget)
        attackable = np.flatnonzero((self.distance > 0) & np.isfinite(self.distance))
        self._shrink(attackable)
        if self.target_labels is not None:
            self._search_afresh(attackable, Cascade.gradient_stages)  # The brief searches can't aim at one class.
            return
        self._search_afresh(attackable, partial(Cascade.brief_gradient_search, length=SHORT))
        sample, others = np.split(attackable, [max(_SMALLEST_SAMPLE, math.ceil(_SAMPLE_SHARE * len(attackable)))])
        for search in (
            partial(Cascade.brief_square_search, length=SHORT),
            partial(Cascade.brief_gradient_search, length=MEDIUM),
            partial(Cascade.brief_square_search, length=MEDIUM),
        ):
            before = self.distance[sample]
            self._search_afresh(sample, search)
            if len(others) and np.mean(1 - self.distance[sample] / before) > _WORTHWHILE_GAIN:
                self._search_afresh(others, search)

    def _search_afresh(self, rows: np.ndarray, search: Callable[[Cascade], None]) -> None:
        """Run a search from random images just inside each distance, and shrink the distance wherever it succeeds."""
        for _ in range(_MOST_FRESH_SEARCHES):
            rows = rows[self._attempt(rows, (1 - 2 * _PRECISION) * self.distance[rows], search)]
            self._shrink(rows)

    def _grow(self, budget: float) -> None:
        """Double the budget until every example has a mistake, or every image is within reach."""
        largest = unlimited_budget(self.batch.images, self.norm)

        def from_anywhere(cascade: Cascade) -> None:
            cascade.search_from(None, _SHORT_SEARCH_STEPS)

        while True:
            rows = np.flatnonzero(np.isinf(self.distance))
            self._attempt(rows, np.full(len(rows), min(budget, largest)), from_anywhere)
            if budget >= largest:
                break
            budget *= 2
        # If gradients find nothing even without a budget, they are hidden, and only the full search can tell.
        rows = np.flatnonzero(np.isinf(self.distance))
        self._attempt(rows, np.full(len(rows), largest), Cascade.full_search)

    def _shrink(self, rows: np.ndarray) -> None:
        """Bring these examples' nearest mistakes closer, by searching on from them within ever smaller budgets."""
        shares = np.full(len(rows), _FIRST_SHRINK)
        for _ in range(_MOST_SHRINKS):
            budgets = (1 - shares) * self.distance[rows]

            def onwards(cascade: Cascade, start: np.ndarray = self.nearest[rows]) -> None:
                cascade.search_from(cascade.region.project(start), _SHORT_SEARCH_STEPS)

            shares = np.where(self._attempt(rows, budgets, onwards), shares, shares / 2)
            rows, shares = rows[shares > _PRECISION], shares[shares > _PRECISION]

    def _attempt(self, rows: np.ndarray, budgets: np.ndarray, search: Callable[[Cascade], None]) -> np.ndarray:
        """Run a search on these examples, each within its own budget. Keep its mistakes, and say where it found one."""
        if not len(rows):
            return np.zeros(0, bool)
        batch = self.batch.take(rows)
        region = Region.around(batch.images, self.norm, budgets, batch.classifier.live_range)
        targets = None if self.target_labels is None else self.target_labels[rows]
        cascade = Cascade(batch, region, Adaptive().full_effort, targets)
        search(cascade)
        found = cascade.broken_by != ""
        self.nearest[rows[found]] = cascade.points[found]
        self.distance[rows[found]] = norm_of(cascade.points.astype(np.float64) - batch.images, self.norm)[found]
        return found
