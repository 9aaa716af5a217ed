"""What an executor is given, and what it must do."""

import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle


class Shared:
    """What many tasks have in common. It travels to each worker once, and may keep compiled work in `cache` there."""

    def __init__(self) -> None:
        self.token = uuid.uuid4().hex
        self.cache: dict[object, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cache": {}}


@dataclass(frozen=True, eq=False)
class Task:
    """`function(shared, argument)`. Its outcome must not depend on where it runs, or on how often."""

    label: str
    function: Callable[[Any, Any], Any]
    shared: Shared
    argument: Any


class Executor(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks may be under way."""

    def submit(self, task: Task) -> None: ...

    def collect(self) -> tuple[Task, Future[Any]]:
        """Wait for any one task, and return it with its finished future. One whose worker dies is run again."""

    def close(self) -> None: ...


def outcome_of(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


def portable(error: Exception) -> Exception:
    """Return an error that can be sent from a worker: this one, or else one with its type's name and its message."""
    try:
        return cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:  # Any class can fail to be rebuilt in its own way.
        return RuntimeError(f"{type(error).__name__}: {error}")
