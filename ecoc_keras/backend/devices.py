"""The hardware that Keras runs on: what it is, what is fast on it, and how precisely it computes."""

import glob
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from ecoc_keras.backend.starting import is_started, keras, start, tensorflow
from ecoc_keras.version import __version__

# These files under /dev show an accelerator on Linux: one from NVIDIA, any under WSL, one from AMD, or a TPU.
_DEVICE_FILES = ("nvidia*", "dxg", "kfd", "accel*", "vfio/[0-9]*")
# NVIDIA's GPUs compute in bfloat16 from this compute capability on.
_BFLOAT16_CAPABILITY = 8


def has_gpu() -> bool:
    """Return whether Keras computes on a GPU or another accelerator."""
    # A command that only hands out work needn't start Keras to learn that a plain Linux machine has none.
    if not is_started() and sys.platform == "linux" and not any(glob.glob(f"/dev/{name}") for name in _DEVICE_FILES):
        return False
    if tf := tensorflow():
        return bool(tf.config.list_physical_devices("GPU"))
    return bool(import_module("jax").default_backend() != "cpu")


def environment() -> dict[str, str]:
    """Return the versions of the software and a description of the hardware, for runs and results to record."""
    backend_name = start().backend.backend()
    gpu = f", {_gpu_name()}" if has_gpu() else ""
    return {
        "ecoc-keras": __version__,
        "python": platform.python_version(),
        "numpy": metadata.version("numpy"),
        "keras": start().__version__,
        backend_name: import_module(backend_name).__version__,
        "hardware": f"{platform.machine()}, {os.cpu_count()} cores{gpu}",
    }


def varying_shapes_are_cheap() -> bool:
    """Return whether it saves time to shrink a batch to the examples that need work.

    It does only for TensorFlow on a CPU. JAX compiles anew for each batch size, and a GPU gains little from small ones.
    """
    return bool(tensorflow()) and not has_gpu()


def maps_over_weights() -> bool:
    """Return whether layers that differ only in their weights can run as one operation. TensorFlow would loop."""
    return not tensorflow()


def start_deterministic() -> None:
    """Start Keras, and make TensorFlow on a GPU compute repeatably in full float32. On JAX, nothing is set."""
    tf = tensorflow()
    if tf and has_gpu():
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply in true float32 within the block. Accelerators otherwise round the factors to fewer bits."""
    tf = tensorflow()
    if not tf:
        with import_module("jax").default_matmul_precision("highest"):
            yield
        return
    was_reduced = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_reduced)


@contextmanager
def mixed_precision(*, on_gpu: bool, on_cpu: bool) -> Iterator[None]:
    """Let layers that are made in the block compute in bfloat16, with float32 weights, on hardware that supports it.

    `on_gpu` and `on_cpu` say on which kinds of device the caller wants that.
    """
    previous = keras.config.dtype_policy()
    use_bfloat16 = (on_gpu and _gpu_has_bfloat16()) if has_gpu() else (on_cpu and _cpu_has_bfloat16())
    if use_bfloat16:
        keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def _cpu_has_bfloat16() -> bool:
    # Only TensorFlow's oneDNN library uses the bfloat16 instructions, and only Linux lists them.
    uses_onednn = bool(tensorflow()) and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    listing = Path("/proc/cpuinfo")
    return uses_onednn and listing.exists() and "avx512_bf16" in listing.read_text()


def _gpu_has_bfloat16() -> bool:
    if tensorflow():
        return _tensorflow_gpu_details().get("compute_capability", (0,))[0] >= _BFLOAT16_CAPABILITY
    return float(getattr(import_module("jax").devices()[0], "compute_capability", 0)) >= _BFLOAT16_CAPABILITY


def _gpu_name() -> str:
    if tensorflow():
        return _tensorflow_gpu_details().get("device_name", "GPU")
    return import_module("jax").devices()[0].device_kind


def _tensorflow_gpu_details() -> dict[str, Any]:
    config = tensorflow().config
    return config.experimental.get_device_details(config.list_physical_devices("GPU")[0])
