"""Choosing where tasks run: where the user says, or else wherever is fastest on this machine."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import loky
import psutil
from pydantic import model_validator

from ecoc_keras import backend
from ecoc_keras.errors import EcocError
from ecoc_keras.parallel.cluster import DaskCluster
from ecoc_keras.parallel.local import LocalProcesses
from ecoc_keras.parallel.tasks import Executor, Task, finished_future
from ecoc_keras.settings import Count, Settings

# A worker needs about this much memory for Keras, before it is sent any data.
_WORKER_BYTES = 2**30


class Placement(Settings):
    """Where the user wants tasks to run. If neither setting is given, they run wherever is fastest on this machine.

    Attributes:
        workers: The number of local processes. With 1, tasks run in this process.
        scheduler: The address of a Dask cluster.
    """

    workers: Count | None = None
    scheduler: str | None = None

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.workers and self.scheduler:
            raise EcocError("--workers is for local processes and --scheduler for a cluster. Give one of them.")
        return self


@dataclass(frozen=True)
class Workload:
    """The size of the work, which decides how many local processes are started.

    Attributes:
        tasks: The number of tasks that can run side by side.
        worth_processes: Whether the work takes longer than starting processes does.
        shared_bytes: The size of the data that each worker has to hold.
        pieces: The number of single-threaded pieces of one task that can run side by side.
    """

    tasks: int
    worth_processes: bool
    shared_bytes: int = 0
    pieces: int = 1


class InProcess:
    """An executor that runs each task in this process, at the moment when it is collected."""

    capacity = 1

    def submit(self, task: Task) -> None:
        self.task = task

    def collect(self) -> tuple[Task, Future[Any]]:
        return self.task, finished_future(lambda: self.task.function(self.task.shared, self.task.argument))

    def close(self) -> None:
        pass


def _fastest(work: Workload) -> Executor:
    """Return as many local processes as there are cores and memory for, or this process if that is as fast.

    Several single-threaded tasks side by side are faster than one task whose operations share all cores.
    """
    cores = loky.cpu_count()
    affordable = psutil.virtual_memory().available // (_WORKER_BYTES + 2 * work.shared_bytes)
    workers = min(work.tasks, cores, affordable)
    # Even a single worker helps if a task splits into pieces that can run side by side. That needs other thread
    # settings, and TensorFlow takes these only when a process starts.
    helps = workers > 1 or (workers == 1 and 1 < cores <= work.pieces)
    if helps and work.worth_processes and not backend.has_gpu():
        return LocalProcesses(workers, work.pieces)
    return InProcess()


@contextmanager
def open_executor(placement: Placement, work: Workload) -> Iterator[Executor]:
    """Start the executor that `placement` asks for, and close it when the block ends."""
    executor: Executor
    if placement.scheduler:
        executor = DaskCluster(placement.scheduler)
    elif placement.workers is None:
        executor = _fastest(work)
    else:
        workers = min(placement.workers, work.tasks)
        executor = LocalProcesses(workers, work.pieces) if workers > 1 else InProcess()
    with closing(executor):
        yield executor


def worker_count(placement: Placement) -> int:
    """Return how many tasks it takes to keep every worker busy."""
    if not placement.scheduler:
        return placement.workers or loky.cpu_count()
    with closing(DaskCluster(placement.scheduler)) as cluster:
        return cluster.capacity
