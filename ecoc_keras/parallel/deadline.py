"""The time limit of `experiment --minutes`. Once it has passed no more tasks are started, and finished work is kept."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class OutOfTime(BaseException):
    """The time limit has passed. Like Ctrl-C this is not a failure, so `except Exception` doesn't catch it."""


@dataclass
class _Deadline:
    end: float = math.inf
    has_worked: bool = False


_current: ContextVar[_Deadline] = ContextVar("deadline")


@contextmanager
def after(minutes: float | None) -> Iterator[None]:
    """Set a time limit for the work inside the block. With None there is no limit."""
    token = _current.set(_Deadline(time.monotonic() + 60 * (minutes or math.inf)))
    try:
        yield
    finally:
        _current.reset(token)


def note_work() -> None:
    """Record that some work has been done which the next attempt won't have to repeat."""
    _current.get(_Deadline()).has_worked = True


def has_passed() -> bool:
    """Return whether the time is up.

    It is never up before `note_work` has been called, so that repeating a command finishes the work in the end,
    however short the limit is.
    """
    deadline = _current.get(_Deadline())
    return deadline.has_worked and time.monotonic() > deadline.end


def stop_if_passed() -> None:
    if has_passed():
        raise OutOfTime
