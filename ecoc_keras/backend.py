"""Starting Keras: fast, quiet, and only when there is work for it."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module, metadata
from typing import Any

import psutil

from ecoc_keras.errors import EcocError
from ecoc_keras.version import __version__


def set_defaults() -> None:
    """Settings that TensorFlow reads once, at import. The user's own values win."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Workers on one GPU would otherwise each claim all of its memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on processors without AVX-512, where it is still the faster choice.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@contextmanager
def _muted_stderr() -> Iterator[None]:
    # TensorFlow's first messages come from C++ before it reads its log level.
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def start() -> Any:
    """Import Keras without the start-up messages, and return it."""
    if "keras" not in sys.modules:
        try:
            with _muted_stderr():
                keras = import_module("keras")
                keras.ops.zeros(1)  # the first operation probes the devices, and reports on them
        except ModuleNotFoundError as error:
            raise EcocError(
                f"Keras can't start without {error.name}. Install it, or set KERAS_BACKEND to an installed backend."
            ) from error
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return import_module("keras")


def prepare_for_model_files() -> None:
    """To save or load on any backend, Keras imports TensorFlow if it is there. Do that first, without the messages."""
    if "tensorflow" not in sys.modules:
        with _muted_stderr(), suppress(ImportError):
            import_module("tensorflow")


def require_tensorflow(work: str) -> None:
    name = start().backend.backend()
    if name != "tensorflow":
        raise EcocError(f"{work} needs TensorFlow, but Keras runs on {name}. Set KERAS_BACKEND=tensorflow.")


def has_gpu() -> bool:
    if start().backend.backend() == "tensorflow":
        return bool(import_module("tensorflow").config.list_physical_devices("GPU"))
    return bool(import_module("jax").default_backend() != "cpu")


def start_deterministic() -> None:
    """Start Keras so that the same inputs give the same float32 results, on a GPU too."""
    if start().backend.backend() == "tensorflow" and has_gpu():
        options = import_module("tensorflow").config.experimental
        options.enable_op_determinism()
        options.enable_tensor_float_32_execution(False)


def environment() -> dict[str, Any]:
    """The software and hardware that a record was made with."""
    keras = start()
    name = keras.backend.backend()
    return {
        "ecoc-keras": __version__,
        "python": platform.python_version(),
        "numpy": metadata.version("numpy"),
        "keras": keras.__version__,
        name: import_module(name).__version__,
        "hardware": f"{platform.machine()}, {psutil.cpu_count()} cores{', GPU' if has_gpu() else ''}",
    }
