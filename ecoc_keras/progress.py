"""Notices and progress reports. They go to standard error, which leaves standard output to the results."""

import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Self

from tqdm import tqdm

_LOG_SECONDS = 30  # Without a terminal, a line of progress is written at most this often.
# These are Unicode's categories for control characters, surrogates, and line and paragraph separators.
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")


def printable(text: str) -> str:
    """Escape control characters, so that a file or class name can't break a line or send commands to a terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def say(message: str) -> None:
    """Print a notice on standard error, without disturbing a progress bar."""
    tqdm.write("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def duration(seconds: float) -> str:
    """Return a rounded length of time, such as "45 s", "12 min" or "2.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


class Progress:
    """Shows how much of a long step is done, and how much time is left.

    On a terminal it draws a live bar, and elsewhere it writes an occasional line. Use it in a `with` statement.
    """

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        """Start to show a step that has `total` units of work, of which `done` were finished before it was resumed."""
        self.label, self.total, self.done = label, total, done
        self._done_at_start = done
        self._started = self._logged = time.monotonic()
        self._bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            disable=None,  # With this value, tqdm draws the bar only on a terminal.
            leave=False,
            bar_format="{desc} {percentage:3.0f}%|{bar:12}| {remaining} left{postfix}",
        )

    @property
    def seconds_left(self) -> float:
        """The time that the rest will take, at the speed so far."""
        elapsed = time.monotonic() - self._started
        return elapsed * (self.total - self.done) / max(self.done - self._done_at_start, 1)

    def restart_clock(self) -> None:
        """Measure the speed from this moment on, so that a slow start, such as compiling, doesn't skew the estimate."""
        self._done_at_start, self._started = self.done, time.monotonic()

    def advance(self, amount: int = 0, detail: str = "") -> None:
        """Count `amount` more as done. `detail` is shown beside the progress, and may be the latest loss, say."""
        self.done += amount
        if not self._bar.disable:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(amount)
            if detail:
                self._bar.refresh()
        elif time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            left = f", {duration(self.seconds_left)} left" if self.done > self._done_at_start else ""
            remark = f" ({detail})" if detail else ""
            say(f"{self.label}: {self.done / self.total:.0%}{left}{remark}")

    def counting[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, and count each as one unit of work once the caller is done with it."""
        for item in items:
            yield item
            self.advance(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
