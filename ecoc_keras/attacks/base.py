"""An attack only searches. Here its candidates are held to the budget, and the real decoder judges them."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from ecoc_keras.attacks.region import Norm, Region, per_example, size
from ecoc_keras.data.labels import composed
from ecoc_keras.data.pixels import as_array
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.measurement.base import Batch, Measurement, Summary
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount
from ecoc_keras.store.records import Evidence
from ecoc_keras.store.results import Arrays


@dataclass(frozen=True)
class Candidates:
    """What a search may return instead of bare images: those, and notes of its own with a value for each example."""

    images: np.ndarray
    notes: Arrays = field(default_factory=dict)


class Perturbation(Measurement):
    """Anything that makes one new image from each test image."""

    kind = "attack"
    home = "ecoc_keras.attacks"
    measure = "accuracy under this attack"
    default_examples = 2000
    adds_a_column = False

    def search(self, batch: Batch) -> Any:
        """An image for each of `batch.images`, in the same shape, as an array, a tensor or `Candidates`."""
        raise NotImplementedError

    def run(self, batch: Batch) -> Arrays:
        found = self.search(replace(batch, images=batch.images.copy(), labels=batch.labels.copy()))
        found = found if isinstance(found, Candidates) else Candidates(found)
        return found.notes | self.judge(batch, found.images)

    def allowed(self, batch: Batch, points: np.ndarray) -> np.ndarray:
        """The nearest images that the attacker may use, from valid ones."""
        return points

    def judge(self, batch: Batch, candidates: Any) -> Arrays:
        images, labels = batch.images, batch.labels
        candidates = as_array(f"What {self.title().lower()} returned", candidates)
        if candidates.shape != images.shape or candidates.dtype.kind not in "fiu":
            raise EcocError(f"{self.title()} must return images of shape {images.shape}; got {candidates.shape}.")
        valid = np.clip(np.where(np.isfinite(candidates), candidates, images), 0, 1).astype(np.float32)
        points = self.allowed(batch, valid)
        decisions = batch.classifier.forward(points)
        return self.confidences(batch, decisions) | {
            "images": images,
            "adversarial": points,
            "labels": labels,
            "clean_correct": batch.classifier.forward(images).correct(labels),
            "correct": decisions.correct(labels),
            "predicted": decisions.judged(labels),
            "linf": size(points.astype(np.float64) - images, "linf"),
            "l2": size(points.astype(np.float64) - images, "l2"),
        }


class Search(Perturbation):
    """A search for mistakes near each test image."""

    evidence: ClassVar[Evidence | None] = "mistakes"
    is_thorough: ClassVar[bool] = False
    needs_fixed_answers = True
    batch_size = 100

    target_class: Annotated[str, BeforeValidator(composed)] | None = Field(
        default=None, description="Aim at this class, by name or number, rather than at any mistake."
    )

    def suited(self, subject: Subject) -> Self:
        names, wanted = list(subject.class_names), self.target_class
        if wanted is None or wanted in names:
            return self
        if wanted.isdecimal() and int(wanted) < len(names):
            return self.but(target_class=names[int(wanted)])
        raise unknown("class", wanted, names)

    def wanted_classes(self, batch: Batch) -> np.ndarray | None:
        """The class number to aim at for each example, or None for any mistake."""
        if self.target_class is None:
            return None
        return np.full(len(batch.labels), batch.classifier.class_names.index(self.target_class))

    def judge(self, batch: Batch, candidates: Any) -> Arrays:
        verdict = super().judge(batch, candidates)
        # An image that is misclassified as it stands is a success, even if the search wandered off it.
        if (lost := ~verdict["clean_correct"] & verdict["correct"]).any():
            verdict = super().judge(batch, np.where(per_example(lost), batch.images, verdict["adversarial"]))
        if (targets := self.wanted_classes(batch)) is not None:
            verdict |= {"aimed": batch.labels != targets, "reached": verdict["predicted"] == targets}
        return verdict

    def summarise(self, outcomes: Arrays) -> Summary:
        aimed = outcomes.get("aimed", np.zeros(0, bool))
        return super().summarise(outcomes) | (
            {"reached": share_of(outcomes, outcomes["reached"], aimed)} if aimed.any() else {}
        )

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        if reached := record.get("reached"):
            return [f"Reached the target class: {reached['accuracy']:.2%} of {reached['examples']:,} other images"]
        return (
            []
            if cls.is_thorough
            else ["One attack can overstate robustness. `ecoc-keras evaluate` gives the worst case."]
        )


class Attack(Search):
    """A search within a budget. A subclass needs a `name` and `search`, and its fields are its settings.

    Whatever `search` returns is clipped to the budget and judged by the real decoder, and its mistakes count in the
    worst case. Raise `revision` when you change it, so that stored results are measured again.

    >>> class Corners(Attack):
    ...     name = "corners"
    ...     def search(self, batch):
    ...         return batch.images + self.eps * batch.rng.choice([-1, 1], batch.images.shape)
    >>> Corners(eps="8/255").norm
    'linf'
    """

    norm: Norm = Field(default="linf", description="[default: linf]")
    eps: Amount | None = Field(default=None, description="The budget, such as 0.3 or 8/255. [default: the run's]")

    @model_validator(mode="after")
    def _within_the_pixel_range(self) -> Self:
        if self.norm == "linf" and self.budget > 1:
            raise EcocError(
                f"eps must be a number from 0 to 1, as pixels run; got {self.eps:g}. For levels, write 8/255."
            )
        return self

    @property
    def budget(self) -> float:
        return self.eps or 0.0

    def suited(self, subject: Subject) -> Self:
        return super().suited(subject).filled(eps=subject.budget(self.norm))

    def region(self, batch: Batch) -> Region:
        """The part of the budget that the network can see."""
        return Region.around(batch.images, self.norm, self.budget, batch.classifier.live_range)

    def allowed(self, batch: Batch, points: np.ndarray) -> np.ndarray:
        return Region.around(batch.images, self.norm, self.budget).project(points)
