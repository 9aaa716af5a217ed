"""Making measurements: in batches, side by side, resumably, and never twice."""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from ecoc_keras import interrupts
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.batches import Pending
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import Placement, Workload, open_executor
from ecoc_keras.parallel.tasks import Task
from ecoc_keras.progress import Progress, say
from ecoc_keras.store.results import Result

# Pixels times forward passes: about ten seconds of one core, which is what starting processes costs.
_WORTH_PROCESSES = 5e7


def measure(subject: Subject, request: Request, placement: Placement | None = None) -> Result:
    with closing(measure_all(subject, [request], placement)) as outcomes:
        [(_, outcome)] = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def measure_all(
    subject: Subject, requests: Sequence[Request], placement: Placement | None = None
) -> Generator[tuple[Request, Result | Exception]]:
    """Each request with its result, as they finish. One that fails comes with its error, and stops no other."""
    waiting: list[Pending] = []
    for request in requests:
        try:
            pending = Pending(subject, request)
        except EcocError as error:
            yield request, error
            continue
        if pending.stored and pending.is_stored:
            yield pending.request, pending.stored
        elif all(pending.key != other.key for other in waiting):
            _say_why_again(pending)
            waiting.append(pending)
    if waiting:
        deadline.stop_if_passed()
        with subject.locked():
            yield from _work_through(subject, waiting, placement or Placement())


def _say_why_again(pending: Pending) -> None:
    key, run = pending.key, pending.subject.run
    if pending.stored:
        kept = "The shipped" if run and run.shipped else "The stored"
        say(
            f"{kept} {key.kind} result ({pending.stored.accuracy:.2%} of {pending.stored.examples:,}) has no images, "
            "so it is computed again. `ecoc-keras table` shows it at once."
        )
    elif any(result.settings == key.settings for result in pending.subject.store.all(key.kind)):
        say(f"The stored {key.kind} result was made by other code, so it is measured again.")


def _values(subject: Subject) -> int:
    return math.prod(subject.working_size[:2]) * subject.image_shape[2]


def _work_through(
    subject: Subject, waiting: list[Pending], placement: Placement
) -> Iterator[tuple[Request, Result | Exception]]:
    def report(detail: str) -> None:
        progress.advance(0, detail)

    owners = {task: pending for pending in waiting for task in pending.plan(report)}
    queue: deque[Task] = deque(owners)
    costs = {task: len(task.argument.examples) * owners[task].measurement.passes for task in owners}
    yield from ((pending.request, pending.finish()) for pending in waiting if not pending.starts)
    # A model in memory may not survive saving, and a user's function may not survive the trip.
    portable = subject.run is not None and all(pending.measurement.repeatable for pending in waiting)
    work = Workload(len(queue), portable and sum(costs.values()) * _values(subject) >= _WORTH_PROCESSES)
    label = f"Measuring {waiting[0].key.kind}" if len(waiting) == 1 else "Measuring"
    failed: set[Pending] = set()
    running = 0
    with open_executor(placement, work) as executor, Progress(label, sum(costs.values())) as progress:
        while queue or running:
            interrupts.raise_if_swallowed()
            if not running:
                deadline.stop_if_passed()
            while queue and running < executor.capacity and not (running and deadline.has_passed()):
                executor.submit(queue.popleft())
                running += 1
            task, outcome = executor.collect()
            pending, running = owners[task], running - 1
            progress.advance(costs[task])
            if pending in failed:
                continue
            if isinstance(error := outcome.exception(), Exception):
                failed.add(pending)
                queue = deque(other for other in queue if owners[other] is not pending)
                yield pending.request, error
                continue
            pending.accept(task, outcome.result())
            if not pending.starts or pending.keeps_parts:
                deadline.note_work()
            if not pending.starts:
                yield pending.request, pending.finish()
