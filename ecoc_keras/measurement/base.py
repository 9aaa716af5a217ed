"""The base class of everything that can be measured about a model, including attacks and certifiers."""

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

# What a result says in a few numbers: usually its `accuracy`, `interval` and `examples`, and others of its own.
Summary = dict[str, Any]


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

    classifier: Classifier
    images: np.ndarray
    labels: np.ndarray
    rng: np.random.Generator
    given: np.ndarray | None = None  # these rows of the selection's
    report: Callable[[str], None] = _silent  # shows a detail beside the progress

    def take(self, rows: np.ndarray) -> Batch:
        given = None if self.given is None else self.given[rows]
        return replace(self, images=self.images[rows], labels=self.labels[rows], given=given)


@dataclass(frozen=True)
class Selection:
    """Which examples to measure, and what that adds to the settings."""

    indices: np.ndarray
    settings: dict[str, Any]
    source: Split | None = None  # what `indices` point into, if not the test set
    given: np.ndarray | None = None  # something more for each example


@dataclass(frozen=True)
class TableColumn:
    """A column that every table has, whether or not its measurement was made."""

    key: str  # The column has this name in JSON and CSV.
    title: str
    position: int
    legend: str = ""
    extra_keys: tuple[str, ...] = ()  # These entries of the summary get columns of their own in CSV.


@dataclass(frozen=True, eq=False)
class Request:
    """A measurement, and the sample of test images to make it on."""

    measurement: Measurement
    examples: int | None = None
    seed: int = 0
    with_images: bool = False  # If set, a stored result that lacks its images, as shipped ones do, is made again.
    required: bool = False  # If set, its failure stops an evaluation, and doesn't only leave a note.


class Measurement(Seam):
    """Something to find out about a model. A subclass needs a `name` and `run`, and its fields are its settings.

    It can then be named in `evaluate --only` and in experiment files, and its result gets a column in tables. A stored
    result is reused while the settings, the model, the data and the class's code are the same.

    >>> class UpsideDown(Measurement):
    ...     name = "upside-down"
    ...     def run(self, batch):
    ...         return {"correct": batch.classifier.predict(batch.images[:, ::-1]) == batch.labels}
    """

    kind = "measurement"
    home = "ecoc_keras.faults"

    # How the measurement is made.
    revision: ClassVar[int] = 1  # We raise this when a change to one of our algorithms can change its figure.
    default_examples: ClassVar[int | None] = None  # None stands for the whole test set.
    batch_size: ClassVar[int] = 1000  # This many examples run together, and are saved together for resuming.
    draws_by_batch: ClassVar[bool] = True  # An example's random numbers depend on the batch that it is in.
    needs_fixed_answers: ClassVar[bool] = False  # A model that answers at random is refused.
    repeatable: ClassVar[bool] = True  # The same settings always give the same outcomes, so a result can be reused.
    reads_probabilities: ClassVar[bool] = False  # The result holds only for the decoder that the model has now.
    unstored: ClassVar[tuple[str, ...]] = ()  # These outcomes are dropped once the summary is made.
    evidence: ClassVar[Evidence | None] = None  # Mistakes count in the robust accuracy, and proofs in the certified.

    # How `evaluate` treats it. A subclass with a name of its own doesn't inherit the first of these.
    evaluation_order: ClassVar[int | None] = None  # With a number, `evaluate` makes it by default, low numbers first.
    is_slow: ClassVar[bool] = False  # `evaluate` gives it at most its default number of examples.
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")  # `evaluate` leaves it out for a budget in another norm.
    missing_note: ClassVar[str] = ""  # This starts the note that says why it couldn't be made.

    # How it is shown. A subclass with a name of its own doesn't inherit the first of these.
    table_column: ClassVar[TableColumn | None] = None
    adds_a_column: ClassVar[bool] = True  # Without a `table_column`, it gets a column wherever it has a result.
    measure: ClassVar[str] = "accuracy"  # This says in words what its figure is.

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__(**keywords)
        for attribute in {"evaluation_order", "table_column"} - vars(cls).keys():
            setattr(cls, attribute, None)

    @classmethod
    def result_kind(cls) -> str:
        """Return the name that its results are stored under, and that `evaluate` and experiment files know it by."""
        return cls.name

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Measurement:
        """Return the measurement that these options ask for, when they stand beside its name in an experiment file."""
        return cls(**options)

    @classmethod
    def evaluation_requests(
        cls, subject: Subject, options: dict[str, Any], examples: int | None, seed: int
    ) -> list[Request]:
        """Return what `evaluate` measures for it. It takes those of the evaluation's options that it has fields for."""
        if cls.is_slow and examples and cls.default_examples:
            examples = min(examples, cls.default_examples)
        settings = {name: value for name, value in options.items() if name in cls.model_fields}
        return [Request(cls(**settings), examples, seed)]

    def suited(self, subject: Subject) -> Self:
        """Return a copy in which the defaults that depend on the model and its data are filled in."""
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
        return Key(self.result_kind(), self.revision, self.to_json() | selection.settings, self.user_code())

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

    def inspect(self, batch: Batch) -> Summary:
        """Checks of the measurement itself, made once, on the first examples."""
        return {}

    def summarise(self, outcomes: Arrays) -> Summary:
        return share_of(outcomes, outcomes["correct"])

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        """Lines to print under the figure."""
        return []

    @classmethod
    def note(cls, record: Summary) -> str:
        """Return a sentence that stands for a result under a table, if its figure doesn't belong in a column."""
        return ""

    @classmethod
    def hidden_gradient_signs(cls, record: Summary) -> list[str]:
        return []
