"""Where stretches of training run: in this process, in local processes, or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Protocol

import loky
import psutil

from ecoc_keras import backend
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say
from ecoc_keras.training.job import Job, Stretch, forget_trainers, run_stretch
from ecoc_keras.training.state import MemberState

_RETRIES = 3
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


_worker_job: Job


def _start_worker(job: Job, parent: int) -> None:
    global _worker_job
    _worker_job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_in_worker(stretch: Stretch) -> MemberState:
    return run_stretch(_worker_job, stretch)


class LocalProcesses:
    """A pool of one for each worker: in a shared pool, one death would break them all."""

    def __init__(self, job: Job, workers: int) -> None:
        self.job, self.capacity = job, workers
        self.idle = [self._new_pool() for _ in range(workers)]
        self.busy: dict[futures.Future[MemberState], tuple[Any, Stretch, int]] = {}

    def _new_pool(self) -> Any:
        threads = str(max(1, loky.cpu_count() // self.capacity))
        names = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
        return loky.ProcessPoolExecutor(
            1, initializer=_start_worker, initargs=(self.job, os.getpid()), env=dict.fromkeys(names, threads)
        )

    def submit(self, stretch: Stretch, deaths: int = 0) -> None:
        try:
            future = self.idle[-1].submit(_run_in_worker, stretch)
        except futures.BrokenExecutor as error:  # the worker died while it waited
            future = futures.Future()
            future.set_exception(error)
        self.busy[future] = (self.idle.pop(), stretch, deaths)

    def collect(self) -> tuple[Stretch, MemberState]:
        while True:
            future = next(futures.as_completed(self.busy))
            pool, stretch, deaths = self.busy.pop(future)
            if not isinstance(future.exception(), futures.BrokenExecutor):
                self.idle.append(pool)
                return stretch, future.result()
            pool.shutdown(kill_workers=True)
            if deaths == _RETRIES:
                raise EcocError(
                    f"Member {stretch.member}'s worker keeps dying, perhaps of memory. Use fewer --workers."
                )
            say(f"Member {stretch.member}'s worker died; a new one repeats its last steps.")
            self.idle.append(self._new_pool())
            self.submit(stretch, deaths + 1)

    def close(self) -> None:
        for pool in self.idle + [pool for pool, _, _ in self.busy.values()]:
            pool.shutdown(kill_workers=True)


def _held(job: Job) -> Job:
    return job


class DaskCluster:
    """Data and states travel through the scheduler, so no disk is shared."""

    def __init__(self, job: Job, address: str) -> None:
        self.capacity = len(job.plan.member_bits)
        self.client = connect(address)
        self.busy: dict[Any, Stretch] = {}
        self.placed: dict[int, str | None] = {}
        if not self.client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        with warnings.catch_warnings():
            # As a task rather than scattered: the scheduler keeps it, and can restore it if its worker dies.
            warnings.filterwarnings("ignore", "Sending large graph")
            self.job = self.client.submit(_held, job, key=f"ecoc-job-{job.token}")

    def submit(self, stretch: Stretch) -> None:
        # Left alone, Dask queues every member on the one worker that has the data.
        threads = self.client.nthreads()
        taken = [self.placed[other.member] for other in self.busy.values()]
        worker = min(sorted(threads), key=taken.count, default=None)
        self.placed[stretch.member] = worker
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self.client.submit(
                run_stretch, self.job, stretch, pure=False, workers=worker, allow_other_workers=worker is not None
            )
        self.busy[future] = stretch

    def collect(self) -> tuple[Stretch, MemberState]:
        distributed = import_module("distributed")
        try:
            future = next(iter(distributed.wait(list(self.busy), return_when="FIRST_COMPLETED").done))
            return self.busy.pop(future), future.result()
        except (distributed.KilledWorker, futures.CancelledError, OSError, ImportError) as error:
            raise EcocError(
                f"The cluster failed ({type(error).__name__}: {str(error).partition(chr(10))[0][:120]}). Check that it "
                "is up and has this version of ecoc-keras, then run the same command to resume."
            ) from error

    def close(self) -> None:
        self.client.close()


def connect(address: str) -> Any:
    try:
        return import_module("distributed").Client(address, timeout=10)
    except ModuleNotFoundError as error:
        raise EcocError('--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"') from error
    except (OSError, ValueError) as error:
        raise EcocError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from error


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
