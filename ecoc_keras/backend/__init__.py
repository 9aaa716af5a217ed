"""The one package that knows which backend (TensorFlow or JAX) and which device Keras runs on.

Importing it doesn't start Keras. Its `keras`, `layers` and `ops` do that when they are first used.
"""

from ecoc_keras.backend.compiling import (
    compile_batched,
    compile_plain,
    padded_size,
    quick_elu,
    search_loop,
    with_gradient,
)
from ecoc_keras.backend.devices import (
    environment,
    full_precision,
    has_gpu,
    maps_over_weights,
    mixed_precision,
    start_deterministic,
    varying_shapes_are_cheap,
)
from ecoc_keras.backend.starting import (
    Model,
    Tensor,
    is_started,
    keras,
    layers,
    ops,
    prepare_for_model_files,
    require_tensorflow,
    start,
)
from ecoc_keras.backend.training import training_loop

__all__ = [
    "Model",
    "Tensor",
    "compile_batched",
    "compile_plain",
    "environment",
    "full_precision",
    "has_gpu",
    "is_started",
    "keras",
    "layers",
    "maps_over_weights",
    "mixed_precision",
    "ops",
    "padded_size",
    "prepare_for_model_files",
    "quick_elu",
    "require_tensorflow",
    "search_loop",
    "start",
    "start_deterministic",
    "training_loop",
    "varying_shapes_are_cheap",
    "with_gradient",
]
