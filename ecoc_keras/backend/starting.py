"""Starting Keras, and asking what it runs on. Importing this starts nothing."""

import glob
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from ecoc_keras import interrupts
from ecoc_keras.errors import EcocError
from ecoc_keras.version import __version__

Tensor = Any
_DEVICES = ("nvidia*", "dxg", "kfd", "accel*", "vfio/[0-9]*")  # NVIDIA, WSL, AMD and TPUs
Arrays = dict[str, Any]


class _OnFirstUse:
    """Stands for a Keras module, so that settings and the work that they describe can share a file."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        start()
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import keras as keras
    from keras import Model as Model
    from keras import layers as layers
    from keras import ops as ops
else:
    keras, layers, ops, Model = _OnFirstUse("keras"), _OnFirstUse("keras.layers"), _OnFirstUse("keras.ops"), Any


@contextmanager
def without_messages() -> Iterator[None]:
    """Some of TensorFlow's messages come from C++ whatever its log level, and Ctrl-C would break its import."""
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


def is_started() -> bool:
    return "keras" in sys.modules


def start() -> Any:
    """Import Keras without the start-up messages, and return it."""
    if not is_started():
        try:
            with without_messages():
                import_module("keras").ops.zeros(1)  # the first operation probes the devices, and reports on them
        except ModuleNotFoundError as error:
            raise EcocError(
                f"Keras can't start without {error.name}. Install it, or set KERAS_BACKEND to an installed backend."
            ) from error
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return import_module("keras")


def tensorflow() -> Any:
    """TensorFlow if Keras runs on it, or None on JAX."""
    name = start().backend.backend()
    if name not in ("tensorflow", "jax"):
        raise EcocError(f"ecoc-keras runs on TensorFlow or JAX, but Keras runs on {name}. Set KERAS_BACKEND to either.")
    return import_module("tensorflow") if name == "tensorflow" else None


def prepare_for_model_files() -> None:
    """To save or load on any backend, Keras imports TensorFlow if it is there. Do that first, without the messages."""
    if "tensorflow" not in sys.modules:
        with without_messages(), suppress(ImportError):
            import_module("tensorflow")


def require_tensorflow(work: str, remedy: str = "Install it, and set KERAS_BACKEND=tensorflow.") -> None:
    if not tensorflow():
        raise EcocError(f"{work} needs TensorFlow, but Keras runs on JAX. {remedy}")


def has_gpu() -> bool:
    # A command that only hands out work needn't start Keras to learn that a plain Linux machine has none.
    if not is_started() and sys.platform == "linux" and not any(glob.glob(f"/dev/{name}") for name in _DEVICES):
        return False
    if tf := tensorflow():
        return bool(tf.config.list_physical_devices("GPU"))
    return bool(import_module("jax").default_backend() != "cpu")


def varying_shapes_are_cheap() -> bool:
    """JAX compiles anew for each batch size, and a GPU gains little from small batches."""
    return bool(tensorflow()) and not has_gpu()


def maps_over_weights() -> bool:
    """Whether alike layers with other weights can run as one operation. TensorFlow would loop over them."""
    return not tensorflow()


def start_deterministic() -> None:
    """Start Keras so that the same inputs give the same float32 results, on a GPU too."""
    if (tf := tensorflow()) and has_gpu():
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)


def _gpu_name() -> str:
    if tf := tensorflow():
        return tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0]).get(
            "device_name", "GPU"
        )
    return import_module("jax").devices()[0].device_kind


def environment() -> dict[str, str]:
    """The software and hardware that a record was made with."""
    name = start().backend.backend()
    return {
        "ecoc-keras": __version__,
        "python": platform.python_version(),
        "numpy": metadata.version("numpy"),
        "keras": start().__version__,
        name: import_module(name).__version__,
        "hardware": f"{platform.machine()}, {os.cpu_count()} cores{f', {_gpu_name()}' if has_gpu() else ''}",
    }
