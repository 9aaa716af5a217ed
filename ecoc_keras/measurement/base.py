"""What attacks, certifiers and plain measurements have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ecoc_keras.data.dataset import Split, draw
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.seams import Seam
from ecoc_keras.store.records import Evidence
from ecoc_keras.store.results import Arrays, Key

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

Figures = dict[str, Any]


def _silent(_: str) -> None:
    return None


@dataclass(frozen=True)
class Batch:
    """Some examples, and the model to measure on them.

    Attributes:
        classifier: The model. Its `network` gives logits, its `model` probabilities, and `decide` a verdict.
        images: float32 of shape (count, height, width, channels), in [0, 1].
        labels: The true class numbers, of shape (count,).
        rng: The only source of randomness that keeps a result repeatable.
    """

    classifier: "Classifier"
    images: np.ndarray
    labels: np.ndarray
    rng: np.random.Generator
    given: np.ndarray | None = None  # these rows of the selection's
    report: Callable[[str], None] = _silent  # shows a detail beside the progress

    def take(self, rows: np.ndarray) -> "Batch":
        given = None if self.given is None else self.given[rows]
        return replace(self, images=self.images[rows], labels=self.labels[rows], given=given)


@dataclass(frozen=True)
class Selection:
    """Which examples to measure, and what that adds to the settings."""

    indices: np.ndarray
    settings: dict[str, Any]
    source: Split | None = None  # what `indices` point into, if not the test set
    given: np.ndarray | None = None  # something more for each example


class Measurement(Seam):
    """Its fields are its settings. A stored result is reused for the same settings and `revision`."""

    revision: ClassVar[int] = 1  # raise it when a change to the algorithm can change a figure
    measure: ClassVar[str] = "accuracy"
    evidence: ClassVar[Evidence | None] = None
    default_examples: ClassVar[int | None] = None  # None is the whole test set
    batch_size: ClassVar[int] = 1000  # examples that run together, and are saved together for resuming
    draws_by_batch: ClassVar[bool] = True  # whether an example's random numbers depend on the batch that it is in
    needs_fixed_answers: ClassVar[bool] = False  # and so is refused for a random model
    repeatable: ClassVar[bool] = True  # whether its settings decide its outcomes
    reads_probabilities: ClassVar[bool] = False  # by the model's own decoder too, which a stored result must match
    unstored: ClassVar[tuple[str, ...]] = ()  # outcomes that only the summary needs

    def suited(self, subject: Subject) -> Self:
        """With the defaults that depend on the model and its data filled in."""
        return self

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        count = min(examples or self.default_examples or subject.test_examples, subject.test_examples)
        return Selection(draw(subject.test_examples, count, seed), {"examples": count, "seed": seed})

    def selection(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        found = self.select(subject, examples, seed)
        named = self.reads_probabilities and subject.decoder
        return replace(found, settings=found.settings | {"decoder": subject.decoder}) if named else found

    def confidences(self, batch: Batch, decisions: Decisions) -> Arrays:
        """`confidence` is always by the paper's decoder."""
        found = {"confidence": decisions.paper_probabilities.max(axis=1)}
        if self.reads_probabilities and batch.classifier.decoder:
            found["own_confidence"] = decisions.confidence
        return found if decisions.typicality is None else found | {"typicality": decisions.typicality}

    def key(self, selection: Selection) -> Key:
        return Key(self.name, self.revision, self.to_json() | selection.settings, self.user_code())

    def stronger(self) -> Self:
        """Settings whose stored result serves in place of this one's."""
        return self

    @property
    def passes(self) -> int:
        """About how many forward passes an example costs, which decides whether other processes are worth starting."""
        return 1

    def run(self, batch: Batch) -> Arrays:
        """The outcomes: arrays with a row for each example."""
        raise NotImplementedError

    def inspect(self, batch: Batch) -> Figures:
        """Checks of the measurement itself, made once, on the first examples."""
        return {}

    def summarise(self, outcomes: Arrays) -> Figures:
        return share_of(outcomes, outcomes["correct"])

    @classmethod
    def details(cls, record: Figures) -> list[str]:
        """Lines to print under the figure."""
        return []

    @classmethod
    def hidden_gradient_signs(cls, record: Figures) -> list[str]:
        return []
