"""Work in slices: after a time limit, loops hand out no more tasks, keep what is done, and stop."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class OutOfTime(BaseException):
    """An interruption, like Ctrl-C, and no failure."""


@dataclass
class _Slice:
    end: float = math.inf
    has_worked: bool = False


_current: ContextVar[_Slice] = ContextVar("slice")


@contextmanager
def after(minutes: float | None) -> Iterator[None]:
    token = _current.set(_Slice(time.monotonic() + 60 * (minutes or math.inf)))
    try:
        yield
    finally:
        _current.reset(token)


def note_work() -> None:
    _current.get(_Slice()).has_worked = True


def has_passed() -> bool:
    """Never before some work is done, so that even the shortest slices come to an end."""
    limit = _current.get(_Slice())
    return limit.has_worked and time.monotonic() > limit.end


def stop_if_passed() -> None:
    if has_passed():
        raise OutOfTime
