"""Giving a network's layers other activations while a graph is built, for a cheaper or a more useful gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
from keras import ops

from ecoc_keras import backend
from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.graph import flat_graph

# Giving layers another activation, for the time that it takes to build a graph.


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


# Swapping a network's ELU for the one with the cheaper gradient.


def _elu_layers(layer: Any) -> list[Any]:
    if isinstance(layer, keras.Model):
        return [found for inner in layer.layers for found in _elu_layers(inner)]
    return [layer] if getattr(layer, "activation", None) is keras.activations.elu else []


def quick_elu(model: keras.Model) -> AbstractContextManager[None]:
    """For the time that it takes to build a graph. Such a model can be neither saved nor bounded."""
    return swapped_activations(_elu_layers(model), lambda _: backend.quick_elu())


# A backward pass that leaks past the activations of a network's dense layers. The forward pass stays as it is. A stack
# of narrow layers can learn to hold a logit at one value, for all images near a training image. The layers before that
# plateau still respond, and the leak is the gradient of a linear read-out of them.


_LEAK = 0.3


def hidden_dense_layers(network: keras.Model) -> list[Any]:
    """Those that hold such activations, where there are at least two. One alone can't make a plateau of this kind."""
    graph = flat_graph(network)
    steps = [step for step in (graph.steps if graph else ()) if step.activation != "linear"]
    dense = (
        s
        for s in steps
        if s.kind in ("Dense", "EinsumDense") or (s.kind == "Activation" and len(s.outputs[0].shape) == 2)
    )
    layers = list(dict.fromkeys(step.layer for step in dense))
    return layers if len(layers) > 1 else []


def _leaking(activation: Activation) -> Activation:
    def activate(inputs: Tensor) -> Tensor:
        outputs = activation(inputs)
        leaky = (1 - _LEAK) * outputs + _LEAK * inputs
        return ops.stop_gradient(outputs) + (leaky - ops.stop_gradient(leaky))

    return activate


def bypassed(layers: list[Any]) -> AbstractContextManager[None]:
    """For the time that it takes to build a graph."""
    return swapped_activations(layers, _leaking)
