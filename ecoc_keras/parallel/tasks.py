"""Tasks, which are pieces of work that can run in another process, and the loop that submits and collects them."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from ecoc_keras import interrupts
from ecoc_keras.parallel import deadline


class Shared:
    """The base class of what many tasks have in common, such as a model or a data set.

    It is sent to each worker only once.

    Attributes:
        token: The name under which a worker keeps its copy.
        cache: What the tasks on one worker keep for each other, such as compiled functions. It is never sent.
    """

    def __init__(self) -> None:
        self.token = uuid.uuid4().hex
        self.cache: dict[object, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cache": {}}


@dataclass(frozen=True, eq=False)
class Task:
    """The call `function(shared, argument)`, with a `label` that names it in messages.

    What it returns must not depend on where it runs or on how often, since it is repeated if its worker dies.
    """

    label: str
    function: Callable[[Any, Any], Any]
    shared: Shared
    argument: Any


class Executor(Protocol):
    """A place where tasks run."""

    @property
    def capacity(self) -> int:
        """The number of tasks that may be under way at once."""

    def submit(self, task: Task) -> None:
        """Accept a task, and return without waiting for it."""

    def collect(self) -> tuple[Task, Future[Any]]:
        """Wait for any one task, and return it with its finished future. A task whose worker dies is run again."""

    def close(self) -> None:
        """Give up the workers, and abandon any tasks that are under way."""


def run_tasks[Work](
    executor: Executor, waiting: deque[Work], task_for: Callable[[Work], Task]
) -> Iterator[tuple[Work, Future[Any]]]:
    """Keep the executor busy until nothing is waiting, and yield each piece of work when its task has ended.

    The work comes with a finished future, which has the task's return value or error. The caller may change `waiting`
    whenever something is yielded. `task_for` is called only when a worker is free, so that the images of waiting work
    need not be in memory.

    Raises:
        deadline.OutOfTime: If the time is up while work is waiting. The tasks that are under way are yielded first.
    """
    running: dict[Task, Work] = {}
    interrupts.raise_if_swallowed()
    while waiting or running:
        if not running:
            deadline.stop_if_passed()
        while waiting and len(running) < executor.capacity:
            if running and deadline.has_passed():
                break
            work = waiting.popleft()
            task = task_for(work)
            running[task] = work
            executor.submit(task)
        task, future = executor.collect()
        yield running.pop(task), future
        interrupts.raise_if_swallowed()


def finished_future(function: Callable[[], Any]) -> Future[Any]:
    """Call a function, and return a future that holds its return value or its error."""
    future: Future[Any] = Future()
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
    return future
