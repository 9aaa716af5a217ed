"""A backward pass that leaks past the activations of a network's dense layers. The forward pass stays as it is.

A stack of narrow layers can learn to hold a logit at one value, for all images near a training image. The layers before
that plateau still respond, and the leak is the gradient of a linear read-out of them.
"""

from contextlib import AbstractContextManager
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.models.graph import flat_graph
from ecoc_keras.models.swapping import Activation, swapped_activations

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
