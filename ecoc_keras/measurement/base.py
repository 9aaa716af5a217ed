"""The base class of everything that can be measured about a model, including attacks and certifiers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ecoc_keras.data.dataset import Split, sample_indices
from ecoc_keras.measurement.statistics import mean_error_correlation, share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.seams import Seam
from ecoc_keras.store.records import Evidence
from ecoc_keras.store.results import Arrays, Result, ResultKey

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

# A summary is what a result says in a few numbers. Most have an `accuracy`, its `interval` and a count of `examples`.
Summary = dict[str, Any]


def _report_nothing(_detail: str) -> None:
    pass


@dataclass(frozen=True)
class Batch:
    """Some examples, and the model to measure on them.

    Attributes:
        classifier: The model. Its `network` gives logits, its `model` probabilities, and `decide` a verdict.
        images: float32 of shape (count, height, width, channels), in [0, 1].
        labels: The true class numbers, of shape (count,).
        rng: The only source of randomness that keeps a result repeatable.
        extra: These examples' rows of `Selection.extra`, or None.
        report: Call this with a few words to show them beside the progress bar.
        known: The images that `Selection.known` gives, or None.
    """

    classifier: Classifier
    images: np.ndarray
    labels: np.ndarray
    rng: np.random.Generator
    extra: np.ndarray | None = None
    report: Callable[[str], None] = _report_nothing
    known: Split | None = None

    def take(self, rows: np.ndarray) -> Batch:
        """Return a batch of only these examples, which shares this one's random generator."""
        extra = None if self.extra is None else self.extra[rows]
        return replace(self, images=self.images[rows], labels=self.labels[rows], extra=extra)


@dataclass(frozen=True)
class Selection:
    """The examples that a measurement is made on.

    Attributes:
        indices: Their places in the test set, or in `source`.
        settings: What identifies this choice in a stored result, such as the sample's size and seed.
        source: The images to measure, if they are not the test set.
        extra: Further input with a row for each example, such as adversarial images that were read from a file.
        known: A function that returns other labelled images, which an attacker holds. Every batch gets all of them.
    """

    indices: np.ndarray
    settings: dict[str, Any]
    source: Split | None = None
    extra: np.ndarray | None = None
    known: Callable[[], Split] | None = None


@dataclass(frozen=True)
class TableColumn:
    """A column that every table has, whether or not its measurement was made."""

    key: str  # The column has this name in JSON and CSV.
    title: str
    position: int  # Columns with lower numbers are further left.
    legend: str = ""  # This explains the column under the table.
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

    To make a measurement, the package calls `suited` and `select` once, `run` on each batch of examples, and then
    `summarise` on all their outcomes. Only `run` has no default.

    >>> class UpsideDown(Measurement):
    ...     name = "upside-down"
    ...     def run(self, batch):
    ...         return {"correct": batch.classifier.predict(batch.images[:, ::-1]) == batch.labels}
    """

    kind = "measurement"
    home = "ecoc_keras.faults"

    # These say how the measurement is made.
    revision: ClassVar[int] = 1  # We raise this when earlier results of one of our algorithms can't be trusted.
    default_examples: ClassVar[int | None] = None  # None stands for the whole test set.
    batch_size: ClassVar[int] = 1000  # This many examples run together, and are saved together for resuming.
    is_one_batch: ClassVar[bool] = False  # All examples come at once, and an outcome needn't have a row for each.
    draws_by_batch: ClassVar[bool] = True  # An example's random numbers depend on the batch that it is in.
    needs_fixed_answers: ClassVar[bool] = False  # A model that answers at random is refused.
    repeatable: ClassVar[bool] = True  # The same settings always give the same outcomes, so a result can be reused.
    reads_probabilities: ClassVar[bool] = False  # The result holds only for the decoder that the model has now.
    unstored: ClassVar[tuple[str, ...]] = ()  # These outcomes are dropped once the summary is made.
    # With "mistakes", its outcomes count in the robust accuracy, and with "proofs" in the certified accuracy.
    evidence: ClassVar[Evidence | None] = None

    # These say how `evaluate` treats it. A subclass doesn't inherit `evaluation_order`.
    evaluation_order: ClassVar[int | None] = None  # With a number, `evaluate` makes it by default, low numbers first.
    is_slow: ClassVar[bool] = False  # `evaluate` gives it at most its default number of examples.
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")  # `evaluate` leaves it out for a budget in another norm.
    missing_note: ClassVar[str] = ""  # This starts the note that says why it couldn't be made.

    # These say how it is shown. A subclass doesn't inherit `table_column`.
    table_column: ClassVar[TableColumn | None] = None
    adds_a_column: ClassVar[bool] = True  # Without a `table_column`, it gets a column wherever it has a result.
    measure: ClassVar[str] = "accuracy"  # This says in words what its figure is.

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__(**keywords)
        # A user's variant of one of our measurements must not take over its column, or its place in `evaluate`.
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
        """Return what `evaluate` measures for it. It takes those of the evaluation's options that it has fields for.

        If a setting that is one number is given a list, the measurement is made once with each value.
        """
        if cls.is_slow and examples and cls.default_examples:
            examples = min(examples, cls.default_examples)
        choices = {
            name: value if isinstance(value, list) and cls.model_fields[name].annotation is float else [value]
            for name, value in options.items()
            if name in cls.model_fields
        }
        each_settings = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
        return [Request(cls(**settings), examples, seed) for settings in each_settings]

    def suited(self, subject: Subject) -> Self:
        """Return a copy in which the defaults that depend on the model and its data are filled in."""
        return self

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        """Choose the examples to measure. By default they are a random sample of the test set, drawn with `seed`."""
        count = min(examples or self.default_examples or subject.test_examples, subject.test_examples)
        return Selection(sample_indices(subject.test_examples, count, seed), {"examples": count, "seed": seed})

    def run(self, batch: Batch) -> Arrays:
        """Measure one batch, and return its outcomes: a dictionary of arrays that have a row for each example.

        Unless you also define `summarise`, it must have "correct", with a boolean for each example.
        """
        raise NotImplementedError

    def summarise(self, outcomes: Arrays) -> Summary:
        """Return the figures for the outcomes of all batches. By default that is the share that is "correct"."""
        return share_of(outcomes, outcomes["correct"])

    def inspect(self, batch: Batch) -> Summary:
        """Check on the first few examples whether the measurement can be trusted. This is stored under "checks"."""
        return {}

    @property
    def passes(self) -> int:
        """About how many forward passes an example costs, which decides whether other processes are worth starting."""
        return 1

    def selection(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        """Return what `select` chooses, with the model's decoder among its settings if the result depends on that."""
        selection = self.select(subject, examples, seed)
        if self.reads_probabilities and subject.decoder:
            return replace(selection, settings=selection.settings | {"decoder": subject.decoder})
        return selection

    def key(self, selection: Selection) -> ResultKey:
        """Return the key under which the result for this selection is stored."""
        return ResultKey(self.result_kind(), self.revision, self.to_json() | selection.settings, self.user_code())

    def stronger(self) -> Self:
        """Return a stronger version of this measurement, whose stored result may be used in place of this one's."""
        return self

    def confidences(self, batch: Batch, decisions: Decisions) -> Arrays:
        """Return the outcomes that say how sure the model is of each decision.

        "confidence" is the top probability by the paper's decoder, and "own_confidence" by the model's own decoder if
        it has another. A calibrated model adds "typicality".
        """
        outcomes = {"confidence": decisions.paper_probabilities.max(axis=1)}
        if self.reads_probabilities and batch.classifier.decoder:
            outcomes["own_confidence"] = decisions.confidence
        if decisions.typicality is not None:
            outcomes["typicality"] = decisions.typicality
        return outcomes

    @classmethod
    def figure(cls, record: Summary) -> Summary:
        """Return the figure that stands for a stored result in an experiment's table. By default it is the accuracy.

        A figure that isn't a share has a `count` in place of an `accuracy`, and `is_lower_bound` if it may be too low.
        """
        return record

    @classmethod
    def row_entries(cls, result: Result) -> dict[str, Any]:
        """Return further numbers for an experiment's rows, by their names."""
        errors = result.outcomes.get("bit_errors")
        return {} if errors is None else {"bit_error_correlation": mean_error_correlation(errors)}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        """Return the lines that a command prints under the figure of this stored result."""
        return []

    @classmethod
    def note(cls, record: Summary) -> str:
        """Return a sentence that stands for a result under a table, if its figure doesn't belong in a column."""
        return ""

    @classmethod
    def hidden_gradient_signs(cls, record: Summary) -> list[str]:
        """Return a warning for each sign in this stored result that the model hides its gradients from attacks."""
        return []
