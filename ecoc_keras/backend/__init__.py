"""The one package that knows which backend and device Keras runs on. Importing it starts nothing."""

from ecoc_keras.backend.compiling import (
    compile_batched,
    padded_size,
    quick_elu,
    search_loop,
    training_loop,
    with_gradient,
)
from ecoc_keras.backend.precision import full_precision, mixed_precision
from ecoc_keras.backend.starting import (
    Model,
    Tensor,
    environment,
    has_gpu,
    is_started,
    keras,
    layers,
    maps_over_weights,
    ops,
    prepare_for_model_files,
    require_tensorflow,
    start,
    start_deterministic,
    varying_shapes_are_cheap,
)

__all__ = [
    "Model",
    "Tensor",
    "compile_batched",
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
