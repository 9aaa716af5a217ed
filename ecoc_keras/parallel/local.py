"""Running tasks in other processes on this machine."""

import os
import re
import signal
import threading
import time
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import loky

from ecoc_keras import interrupts
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.parallel.tasks import Shared, Task
from ecoc_keras.progress import say

# A task whose worker dies is repeated this many times.
_RETRIES = 3
# Inside a worker, this holds what its tasks share.
_shared_by_token: dict[str, Shared] = {}


def _start_worker(parent: int) -> None:
    """Make a new worker leave Ctrl-C to its parent, and end when its parent does, even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_in_worker(token: str, shared: bytes | None, call: bytes) -> Any:
    """Run a task. It is unpickled here, since a failure inside loky's own unpickling would end the worker."""
    try:
        if shared is not None:
            _shared_by_token[token] = cloudpickle.loads(shared)
        function, argument = cloudpickle.loads(call)
        return function(_shared_by_token[token], argument)
    except Exception as error:
        raise _sendable(error) from error


def _sendable(error: Exception) -> Exception:
    """Return the error if it can be pickled, and otherwise one that has its type's name and its message."""
    try:
        return cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:  # Each class can fail to be rebuilt in its own way.
        return RuntimeError(f"{type(error).__name__}: {error}")


@dataclass
class _Worker:
    pool: Any  # Each worker has a pool of its own, since one death breaks a whole pool.
    tokens: set[str] = field(default_factory=set)  # These name the shared objects that it has been sent.


class LocalProcesses:
    """An executor with worker processes on this machine. A worker that dies is replaced."""

    def __init__(self, workers: int, pieces: int) -> None:
        """Divide the cores among `workers` processes. A task has `pieces` single threads that can run side by side."""
        self.capacity, self.pieces = workers, pieces
        self.idle = [self._new_worker() for _ in range(workers)]
        self.busy: dict[futures.Future[Any], tuple[_Worker, Task, int]] = {}

    def _new_worker(self) -> _Worker:
        """Return a worker process whose numerical libraries use only its share of the machine's cores."""
        cores = max(1, loky.cpu_count() // self.capacity)
        # If a task splits into enough parallel pieces to fill the cores, one thread for each operation is fastest.
        per_operation = 1 if cores <= self.pieces else cores
        threads = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), per_operation)
        threads["TF_NUM_INTEROP_THREADS"] = cores
        environment = {name: os.environ.get(name, str(count)) for name, count in threads.items()}
        # loky mistakes growth by 300 MB for a leak, and would replace the worker with one that lacks the shared data.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"
        return _Worker(loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),), env=environment))

    def submit(self, task: Task, deaths: int = 0) -> None:
        """Give the task to an idle worker, preferably one that already holds what the task shares."""
        token = task.shared.token
        worker = max(self.idle, key=lambda each: token in each.tokens)
        shared = None if token in worker.tokens else cloudpickle.dumps(task.shared)
        call = cloudpickle.dumps((task.function, task.argument))
        try:
            # A Ctrl-C inside loky can leave one of its locks held, and closing the pool would then wait for ever.
            with interrupts.deferred(), interrupts.kept_from_new_processes():
                future = worker.pool.submit(_run_in_worker, token, shared, call)
        except futures.BrokenExecutor as error:  # The worker died while it was idle.
            future = futures.Future()
            future.set_exception(error)
        worker.tokens.add(token)
        self.busy[future] = (worker, task, deaths)
        self.idle.remove(worker)

    def collect(self) -> tuple[Task, futures.Future[Any]]:
        """Wait for any one task, and return it with its finished future. A task whose worker dies is run again."""
        while True:
            future = next(futures.as_completed(self.busy))
            worker, task, deaths = self.busy.pop(future)
            if not isinstance(future.exception(), futures.BrokenExecutor):
                if future.exception():  # Unpickling the shared data may have failed, so send it again next time.
                    worker.tokens.discard(task.shared.token)
                self.idle.append(worker)
                return task, future
            worker.pool.shutdown(kill_workers=True)
            if deaths == _RETRIES:
                raise EcocError(f"The worker for {task.label} keeps dying. {_cause_of_death(future.exception())}")
            say(f"A worker died, so a new one repeats its part of {task.label}.")
            self.idle.append(self._new_worker())
            self.submit(task, deaths + 1)

    def close(self) -> None:
        for worker in self.idle + [worker for worker, _, _ in self.busy.values()]:
            worker.pool.shutdown(kill_workers=True)


def _cause_of_death(error: BaseException | None) -> str:
    """Return the exit code that loky reports in its message, and the remedy that fits it."""
    code = re.search(r"\{(.*)\}", str(error))
    if code and "SIGKILL" in code[1]:
        return "The system killed it, which usually means that memory ran out. Use fewer --workers."
    return f"It ended with {code[1] if code else first_line(error)}. --workers 1 shows the failure in this process."
