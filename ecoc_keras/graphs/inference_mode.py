"""Keeping a model's augmenting layers switched off outside training.

Keras runs layers such as `RandomFlip` as in training unless it is told otherwise. A model that holds one would give a
random answer to any caller that leaves out `training=False`.
"""

import inspect
from dataclasses import replace
from functools import cache
from typing import Any

import keras

from ecoc_keras.graphs.graph import all_layers, is_built_in, read_graph
from ecoc_keras.graphs.layers import InferenceByDefault


def inference_by_default(model: keras.Model) -> keras.Layer:
    """Return the model on the same weights, with layers such as `RandomFlip` acting only when `training` is True.

    A model that has no such layer is returned as it is.
    """

    @cache  # A layer that is called twice must get one wrapper, because names are unique within a model.
    def converted(operation: Any) -> Any:
        if not any(map(_may_train_by_default, all_layers(operation, not_inside=(InferenceByDefault,)))):
            return operation
        graph = read_graph(operation)
        if graph is None:
            return InferenceByDefault(operation)
        steps = [replace(step, operation=converted(step.operation)) for step in graph.steps]
        return replace(graph, steps=steps).as_model(operation.name)

    return converted(model)


def _may_train_by_default(layer: keras.Layer) -> bool:
    """Return whether this layer's own `call` may act as in training when it isn't given `training`."""
    argument = inspect.signature(layer.call).parameters.get("training")
    if argument is None or argument.default is False:
        return False
    if not is_built_in(layer):
        return True  # A user's own layer may take None to mean training, as Keras 2's augmenting layers did.
    # These two layers have the same default as Keras's augmenting layers, but ignore it.
    return argument.default is True and type(layer) not in (keras.layers.Resizing, keras.layers.CenterCrop)
