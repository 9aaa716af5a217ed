"""Swapping a network's ELU for the one with the cheaper gradient."""

from contextlib import AbstractContextManager
from typing import Any

import keras

from ecoc_keras import backend
from ecoc_keras.models.swapping import swapped_activations


def _elu_layers(layer: Any) -> list[Any]:
    if isinstance(layer, keras.Model):
        return [found for inner in layer.layers for found in _elu_layers(inner)]
    return [layer] if getattr(layer, "activation", None) is keras.activations.elu else []


def quick_elu(model: keras.Model) -> AbstractContextManager[None]:
    """For the time that it takes to build a graph. Such a model can be neither saved nor bounded."""
    return swapped_activations(_elu_layers(model), lambda _: backend.quick_elu())
