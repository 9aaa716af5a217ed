"""Running tasks on a Dask cluster."""

import threading
import warnings
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from importlib import import_module
from typing import Any

import cloudpickle

from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.parallel.tasks import Shared, Task, finished_future
from ecoc_keras.progress import say

# Shared data is sent in messages of this size, so that no message has to hold a whole data set.
_MESSAGE_BYTES = 2**23
# A worker outlives the command, so it keeps only this many shared objects.
_MOST_SHARED_OBJECTS = 8
# A worker may have several threads, but a compiled training step holds one member's weights at a time.
_one_task_at_a_time = threading.Lock()
# Inside a worker, this holds what its tasks share. The one that was used last comes last.
_shared_by_token: dict[str, Shared] = {}


def _run_alone(function: Callable[[Any, Any], Any], token: str, pieces: list[bytes], argument: bytes) -> Any:
    """Run a task on a worker. `pieces` are the pickled shared object, and `argument` is pickled too.

    We pickle them ourselves, since Dask would send a plug-in's classes by name to workers that lack its file.
    """
    with _one_task_at_a_time:
        # The worker caches the most recently used shared objects, so this one is moved to the end.
        shared = _shared_by_token.pop(token) if token in _shared_by_token else cloudpickle.loads(b"".join(pieces))
        _shared_by_token[token] = shared
        for old in list(_shared_by_token)[:-_MOST_SHARED_OBJECTS]:
            del _shared_by_token[old]
        return function(shared, cloudpickle.loads(argument))


def _forget(tokens: list[str]) -> None:
    for token in tokens:
        _shared_by_token.pop(token, None)


class DaskCluster:
    """An executor on a Dask cluster. Everything travels through the scheduler, so workers need no shared disk."""

    def __init__(self, address: str) -> None:
        self.client = _connect(address)
        self.busy: dict[Any, tuple[Task, str | None]] = {}
        self.shared: dict[str, Any] = {}
        if not self.client.nthreads():
            say(f"Waiting for a worker to join {address}.")

    @property
    def capacity(self) -> int:
        return max(1, len(self.client.nthreads()))

    def submit(self, task: Task) -> None:
        """Give the task to the least busy worker, after sending the data that it shares with other tasks, if new."""
        # Left to itself, Dask would queue every task on the one worker that already has the data.
        taken = [worker for _, worker in self.busy.values()]
        worker = min(sorted(self.client.nthreads()), key=taken.count, default=None)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            token = task.shared.token
            if token not in self.shared:
                self.shared[token] = self._send(token, cloudpickle.dumps(task.shared))
            arguments = (task.function, token, self.shared[token], cloudpickle.dumps(task.argument))
            future = self.client.submit(
                _run_alone, *arguments, pure=False, workers=worker, allow_other_workers=worker is not None
            )
        self.busy[future] = (task, worker)

    def _send(self, token: str, content: bytes) -> list[Any]:
        """Send bytes to the cluster in pieces, and return a future for each piece.

        The pieces are submitted as tasks and not scattered, since the scheduler can repeat a task if a worker dies.
        """
        pieces = []
        for start in range(0, len(content), _MESSAGE_BYTES):
            piece = content[start : start + _MESSAGE_BYTES]
            pieces.append(self.client.submit(bytes, piece, key=f"ecoc-{token}-{start}"))
            import_module("distributed").wait(pieces[-1])  # Without waiting, Dask would join them into one message.
        return pieces

    def collect(self) -> tuple[Task, futures.Future[Any]]:
        """Wait for any one task, and return it with a future that holds its return value or its error."""
        distributed = import_module("distributed")
        try:
            future = next(iter(distributed.wait(list(self.busy), return_when="FIRST_COMPLETED").done))
            outcome = finished_future(future.result)
            if isinstance(outcome.exception(), distributed.KilledWorker | OSError | ImportError):
                outcome.result()  # These errors are the cluster's and not the task's, so raise them here.
            return self.busy.pop(future)[0], outcome
        except (distributed.KilledWorker, futures.CancelledError, OSError, ImportError) as error:
            raise EcocError(
                f"The cluster failed ({type(error).__name__}: {first_line(error)}). Check that it is up and has "
                "this version of ecoc-keras, then run the same command to resume."
            ) from error

    def close(self) -> None:
        with suppress(OSError, TimeoutError):
            self.client.run(_forget, list(self.shared), on_error="ignore")
        self.client.close()


def _connect(address: str) -> Any:
    try:
        return import_module("distributed").Client(address, timeout=10)
    except ModuleNotFoundError as error:
        raise EcocError('--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"') from error
    except (OSError, ValueError) as error:
        raise EcocError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from error
