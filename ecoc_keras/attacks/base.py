"""The base classes of attacks.

An attack only searches. Whatever images it returns are clipped to its budget here, and classified again by the real
model. So a faulty attack can miss a mistake, but can never report one that doesn't exist.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from ecoc_keras.attacks.region import Norm, Region, norm_of, per_example
from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.pixels import as_array
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.measurement.base import Batch, Measurement, Summary
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount, Count
from ecoc_keras.store.records import Evidence
from ecoc_keras.store.results import Arrays

# These are the types of fields that several attacks have.
ClassName = Annotated[str, BeforeValidator(normalised_name)]
TargetClassSetting = Annotated[
    ClassName | None, Field(description="Aim at this class, given by its name or number, and not at just any mistake.")
]
StepsSetting = Annotated[Count, Field(description="The number of iterations in each search.")]
TargetsSetting = Annotated[Count, Field(description="How many of the nearest wrong classes to aim at, one by one.")]


@dataclass(frozen=True)
class Candidates:
    """What `search` may return in place of bare images, if it has more to store about each example.

    The `outcomes` are arrays with a row for each example, which are added to the result's outcomes.
    """

    images: np.ndarray
    outcomes: Arrays = field(default_factory=dict)


def class_name(name_or_number: str, names: Sequence[str]) -> str:
    """Return the name of the class that a user has given by its name or its number."""
    if name_or_number in names:
        return name_or_number
    if name_or_number.isdecimal() and int(name_or_number) < len(names):
        return names[int(name_or_number)]
    raise unknown("class", name_or_number, names)


class BaseAttack(Measurement):
    """Anything that makes one new image from each test image, and measures the accuracy on those.

    Most attacks have a budget, and subclass `Attack`. Carlini-Wagner and the paper's noise have none. A subclass
    that can aim at one class declares the field `target_class: TargetClassSetting = None`.
    """

    kind = "attack"
    home = "ecoc_keras.attacks"
    measure = "accuracy under this attack"
    evidence: ClassVar[Evidence | None] = "mistakes"
    needs_fixed_answers = True
    default_examples = 2000
    batch_size = 100
    adds_a_column = False

    makes_images: ClassVar[bool] = True  # An attack on the weights makes none, and defines `run` in place of `search`.
    seeks_mistakes: ClassVar[bool] = True  # This is False for random noise, which never looks at the model.
    gives_robust_accuracy: ClassVar[bool] = False  # Only the adaptive attack is strong enough for this.

    def search(self, batch: Batch) -> Any:
        """Return an adversarial image for each of `batch.images`, in the same shape.

        The images may be an array, a tensor or `Candidates`. They needn't keep to the budget or to [0, 1].
        """
        raise NotImplementedError

    def suited(self, subject: Subject) -> Self:
        """Check the target class, and replace its number by its name so that both find the same stored result."""
        target = getattr(self, "target_class", None)
        return self if target is None else self.but(target_class=class_name(target, subject.class_names))

    def target_labels(self, batch: Batch) -> np.ndarray | None:
        """Return the class number to aim at for each example, or None if any mistake will do."""
        target = getattr(self, "target_class", None)
        if target is None:
            return None
        return np.full(len(batch.labels), batch.classifier.class_names.index(target))

    def run(self, batch: Batch) -> Arrays:
        """Search for adversarial images, and return what the real model makes of them."""
        # The search gets copies, since other people's attacks often change their input in place.
        found = self.search(replace(batch, images=batch.images.copy(), labels=batch.labels.copy()))
        if not isinstance(found, Candidates):
            found = Candidates(found)
        return found.outcomes | self.judge(batch, found.images)

    def judge(self, batch: Batch, candidates: Any) -> Arrays:
        """Classify the images that a search found, and return the outcomes for each example.

        With a target class, "aimed" marks the examples of other classes, and "reached" those that got the target.
        """
        outcomes = self.classify(batch, candidates)
        if self.seeks_mistakes:
            # A clean image that is misclassified is a success for the attacker, even if the search moved away from it.
            mended = ~outcomes["clean_correct"] & outcomes["correct"]
            if mended.any():
                outcomes = self.classify(batch, np.where(per_example(mended), batch.images, outcomes["adversarial"]))
        targets = self.target_labels(batch)
        if targets is not None:
            outcomes |= {"aimed": batch.labels != targets, "reached": outcomes["predicted"] == targets}
        return outcomes

    def classify(self, batch: Batch, candidates: Any) -> Arrays:
        """Clip the candidates to valid images within the budget, and return what the model makes of them."""
        images, labels = batch.images, batch.labels
        candidates = as_array(f"What {self.title().lower()} returned", candidates)
        if candidates.shape != images.shape or candidates.dtype.kind not in "fiu":
            raise EcocError(f"{self.title()} must return images of shape {images.shape}; got {candidates.shape}.")
        valid = np.clip(np.where(np.isfinite(candidates), candidates, images), 0, 1).astype(np.float32)
        adversarial = self.clip_to_budget(batch, valid)
        decisions = batch.classifier.forward(adversarial)
        change = adversarial.astype(np.float64) - images
        return self.confidences(batch, decisions) | {
            "images": images,
            "adversarial": adversarial,
            "labels": labels,
            "clean_correct": batch.classifier.forward(images).correct(labels),
            "correct": decisions.correct(labels),
            "predicted": decisions.judged(labels),
            "bit_errors": batch.classifier.code.wrong_bits(decisions.logits, labels),
            "linf": norm_of(change, "linf"),
            "l2": norm_of(change, "l2"),
        }

    def clip_to_budget(self, batch: Batch, points: np.ndarray) -> np.ndarray:
        """Return the nearest images that the attacker may use. Without a budget, any valid image is allowed."""
        return points

    def summarise(self, outcomes: Arrays) -> Summary:
        summary = super().summarise(outcomes)
        if "aimed" in outcomes and outcomes["aimed"].any():
            summary["reached"] = share_of(outcomes, outcomes["reached"], outcomes["aimed"])
        return summary

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        if reached := record.get("reached"):
            share, count = reached["accuracy"], reached["examples"]
            return [f"Reached the target class: {share:.2%} of {count:,} images of other classes"]
        if cls.seeks_mistakes and not cls.gives_robust_accuracy:
            return ["One attack can overstate robustness. `ecoc-keras evaluate` gives the worst case."]
        return []


class Attack(BaseAttack):
    """A search for mistakes within a budget. A subclass needs a `name` and `search`, and its fields are its settings.

    Whatever `search` returns is clipped to the budget and classified again by the real model, and the mistakes that it
    finds count in the robust accuracy. A stored result is reused until the settings or the class's code change.

    Attributes:
        norm: How the size of a change is measured: "linf" for the largest change to a pixel, or "l2".
        eps: The budget: the largest change allowed, with pixels running from 0 to 1. By the time that `search` is
            called, it holds the run's default if the user gave none.
        target_class: The name or number of a class to aim at, or None for any mistake. See `target_labels`.

    >>> class Corners(Attack):
    ...     name = "corners"
    ...     def search(self, batch):
    ...         return batch.images + self.eps * batch.rng.choice([-1, 1], batch.images.shape)
    >>> Corners(eps="8/255").norm
    'linf'
    """

    target_class: TargetClassSetting = None
    norm: Norm = Field(default="linf", description="How the size of a change is measured. Default: linf.")
    eps: Amount | None = Field(
        default=None, description="The largest change allowed, such as 0.3 or 8/255. Default: the run's budget."
    )

    @model_validator(mode="after")
    def _check_eps_is_within_the_pixel_range(self) -> Self:
        if self.norm == "linf" and self.budget > 1:
            raise EcocError(
                f"eps must be a number from 0 to 1, like the pixels; got {self.eps:g}. "
                "For 8 of 255 levels, write 8/255."
            )
        return self

    @property
    def budget(self) -> float:
        """The value of `eps`, or 0 if it hasn't been filled in yet."""
        return self.eps or 0.0

    def suited(self, subject: Subject) -> Self:
        return super().suited(subject).filled(eps=subject.budget(self.norm))

    def region(self, batch: Batch) -> Region:
        """Return the images worth searching: those within the budget, less the changes that the network can't see."""
        return Region.around(batch.images, self.norm, self.budget, batch.classifier.live_range)

    def clip_to_budget(self, batch: Batch, points: np.ndarray) -> np.ndarray:
        return Region.around(batch.images, self.norm, self.budget).project(points)
