"""Tasks on a Dask cluster."""

import threading
import warnings
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from importlib import import_module
from typing import Any

import cloudpickle

from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.parallel.tasks import Shared, Task, outcome_of
from ecoc_keras.progress import say

_PIECE_BYTES = 2**23
_MOST_HELD = 8
# A worker may have several threads, but a compiled step holds one member's weights at a time.
_one_at_a_time = threading.Lock()
_held: dict[str, Shared] = {}


# Pickled by us: Dask would send a plugin's classes by name, to workers that don't have its file.
def _run_alone(function: Callable[[Any, Any], Any], token: str, pieces: list[bytes], argument: bytes) -> Any:
    with _one_at_a_time:
        # The last used comes last. A worker outlives the command, so it keeps only a few.
        _held[token] = _held.pop(token) if token in _held else cloudpickle.loads(b"".join(pieces))
        for old in list(_held)[:-_MOST_HELD]:
            del _held[old]
        return function(_held[token], cloudpickle.loads(argument))


def _forget(tokens: list[str]) -> None:
    for token in tokens:
        _held.pop(token, None)


class DaskCluster:
    """Everything travels through the scheduler, so no disk is shared."""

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
        # Left alone, Dask queues every task on the one worker that has the data.
        taken = [worker for _, worker in self.busy.values()]
        worker = min(sorted(self.client.nthreads()), key=taken.count, default=None)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if (token := task.shared.token) not in self.shared:
                self.shared[token] = self._sent(token, cloudpickle.dumps(task.shared))
            arguments = (task.function, token, self.shared[token], cloudpickle.dumps(task.argument))
            future = self.client.submit(
                _run_alone, *arguments, pure=False, workers=worker, allow_other_workers=worker is not None
            )
        self.busy[future] = (task, worker)

    def _sent(self, token: str, content: bytes) -> list[Any]:
        """A piece to a message. As tasks rather than scattered: the scheduler can restore those if a worker dies."""
        pieces = []
        for start in range(0, len(content), _PIECE_BYTES):
            pieces.append(self.client.submit(bytes, content[start : start + _PIECE_BYTES], key=f"ecoc-{token}-{start}"))
            import_module("distributed").wait(pieces[-1])  # or Dask would batch them into one message again
        return pieces

    def collect(self) -> tuple[Task, futures.Future[Any]]:
        distributed = import_module("distributed")
        try:
            future = next(iter(distributed.wait(list(self.busy), return_when="FIRST_COMPLETED").done))
            outcome = outcome_of(future.result)
            if isinstance(outcome.exception(), distributed.KilledWorker | OSError | ImportError):
                outcome.result()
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
