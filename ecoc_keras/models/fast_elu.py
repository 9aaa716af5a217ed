"""ELU with TensorFlow 1's gradient, which reads the exponential off the output.

TensorFlow 2 computes it again, in several passes, and so can't fuse the activation into the convolution either.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf


@tf.custom_gradient
def _elu(inputs: Any) -> tuple[Any, Callable[[Any], Any]]:
    outputs = tf.nn.elu(inputs)
    return outputs, lambda upstream: tf.raw_ops.EluGrad(gradients=upstream, outputs=outputs)


def _elu_layers(layer: Any) -> list[Any]:
    if isinstance(layer, keras.Model):
        return [found for inner in layer.layers for found in _elu_layers(inner)]
    return [layer] if getattr(layer, "activation", None) is keras.activations.elu else []


def use_fast_elu(model: keras.Model) -> None:
    """Changes the layers for good, so this is for a trainer's own copy, which is never saved."""
    for layer in _elu_layers(model):
        layer.activation = _elu


@contextmanager
def fast_elu(model: keras.Model) -> Iterator[None]:
    """For the time that it takes to build a graph."""
    changed = _elu_layers(model)
    use_fast_elu(model)
    try:
        yield
    finally:
        for layer in changed:
            layer.activation = keras.activations.elu
