"""What must happen before anything heavy is imported."""

import os
import signal
import sys

INTERRUPTED = "Interrupted. Finished work is saved; the same command resumes."


def set_defaults() -> None:
    """Settings that TensorFlow and JAX read once, at import. The user's own values win."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Workers on one GPU would otherwise each claim all of its memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if hasattr(os, "uname") and os.uname().machine == "x86_64":
        # TensorFlow leaves oneDNN off on processors without AVX-512, where it is still the faster choice.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def leave_at_once(*_: object) -> None:
    os.write(2, f"{INTERRUPTED}\n".encode())
    os._exit(130)


def guard_the_command() -> None:
    """While the command imports, there is nothing to save, and Ctrl-C would show a traceback."""
    program = os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]
    is_command = program == "ecoc-keras" or (
        program == "-m" and "ecoc_keras" in sys.orig_argv[: 1 - len(sys.argv) or None]
    )
    if is_command and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, leave_at_once)
