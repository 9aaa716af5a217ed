"""Every failure that a user can mend is one line, with no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from ecoc_keras.errors import EcocError
from ecoc_keras.report.formats import printable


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
