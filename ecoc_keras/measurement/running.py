"""Making measurements. Their batches run side by side, and whatever is stored already isn't measured again."""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.batches import PendingMeasurement
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import Placement, Workload, open_executor
from ecoc_keras.parallel.tasks import run_tasks
from ecoc_keras.progress import Progress, say
from ecoc_keras.store.results import Result

# Work is counted in pixels times forward passes. This much takes one core about ten seconds, as long as it takes to
# start worker processes.
_WORTH_PROCESSES = 5e7


def measure(subject: Subject, request: Request, placement: Placement | None = None) -> Result:
    """Return the result of one measurement: the stored one if there is one, and otherwise a new one."""
    with closing(measure_all(subject, [request], placement)) as outcomes:
        [(_, outcome)] = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def measure_all(
    subject: Subject, requests: Sequence[Request], placement: Placement | None = None
) -> Generator[tuple[Request, Result | Exception]]:
    """Yield each request with its result, in the order in which they finish.

    A measurement that fails is yielded with its error, and doesn't stop the others. Of several requests for the same
    new result, only the first is yielded.
    """
    unmeasured: list[PendingMeasurement] = []
    for request in requests:
        try:
            pending = PendingMeasurement(subject, request)
        except EcocError as error:
            yield request, error
            continue
        if pending.stored and pending.is_stored:
            yield pending.request, pending.stored
        elif all(pending.key != other.key for other in unmeasured):
            _explain_repeat(pending)
            unmeasured.append(pending)
    if unmeasured:
        deadline.stop_if_passed()
        with subject.locked():
            yield from _run_batches(subject, unmeasured, placement or Placement())


def _explain_repeat(pending: PendingMeasurement) -> None:
    """If a result with these settings is stored, tell the user why it is measured again."""
    key, run = pending.key, pending.subject.run
    if pending.stored:
        kept = "The shipped" if run and run.shipped else "The stored"
        say(
            f"{kept} {key.kind} result ({pending.stored.accuracy:.2%} of {pending.stored.examples:,}) has no images, "
            "so it is computed again. `ecoc-keras table` shows it at once."
        )
    elif any(result.settings == key.settings for result in pending.subject.store.all(key.kind)):
        say(f"The stored {key.kind} result was made by other code, so it is measured again.")


def _run_batches(
    subject: Subject, unmeasured: list[PendingMeasurement], placement: Placement
) -> Iterator[tuple[Request, Result | Exception]]:
    """Run the batches that these measurements lack, and yield each measurement when its last batch is in."""

    def show_detail(detail: str) -> None:
        progress.advance(0, detail)

    owners = {task: pending for pending in unmeasured for task in pending.plan(show_detail)}
    for pending in unmeasured:
        if not pending.starts:  # An interrupted attempt has stored all of its batches.
            yield pending.request, pending.finish()

    passes = {task: len(task.argument.examples) * owners[task].measurement.passes for task in owners}
    total = sum(passes.values())
    pixels = math.prod(subject.working_size[:2]) * subject.image_shape[2]
    # Other processes need the model as a file, which one in memory may not survive. A measurement that isn't
    # repeatable calls a user's function, which may not survive being pickled.
    can_be_sent = subject.run is not None and all(pending.measurement.repeatable for pending in unmeasured)
    workload = Workload(len(owners), worth_processes=can_be_sent and total * pixels >= _WORTH_PROCESSES)
    label = f"Measuring {unmeasured[0].key.kind}" if len(unmeasured) == 1 else "Measuring"

    waiting = deque(owners)
    failed: set[PendingMeasurement] = set()
    with open_executor(placement, workload) as executor, Progress(label, total) as progress:
        for task, future in run_tasks(executor, waiting, lambda task: task):
            pending, error = owners[task], future.exception()
            progress.advance(passes[task])
            if pending in failed:
                continue
            if isinstance(error, Exception):
                failed.add(pending)
                for abandoned in [other for other in waiting if owners[other] is pending]:
                    waiting.remove(abandoned)
                yield pending.request, error
                continue
            pending.accept(task, future.result())
            is_complete = not pending.starts
            if is_complete or pending.keeps_parts:
                deadline.note_work()
            if is_complete:
                yield pending.request, pending.finish()
