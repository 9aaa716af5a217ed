"""Temporary activations that give the same outputs as a network's own, but a cheaper or a more useful gradient.

A swap lasts for a `with` block. A function that is compiled within the block keeps the swapped activations.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
from keras import ops

from ecoc_keras import backend
from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.graph import GraphStep, flat_graph

type Activation = Callable[[Tensor], Tensor]

# This share of a leaky gradient goes straight past the activation.
_LEAK = 0.3


def quick_elu(model: keras.Model) -> AbstractContextManager[None]:
    """Swap the model's ELUs for `backend.quick_elu`. Within the block, the model can be neither saved nor bounded."""
    return _swapped_activations(_elu_layers(model), lambda _: backend.quick_elu())


def _elu_layers(layer: Any) -> list[Any]:
    if isinstance(layer, keras.Model):
        return [found for inner in layer.layers for found in _elu_layers(inner)]
    return [layer] if getattr(layer, "activation", None) is keras.activations.elu else []


def leaky_gradients(layers: list[Any]) -> AbstractContextManager[None]:
    """Let part of the gradient go straight past the activations of these layers. Their outputs stay the same.

    A stack of narrow dense layers can learn to hold a logit at one value for all images near a training image. An
    attack finds no gradient on such a plateau, although the layers before it still respond. The leak gives the attack
    the gradient of a linear read-out of those layers.
    """
    return _swapped_activations(layers, _leaky)


def _leaky(activation: Activation) -> Activation:
    """Return an activation with the same outputs, but through which a share of the gradient passes unchanged."""

    def activate(inputs: Tensor) -> Tensor:
        outputs = activation(inputs)
        leaky = (1 - _LEAK) * outputs + _LEAK * inputs
        # The first term gives the value, and the second, which is zero, gives the gradient.
        return ops.stop_gradient(outputs) + (leaky - ops.stop_gradient(leaky))

    return activate


def hidden_dense_layers(network: keras.Model) -> list[Any]:
    """Return the layers to give to `leaky_gradients`: those that hold the activations of the network's dense layers.

    If there is only one, none is returned: it takes several to hold a logit constant around an image.
    """
    graph = flat_graph(network)
    steps = graph.steps if graph else []
    layers = list(dict.fromkeys(step.layer for step in steps if _holds_a_dense_activation(step)))
    return layers if len(layers) > 1 else []


def _holds_a_dense_activation(step: GraphStep) -> bool:
    is_dense = step.kind in ("Dense", "EinsumDense") or (step.kind == "Activation" and len(step.outputs[0].shape) == 2)
    return is_dense and step.activation != "linear"


@contextmanager
def _swapped_activations(layers: Sequence[Any], replacement: Callable[[Activation], Activation]) -> Iterator[None]:
    """Give each layer the activation `replacement(its own)` for the duration of the block."""
    originals = [layer.activation for layer in layers]
    for layer, activation in zip(layers, originals, strict=True):
        layer.activation = replacement(activation)
    try:
        yield
    finally:
        for layer, activation in zip(layers, originals, strict=True):
            layer.activation = activation
