"""A measurement in batches: which are stored already, the tasks for the others, and the result that they become."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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

# One batch of a measurement, as a task that can run anywhere.


@dataclass(frozen=True)
class Portion:
    measurement: Measurement
    examples: Split
    given: np.ndarray | None
    entropy: tuple[int, ...]
    report: Callable[[str], None] | None = field(default=None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "report": None}  # progress is shown by the process that hands tasks out


def _batch(model: SharedModel, portion: Portion) -> Batch:
    backend.start_deterministic()
    from ecoc_keras.models.checks import instability

    classifier, images = model.classifier, as_floats(portion.examples.images)
    if portion.measurement.needs_fixed_answers:
        if "instability" not in model.cache:
            model.cache["instability"] = instability(classifier, images)
        if cause := model.cache["instability"]:
            raise UnsuitedModelError(
                f"{cause}. Attacks and proofs would overstate its robustness, so none is made. "
                "Call its layers without training=True, or fix its randomness."
            )
    batch = Batch(classifier, images, portion.examples.labels, np.random.default_rng(portion.entropy), portion.given)
    return replace(batch, report=portion.report) if portion.report else batch


def run_portion(model: SharedModel, portion: Portion) -> tuple[Arrays, dict[str, str]]:
    """The outcomes, and the software and hardware that made them."""
    batch, started = _batch(model, portion), time.perf_counter()
    with backend.full_precision():  # an attack stops just past the boundary, which a GPU's rounding would move
        outcomes = portion.measurement.run(batch)
    for name in (name for name, values in outcomes.items() if np.shape(values)[:1] != batch.labels.shape):
        raise EcocError(f"{portion.measurement.title()} must give {name!r} a row for each example of the batch.")
    return outcomes | {"seconds": np.array([time.perf_counter() - started])}, backend.environment()


def inspect_portion(model: SharedModel, portion: Portion) -> tuple[Summary, dict[str, str]]:
    return portion.measurement.inspect(_batch(model, portion)), backend.environment()


# A measurement under way: what is stored of it already, what is left to do, and the result that it becomes.


_INSPECTED_EXAMPLES = 50
_ADDED = ("indices", "groups")  # These outcomes are added to the batches' own when a measurement finishes.


class Pending:
    def __init__(self, subject: Subject, request: Request) -> None:
        self.subject, self.request = subject, request
        self.measurement = request.measurement.suited(subject)
        self.selection = self.measurement.selection(subject, request.examples, request.seed)
        self.key = self.measurement.key(self.selection)
        serving = (self.key, self.measurement.stronger().key(self.selection)) if self.measurement.repeatable else ()
        self.stored = next(filter(None, map(subject.store.find, serving)), None)
        self.parts: dict[int, Arrays] = {}
        self.starts: dict[Task, int | None] = {}  # of the tasks that are left; None for the inspection
        self.checks: Summary = {}
        self.versions: dict[str, str] = {}

    @property
    def is_stored(self) -> bool:
        return self.stored is not None and (self.stored.arrays_path.exists() or not self.request.with_images)

    @property
    def keeps_parts(self) -> bool:
        return self.measurement.repeatable and self.measurement.passes > 1

    def plan(self, report: Callable[[str], None]) -> list[Task]:
        """The tasks that are left. Batches depend on the sample alone, never on where they will run."""
        selection, measurement, shape = self.selection, self.measurement, self.subject.image_shape
        total, size = len(selection.indices), limits.fit_batch(measurement.batch_size, self.subject.working_size)
        if self.request.with_images:
            limits.check_data_size(f"An attack on {total:,} examples", (total, *shape), 16)
        source = self.subject.test() if selection.source is None else selection.source

        def task(function: Callable[..., Any], start: int, end: int, entropy: tuple[int, ...]) -> Task:
            given = None if selection.given is None else selection.given[start:end]
            portion = Portion(measurement, source.take(selection.indices[start:end]), given, entropy, report)
            return Task(measurement.name, function, self.subject.model, portion)

        if type(measurement).inspect is not Measurement.inspect:
            count = limits.fit_batch(_INSPECTED_EXAMPLES, self.subject.working_size)
            self.starts[task(inspect_portion, 0, count, (self.request.seed,))] = None
        finished = self.subject.store.parts(self.key) | self._head_start(size) if measurement.repeatable else {}
        start = 0
        while start < total:
            if start in finished:
                self.parts[start] = finished[start]
                start += _length(finished[start])
            else:
                # An interrupted attempt may have had batches of another size.
                end = min(start + size, total, *(later for later in finished if later > start))
                self.starts[task(run_portion, start, end, (self.request.seed, start))] = start
                start = end
        return sorted(self.starts, key=lambda each: self.starts[each] is None)

    def _head_start(self, batch: int) -> dict[int, Arrays]:
        """What a stored attack on a smaller sample has done already, as far as this one would do just the same."""
        smaller = [
            r
            for r in self.subject.store.all(self.key.kind)
            if r.key.starts(self.key) and r.arrays_path.exists() and r.store.has_model_code(r)
        ]
        if not (result := max(smaller, key=lambda each: each.examples, default=None)):
            return {}
        count = result.examples // batch * batch if self.measurement.draws_by_batch else result.examples
        arrays = {name: rows[:count] for name, rows in (result.outcomes | result.arrays).items() if name not in _ADDED}
        seconds = np.array([result.record["seconds"] * count / result.examples])
        return {0: arrays | {"seconds": seconds}} if count else {}

    def accept(self, task: Task, outcome: tuple[Any, dict[str, str]]) -> None:
        found, self.versions = outcome
        if (start := self.starts.pop(task)) is None:
            self.checks = found
            return
        self.parts[start] = found
        if self.starts and self.keeps_parts:
            self.subject.store.save_part(self.key, start, found)

    def _groups(self) -> Arrays:
        """Return the group of each example as an outcome, if any of the examples are related."""
        groups = self.subject.test().groups if self.selection.source is None else None
        if groups is None:
            return {}
        # The groups are renumbered, since their own numbers are digests that would identify private images.
        _, first, numbers = np.unique(groups[self.selection.indices], return_index=True, return_inverse=True)
        return {"groups": first[numbers].astype(np.int32)} if len(first) < len(numbers) else {}

    def finish(self) -> Result:
        parts = [self.parts.pop(start) for start in sorted(self.parts)]
        outcomes = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        seconds = float(outcomes.pop("seconds").sum())
        outcomes |= self._groups()
        summary = {"measure": self.measurement.measure, **self.measurement.summarise(outcomes), "seconds": seconds}
        summary |= {"versions": self.versions or backend.environment()} | (
            {"checks": self.checks} if self.checks else {}
        )
        outcomes = {name: values for name, values in outcomes.items() if name not in self.measurement.unstored}
        key = self.key
        if not self.measurement.repeatable:
            # So that another try with the same settings never replaces the mistakes of this one.
            digest = hashlib.sha256(b"".join(values.tobytes() for values in outcomes.values())).hexdigest()[:16]
            key = replace(key, settings=key.settings | {"digest": digest})
        outcomes["indices"] = self.selection.indices
        return self.subject.store.save(key, self.measurement.evidence, summary, outcomes)


def _length(part: Arrays) -> int:
    return next(len(values) for name, values in part.items() if name != "seconds")
