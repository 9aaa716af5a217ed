"""Keras classifiers with error-correcting output codes.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that the command line can answer
without loading Keras.
"""

from ecoc_keras import interrupts

# This comes before the other imports, since the user may press Ctrl-C during them.
interrupts.guard_command_start()

import os
from importlib import import_module

import lazy_loader
import wrapt

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _set_backend_defaults() -> None:
    """Set the variables that TensorFlow and JAX read once, when they are imported. The user's own values are kept."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Workers on one GPU would otherwise each claim all of its memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if hasattr(os, "uname") and os.uname().machine == "x86_64":
        # TensorFlow leaves oneDNN off on processors without AVX-512, where it is still the faster choice.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _register_with_keras(_keras: object) -> None:
    """Import the modules that register our layers and losses, so that `keras.saving.load_model` finds them."""
    import_module("ecoc_keras.coding.layers")
    import_module("ecoc_keras.coding.losses")
    import_module("ecoc_keras.graphs.layers")


_set_backend_defaults()
# The hook runs as soon as Keras has been imported, whichever of the two packages is imported first.
wrapt.register_post_import_hook(_register_with_keras, "keras")
