"""Cutting a measurement into batches that can run anywhere, and joining their outcomes into one stored result."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError, UnsuitedModelError
from ecoc_keras.measurement.base import Batch, Measurement, Request, Summary
from ecoc_keras.measurement.subject import SharedModel, Subject
from ecoc_keras.parallel.tasks import Task
from ecoc_keras.store.results import Arrays, Result

# `Measurement.inspect` gets at most this many examples.
_INSPECTED_EXAMPLES = 50
# These outcomes belong to a whole result, and are not among those of its batches.
_ADDED_AT_THE_END = ("indices", "groups")
# An attack holds the clean and the adversarial images as float32, and a second copy while it joins the batches.
_BYTES_PER_VALUE = 16


class PendingMeasurement:
    """One requested measurement, from looking for a stored result to storing a new one.

    Unless it `is_stored`, run the tasks that `plan` returns, pass each outcome to `accept`, and then call `finish`.
    """

    def __init__(self, subject: Subject, request: Request) -> None:
        """Fill in the measurement's defaults for this model, choose its examples, and look for a stored result."""
        self.subject = subject
        self.request = request
        self.measurement = request.measurement.suited(subject)
        self.selection = self.measurement.selection(subject, request.examples, request.seed)
        self.key = self.measurement.key(self.selection)
        self.stored = self._find_stored()
        self.starts: dict[Task, int | None] = {}  # This says where in the sample each unfinished task's batch starts.
        self.finished: dict[int, Arrays] = {}  # The outcomes of each finished batch are kept under its start.
        self.checks: Summary = {}  # This will hold what `Measurement.inspect` returns.
        self.versions: dict[str, str] = {}  # This will describe the software and hardware that ran the batches.

    def _find_stored(self) -> Result | None:
        if not self.measurement.repeatable:
            return None
        store = self.subject.store
        return store.find(self.key) or store.find(self.measurement.stronger().key(self.selection))

    @property
    def is_stored(self) -> bool:
        """Whether a stored result answers the request in full, with its images if they are asked for."""
        return self.stored is not None and (self.stored.arrays_path.exists() or not self.request.with_images)

    @property
    def keeps_parts(self) -> bool:
        """Whether each batch is worth saving as it finishes, so that an interrupted measurement can resume."""
        return self.measurement.repeatable and self.measurement.passes > 1

    def plan(self, report: Callable[[str], None]) -> list[Task]:
        """Return a task for each batch that isn't stored yet. A task may pass `report` a detail to show.

        The batches depend only on the sample, and never on where they will run, so the result doesn't either.
        """
        selection, measurement, subject = self.selection, self.measurement, self.subject
        total = len(selection.indices)
        fitting_size = limits.fit_batch(measurement.batch_size, subject.working_size)
        batch_size = total if measurement.is_one_batch else fitting_size
        if self.request.with_images:
            limits.check_data_size(f"An attack on {total:,} examples", (total, *subject.image_shape), _BYTES_PER_VALUE)
        source = subject.test() if selection.source is None else selection.source
        known = selection.known() if selection.known else None

        def task(function: Callable[..., Any], start: int, end: int, seed: tuple[int, ...]) -> Task:
            extra = None if selection.extra is None else selection.extra[start:end]
            argument = BatchInput(measurement, source.take(selection.indices[start:end]), extra, known, seed, report)
            return Task(measurement.name, function, subject.model, argument)

        stored_batches: dict[int, Arrays] = {}
        if measurement.repeatable:
            stored_batches = subject.store.parts(self.key) | self._batches_of_a_smaller_sample(batch_size)
        start = 0
        while start < total:
            if start in stored_batches:
                self.finished[start] = stored_batches[start]
                start += _example_count(stored_batches[start])
            else:
                # An interrupted attempt may have had batches of another size, so stop where a finished one starts.
                end = min(start + batch_size, total, *(later for later in stored_batches if later > start))
                self.starts[task(_run_batch, start, end, (self.request.seed, start))] = start
                start = end
        if type(measurement).inspect is not Measurement.inspect:
            count = limits.fit_batch(_INSPECTED_EXAMPLES, subject.working_size)
            self.starts[task(_inspect_batch, 0, count, (self.request.seed,))] = None
        return list(self.starts)

    def _batches_of_a_smaller_sample(self, batch_size: int) -> dict[int, Arrays]:
        """Return the outcomes that can be taken over from a stored result of the same attack on fewer examples.

        A smaller sample is the start of a larger one, so its outcomes become one batch that starts at 0.
        """
        smaller = [
            result
            for result in self.subject.store.all(self.key.kind)
            if result.key.starts(self.key) and result.arrays_path.exists() and result.store.has_model_code(result)
        ]
        if not smaller:
            return {}
        result = max(smaller, key=lambda each: each.examples)
        count = result.examples
        if self.measurement.draws_by_batch:
            count -= count % batch_size  # The last batch was not full, so its examples drew other random numbers.
        if not count:
            return {}
        arrays = result.outcomes | result.arrays
        outcomes = {name: rows[:count] for name, rows in arrays.items() if name not in _ADDED_AT_THE_END}
        return {0: outcomes | {"seconds": np.array([result.record["seconds"] * count / result.examples])}}

    def accept(self, task: Task, outcome: tuple[Any, dict[str, str]]) -> None:
        """Keep what a planned task returned: a batch's outcomes, or the checks of the one task that has no start."""
        found, self.versions = outcome
        start = self.starts.pop(task)
        if start is None:
            self.checks = found
            return
        self.finished[start] = found
        if self.starts and self.keeps_parts:
            self.subject.store.save_part(self.key, start, found)

    def finish(self) -> Result:
        """Join the outcomes of all batches, summarise them, and store the result."""
        measurement = self.measurement
        batches = [self.finished.pop(start) for start in sorted(self.finished)]
        # A batch that an earlier release saved before an interruption may lack an outcome that was added since.
        names = [name for name in batches[0] if all(name in batch for batch in batches)]
        outcomes = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
        seconds = float(outcomes.pop("seconds").sum())
        outcomes |= self._groups()
        summary = {
            "measure": measurement.measure,
            **measurement.summarise(outcomes),
            "seconds": seconds,
            "versions": self.versions or backend.environment(),
        }
        if self.checks:
            summary["checks"] = self.checks
        outcomes = {name: values for name, values in outcomes.items() if name not in measurement.unstored}
        key = self.key
        if not measurement.repeatable:
            # The outcomes become part of the key, so that another try never replaces the mistakes that this one found.
            digest = hashlib.sha256(b"".join(values.tobytes() for values in outcomes.values())).hexdigest()[:16]
            key = replace(key, settings=key.settings | {"digest": digest})
        outcomes["indices"] = self.selection.indices
        return self.subject.store.save(key, measurement.evidence, summary, outcomes)

    def _groups(self) -> Arrays:
        """Return the group of each example as an outcome, if any of the examples are related."""
        groups = self.subject.test().groups if self.selection.source is None else None
        if groups is None:
            return {}
        # The groups are renumbered, since their own numbers are digests that would identify private images.
        _, first, numbers = np.unique(groups[self.selection.indices], return_index=True, return_inverse=True)
        return {"groups": first[numbers].astype(np.int32)} if len(first) < len(numbers) else {}


def _example_count(outcomes: Arrays) -> int:
    return next(len(values) for name, values in outcomes.items() if name != "seconds")


@dataclass(frozen=True)
class BatchInput:
    """The argument of a task: all that it needs to make a `Batch`, apart from the model."""

    measurement: Measurement
    examples: Split
    extra: np.ndarray | None
    known: Split | None
    seed: tuple[int, ...]
    report: Callable[[str], None] | None

    def __getstate__(self) -> dict[str, Any]:
        # Only the process that hands out the tasks shows progress, so `report` doesn't travel to a worker.
        return {**vars(self), "report": None}


def _run_batch(model: SharedModel, argument: BatchInput) -> tuple[Arrays, dict[str, str]]:
    """Measure one batch. Return its outcomes, and the versions of the software and hardware that made them."""
    measurement, batch = argument.measurement, _make_batch(model, argument)
    started = time.perf_counter()
    # An attack stops just past the decision boundary, and a GPU's reduced precision would move that boundary.
    with backend.full_precision():
        outcomes = measurement.run(batch)
    for name, values in outcomes.items():
        if np.shape(values)[:1] != batch.labels.shape and not measurement.is_one_batch:
            raise EcocError(f"{measurement.title()} must give {name!r} a row for each example of the batch.")
    return outcomes | {"seconds": np.array([time.perf_counter() - started])}, backend.environment()


def _inspect_batch(model: SharedModel, argument: BatchInput) -> tuple[Summary, dict[str, str]]:
    return argument.measurement.inspect(_make_batch(model, argument)), backend.environment()


def _make_batch(model: SharedModel, argument: BatchInput) -> Batch:
    """Return the `Batch` that a measurement runs on, with the model opened in this process.

    A model that answers at random is refused if the measurement needs fixed answers.
    """
    backend.start_deterministic()
    from ecoc_keras.models.checks import instability

    classifier, images = model.classifier, as_floats(argument.examples.images)
    if argument.measurement.needs_fixed_answers:
        if "instability" not in model.cache:
            model.cache["instability"] = instability(classifier, images)
        if cause := model.cache["instability"]:
            raise UnsuitedModelError(
                f"{cause}. Attacks and proofs would overstate its robustness, so none is made. "
                "Call its layers without training=True, or fix its randomness."
            )
    rng = np.random.default_rng(argument.seed)
    batch = Batch(classifier, images, argument.examples.labels, rng, argument.extra, known=argument.known)
    return replace(batch, report=argument.report) if argument.report else batch
