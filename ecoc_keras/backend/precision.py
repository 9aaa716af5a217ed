"""How many bits a computation keeps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from ecoc_keras.backend.starting import has_gpu, keras, tensorflow


@contextmanager
def full_precision() -> Iterator[None]:
    """Products in true float32, where accelerators would round their factors to fewer bits."""
    if not (tf := tensorflow()):
        with import_module("jax").default_matmul_precision("highest"):
            yield
        return
    reduced = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(reduced)


@contextmanager
def mixed_precision(*, on_gpu: bool, on_cpu: bool) -> Iterator[None]:
    """Layers made in the block compute in bfloat16 and keep float32 weights, on hardware where that is faster."""
    previous = keras.config.dtype_policy()
    if (on_gpu and _gpu_has_bfloat16()) if has_gpu() else (on_cpu and _cpu_has_bfloat16()):
        keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def _cpu_has_bfloat16() -> bool:
    """Only oneDNN uses the instructions, and only Linux lists them."""
    listing = Path("/proc/cpuinfo")
    uses_them = tensorflow() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return bool(uses_them) and listing.exists() and "avx512_bf16" in listing.read_text()


def _gpu_has_bfloat16() -> bool:
    if tf := tensorflow():
        details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
        return details.get("compute_capability", (0,))[0] >= 8
    return float(getattr(import_module("jax").devices()[0], "compute_capability", 0)) >= 8
