"""How a command ends when it fails. Whatever the user can put right gets one line, and no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from ecoc_keras import interrupts
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import printable

USAGE_STATUS = 2  # The command line itself is wrong.
TRY_AGAIN_STATUS = 75  # The work is unfinished, and the same command continues it. Unix calls this EX_TEMPFAIL.


def stop(message: str, status: int = 1) -> NoReturn:
    click.echo(printable(message), err=True)
    sys.exit(status)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program with one line if the block fails on bad input, a file or memory. A bug keeps its traceback."""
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
    """End the program with one line after Ctrl-C, even if a library has turned the interrupt into another error."""
    with interrupts.recorded():
        try:
            yield
        except BaseException as error:
            if interrupts.pressed.is_set() or isinstance(error, KeyboardInterrupt):
                stop(interrupts.MESSAGE, interrupts.EXIT_STATUS)
            raise
