"""ELU with a cheaper gradient, for training under TensorFlow.

TensorFlow's own gradient computes the exponential again, in several passes. The output already holds it.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


@tf.custom_gradient
def _elu(inputs: Any) -> tuple[Any, Callable[[Any], Any]]:
    outputs = tf.nn.elu(inputs)
    return outputs, lambda upstream: tf.raw_ops.EluGrad(gradients=upstream, outputs=outputs)


def use_fast_elu(member: keras.Model) -> None:
    """Changes the layers in place, so this is for a trainer's own copy, which is never saved."""
    for layer in member.layers:
        if getattr(layer, "activation", None) is keras.activations.elu:
            layer.activation = _elu
