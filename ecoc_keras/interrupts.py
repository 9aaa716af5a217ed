"""Ctrl-C at awkward moments."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Set while a command that has had a Ctrl-C is still running.
pressed = threading.Event()


def raise_if_swallowed() -> None:
    """For long loops: a library may have caught the KeyboardInterrupt, and gone on."""
    if pressed.is_set():
        raise KeyboardInterrupt


@contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish, and only then act on a Ctrl-C."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    held: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def kept_from_new_processes() -> Iterator[None]:
    """Processes started in the block never see Ctrl-C, not even while they import. It is for their parent to act on."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
