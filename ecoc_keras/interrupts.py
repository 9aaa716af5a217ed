"""Handling of Ctrl-C, so that it always ends a command with one line, and never damages work under way.

The package imports this module before anything else, so it must import nothing slow.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MESSAGE = "Interrupted. Finished work is saved; the same command resumes."
EXIT_STATUS = 130  # By the shell's convention this is 128 plus the number of SIGINT.

# This is set from the moment that the user presses Ctrl-C until the command has ended.
pressed = threading.Event()


def guard_command_start() -> None:
    """If this process is the `ecoc-keras` command, make Ctrl-C end it at once for as long as it is importing.

    There is nothing to save yet, and Python would show a traceback. After the imports, `recorded()` handles Ctrl-C.
    """
    if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)


def _is_the_command() -> bool:
    """Return whether this process was started as `ecoc-keras` or as `python -m ecoc_keras`."""
    program = os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]
    if program == "-m":  # That is the program's name while Python is still importing the module to run.
        arguments_of_python = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
        return "ecoc_keras" in arguments_of_python
    return program == "ecoc-keras"


def _exit_at_once(*_: object) -> None:
    os.write(2, f"{MESSAGE}\n".encode())
    os._exit(EXIT_STATUS)


@contextmanager
def recorded() -> Iterator[None]:
    """Let Ctrl-C raise `KeyboardInterrupt` in the block as usual, and also set the module's event `pressed`.

    The record is needed because some libraries swallow the exception, or turn it into another error, while they are
    being imported. If this process is not the `ecoc-keras` command, its own signal handler is left alone.
    """

    def on_signal(_number: int, _frame: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    def on_unraisable(error: sys.UnraisableHookArgs) -> None:
        # Python prints and then ignores an exception in a destructor, so the command would go on.
        if pressed.is_set():
            _exit_at_once()
        sys.__unraisablehook__(error)

    is_the_command = signal.getsignal(signal.SIGINT) is _exit_at_once
    if is_the_command:
        signal.signal(signal.SIGINT, on_signal)
        sys.unraisablehook = on_unraisable
    try:
        yield
    finally:
        pressed.clear()
        if is_the_command:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def raise_if_swallowed() -> None:
    """Raise `KeyboardInterrupt` again if a library has caught the first one and gone on. Long loops call this."""
    if pressed.is_set():
        raise KeyboardInterrupt


@contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish, and only then act on a Ctrl-C that came during it."""
    # Only the main thread may set a handler, and one that wasn't installed from Python can't be put back.
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def kept_from_new_processes() -> Iterator[None]:
    """Hide Ctrl-C from the processes that are started in the block, even while they import.

    A terminal sends the signal to all of them, but it is their parent that decides how the work stops.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows has no signal masks.
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
