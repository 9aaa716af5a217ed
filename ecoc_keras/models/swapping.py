"""Giving layers another activation, for the time that it takes to build a graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ecoc_keras.backend import Tensor

Activation = Callable[[Tensor], Tensor]


@contextmanager
def swapped_activations(layers: Sequence[Any], in_place_of: Callable[[Activation], Activation]) -> Iterator[None]:
    own = [layer.activation for layer in layers]
    for layer, activation in zip(layers, own, strict=True):
        layer.activation = in_place_of(activation)
    try:
        yield
    finally:
        for layer, activation in zip(layers, own, strict=True):
            layer.activation = activation
