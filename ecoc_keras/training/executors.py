"""Where stretches of training run: in this process, in local processes, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import loky
import psutil

from ecoc_keras import backend
from ecoc_keras.training.cluster import DaskCluster
from ecoc_keras.training.job import Job, Stretch, forget_trainers, run_stretch
from ecoc_keras.training.local import LocalProcesses
from ecoc_keras.training.state import MemberState

_WORKER_BYTES = 2**30
# Below this many pixels in all, starting processes takes longer than it saves.
_PIXELS_WORTH_PROCESSES = 4e7


class Executor(Protocol):
    capacity: int  # how many stretches may be under way

    def submit(self, stretch: Stretch) -> None: ...

    def collect(self) -> tuple[Stretch, MemberState]:
        """Wait for any one stretch. One whose worker dies is run again."""

    def close(self) -> None: ...


class InProcess:
    capacity = 1

    def __init__(self, job: Job) -> None:
        self.job = job

    def submit(self, stretch: Stretch) -> None:
        self.stretch = stretch

    def collect(self) -> tuple[Stretch, MemberState]:
        return self.stretch, run_stretch(self.job, self.stretch)

    def close(self) -> None:
        forget_trainers()


def default_workers(job: Job, members: int) -> int:
    """Single-threaded processes beat one process with many threads, as far as cores and memory go."""
    pixels = members * job.plan.steps * job.plan.batch_size * job.train.images[0].size
    if members == 1 or pixels < _PIXELS_WORTH_PROCESSES or backend.has_gpu():
        return 1
    affordable = psutil.virtual_memory().available // (_WORKER_BYTES + 2 * job.train.images.nbytes)
    return max(1, min(members, loky.cpu_count(), affordable))


@contextmanager
def open_executor(job: Job, members: int, workers: int | None, scheduler: str | None) -> Iterator[Executor]:
    executor: Executor
    if scheduler:
        executor = DaskCluster(job, scheduler)
    else:
        count = min(workers or default_workers(job, members), members)
        executor = LocalProcesses(job, count) if count > 1 else InProcess(job)
    try:
        yield executor
    finally:
        executor.close()
