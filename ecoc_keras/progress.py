"""Progress on standard error: a live bar on a terminal, an occasional line in a log."""

import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_LOG_SECONDS = 30


def printable(text: str) -> str:
    """Control characters spelled out, so that a name can't break a line or drive a terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def say(message: str) -> None:
    tqdm.write("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts work towards `total`, of which `done` was finished earlier."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label, self.total, self.done = label, total, done
        self._first = done
        self._started = self._logged = time.monotonic()
        self._bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            disable=None,
            leave=False,
            bar_format="{desc} {percentage:3.0f}%|{bar:12}| {remaining} left{postfix}",
        )

    @property
    def seconds_left(self) -> float:
        return (time.monotonic() - self._started) * (self.total - self.done) / max(self.done - self._first, 1)

    def restart_clock(self) -> None:
        """Leave the work so far, which included starting up, out of the estimates."""
        self._first, self._started = self.done, time.monotonic()

    def advance(self, amount: int = 0, detail: str = "") -> None:
        self.done += amount
        if not self._bar.disable:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(amount)
            if detail:
                self._bar.refresh()
        elif time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            left = f", {duration(self.seconds_left)} left" if self.done > self._first else ""
            say(f"{self.label}: {self.done / self.total:.0%}{left}{f' ({detail})' if detail else ''}")

    def counting(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.advance(1)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
