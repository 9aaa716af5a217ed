"""Starting Keras on first use, and without its start-up messages.

Importing Keras takes several seconds, which `--help` and `table` should not have to wait for. So most files import
`keras`, `layers` and `ops` from this package, where they are stand-ins that start Keras when they are first used.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ecoc_keras import interrupts
from ecoc_keras.errors import EcocError

# A tensor of whichever backend Keras runs on, or a NumPy array.
Tensor = Any
# Tensors or arrays, by name.
Arrays = dict[str, Any]


class _LazyModule:
    """A stand-in for a Keras module, which starts Keras when one of the module's attributes is first read."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect objects look for such names, and must not start Keras.
            raise AttributeError(name)
        start()
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import keras as keras
    from keras import Model as Model
    from keras import layers as layers
    from keras import ops as ops
else:
    keras = _LazyModule("keras")
    layers = _LazyModule("keras.layers")
    ops = _LazyModule("keras.ops")
    Model = Any  # It is only for annotations.


def is_started() -> bool:
    """Return whether Keras has been imported in this process."""
    return "keras" in sys.modules


def start() -> Any:
    """Import Keras without the start-up messages, and return it."""
    if not is_started():
        try:
            with without_messages():
                import_module("keras").ops.zeros(1)  # The first operation probes the devices, and reports on them.
        except ModuleNotFoundError as error:
            raise EcocError(
                f"Keras can't start without {error.name}. Install it, or set KERAS_BACKEND to an installed backend."
            ) from error
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return import_module("keras")


def tensorflow() -> Any:
    """Return the TensorFlow module if Keras runs on it, or None if Keras runs on JAX."""
    name = start().backend.backend()
    if name not in ("tensorflow", "jax"):
        raise EcocError(f"ecoc-keras runs on TensorFlow or JAX, but Keras runs on {name}. Set KERAS_BACKEND to either.")
    return import_module("tensorflow") if name == "tensorflow" else None


def require_tensorflow(work: str, remedy: str = "Install it, and set KERAS_BACKEND=tensorflow.") -> None:
    """Raise an error if Keras runs on JAX. `work` names the thing that needs TensorFlow, as a sentence's subject."""
    if not tensorflow():
        raise EcocError(f"{work} needs TensorFlow, but Keras runs on JAX. {remedy}")


def prepare_for_model_files() -> None:
    """Import TensorFlow quietly if it is installed. On any backend, Keras imports it to save or open a model."""
    if "tensorflow" not in sys.modules:
        with without_messages(), suppress(ImportError):
            import_module("tensorflow")


@contextmanager
def without_messages() -> Iterator[None]:
    """Discard all that is written to standard error within the block, and put off Ctrl-C until the block ends.

    Some of TensorFlow's messages come from C++ whatever its log level, so the file descriptor itself is redirected.
    Ctrl-C is put off because it would leave TensorFlow half imported.
    """
    sys.stderr.flush()
    with interrupts.deferred():
        saved = os.dup(2)
        try:
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
