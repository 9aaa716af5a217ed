"""The loop that submits and collects tasks."""

from collections import deque

import pytest

from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import InProcess
from ecoc_keras.parallel.tasks import Shared, Task, run_tasks


def reciprocal_task(number):
    return Task("reciprocal", lambda _, argument: 1 / argument, Shared(), number)


def test_work_that_is_added_on_the_way_is_done_too():
    waiting, results = deque([1]), []
    for number, future in run_tasks(InProcess(), waiting, reciprocal_task):
        results.append(future.result())
        if number < 4:
            waiting.append(2 * number)
    assert results == [1, 0.5, 0.25]


def test_a_task_that_fails_is_yielded_with_its_error_and_stops_no_other():
    futures = dict(run_tasks(InProcess(), deque([0, 2]), reciprocal_task))
    assert isinstance(futures[0].exception(), ZeroDivisionError)
    assert futures[2].result() == 0.5


def test_when_the_time_is_up_one_task_is_still_done_and_the_rest_keep_waiting():
    waiting = deque([1, 2, 3])
    with deadline.after(1e-12), pytest.raises(deadline.OutOfTime):
        for _ in run_tasks(InProcess(), waiting, reciprocal_task):
            deadline.note_work()
    assert list(waiting) == [2, 3]
