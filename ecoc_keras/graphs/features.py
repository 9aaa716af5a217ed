"""Reading the features that a network computes on the way to its logits, to recognise unfamiliar images by.

We take them before the dense layers, because those keep only what tells the known classes apart.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.graph import Graph, GraphStep, Value, call_operation, flat_graph

# Feature maps are pooled to about the first number of features. Beyond the second, only every n-th feature is kept.
_WANTED_FEATURES, _MAX_FEATURES = 1024, 2048


def with_features(network: keras.Model) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return a function that computes the logits (batch, bits) and the features (batch, features) in one pass.

    If the network's graph can't be read, or has no hidden layer, the logits serve as the features too.
    """
    graph = flat_graph(network)
    sources = _feature_sources(graph) if graph else []

    def run(images: Tensor) -> tuple[Tensor, Tensor]:
        tensors: dict[Value, Tensor] = {}

        def call_and_record(step: GraphStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            outputs = call_operation(step, args, kwargs)
            tensors.update(zip(step.outputs, keras.tree.flatten(outputs), strict=True))
            return outputs

        outputs = graph.run(images, call_and_record) if graph and sources else network(images, training=False)
        logits = ops.cast(outputs, "float32")
        pooled = [_pooled(tensors[source], _WANTED_FEATURES // len(sources)) for source in sources]
        features = ops.concatenate(pooled or [logits], axis=1)
        return logits, features[:, :: math.ceil(features.shape[1] / _MAX_FEATURES)]

    return run


def _feature_sources(graph: Graph) -> list[Value]:
    """Return the last feature maps on each path to the output or, without any, the last dense layers' inputs."""
    # Only a value that weights have touched is a feature. Raw pixels are not.
    learnt: set[Value] = set()
    for step in graph.steps:
        if getattr(step.operation, "trainable_weights", None) or step.kind == "Conv2D" or learnt & set(step.sources):
            learnt |= set(step.outputs)
    usable = {value for value in learnt if None not in value.shape[1:]}

    feature_maps = _nearest_to_output(graph, lambda value, _: value in usable and len(value.shape) == 4)
    return feature_maps or _nearest_to_output(graph, lambda value, reader: value in usable and reader.kind == "Dense")


def _nearest_to_output(graph: Graph, is_wanted: Callable[[Value, GraphStep], bool]) -> list[Value]:
    """Walk back from the output along every path, and return the first wanted value on each.

    `is_wanted` gets a value and the step that reads it.
    """
    found, followed = [], {graph.output}
    for step in reversed(graph.steps):
        if followed.isdisjoint(step.outputs):
            continue
        for source in step.sources:
            if is_wanted(source, step):
                found.append(source)
            else:
                followed.add(source)
    return list(dict.fromkeys(found))


def _pooled(values: Tensor, wanted: int) -> Tensor:
    """Return one row for each image. Feature maps are first averaged over a grid that leaves about `wanted` values."""
    values = ops.cast(values, "float32")
    if len(values.shape) == 4:
        cells_per_side = max(1, math.isqrt(wanted // values.shape[3]))
        window = tuple(math.ceil(side / cells_per_side) for side in values.shape[1:3])
        values = ops.average_pool(values, window, window, "same")
    return ops.reshape(values, (-1, math.prod(values.shape[1:])))
