"""Every failure that a user can mend is one line, with no traceback."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from ecoc_keras import startup
from ecoc_keras.errors import EcocError
from ecoc_keras.interrupts import pressed
from ecoc_keras.progress import printable


def stop(message: str, status: int = 1) -> NoReturn:
    click.echo(printable(message), err=True)
    sys.exit(status)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except EcocError as error:
        stop(f"Error: {error}")
    except OSError as error:
        stop(f"Error: {error}. Check the path, its permissions and the free space.")
    except MemoryError:
        stop("Error: out of memory. Use a smaller --image-size, or fewer --examples or --workers.")


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """Libraries turn a Ctrl-C during their import into other errors, or swallow it. It still ends the command."""

    def interrupt(_number: int, _frame: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    is_command = signal.getsignal(signal.SIGINT) is startup.leave_at_once
    if is_command:
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = lambda error: (
            startup.leave_at_once() if pressed.is_set() else sys.__unraisablehook__(error)
        )
    try:
        yield
    except BaseException as error:
        if pressed.is_set() or isinstance(error, KeyboardInterrupt):
            stop(startup.INTERRUPTED, 130)
        raise
    finally:
        pressed.clear()
        if is_command:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
