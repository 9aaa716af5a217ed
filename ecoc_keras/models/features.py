"""What a network's trunk makes of an image, before its dense layers keep only what tells the classes apart."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.models.graph import Graph, Step, Value, call_operation, flat_graph

_WANTED, _MOST = 1024, 2048


def with_features(network: keras.Model) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """From images to logits and features, in one pass. Where the wiring can't be read, the logits serve for both."""
    graph = flat_graph(network)
    taps = _taps(graph) if graph else []

    def run(images: Tensor) -> tuple[Tensor, Tensor]:
        found: dict[Value, Tensor] = {}

        def noting(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            outputs = call_operation(step, args, kwargs)
            found.update(zip(step.outputs, keras.tree.flatten(outputs), strict=True))
            return outputs

        logits = ops.cast(graph.run(images, noting) if graph and taps else network(images, training=False), "float32")
        features = ops.concatenate([_pooled(found[tap], _WANTED // len(taps)) for tap in taps] or [logits], axis=1)
        return logits, features[:, :: math.ceil(features.shape[1] / _MOST)]

    return run


def _taps(graph: Graph) -> list[Value]:
    """Each member's last feature maps, or else its last hidden layer. Never pixels that no weight has touched."""
    learnt: set[Value] = set()
    for step in graph.steps:
        if getattr(step.operation, "trainable_weights", None) or step.kind == "Conv2D" or learnt & set(step.sources):
            learnt |= set(step.outputs)

    def last(wanted: Callable[[Value, Step], bool]) -> list[Value]:
        found, open_ = [], {graph.output}
        for step in reversed(graph.steps):
            for source in step.sources if open_ & set(step.outputs) else ():
                if source in learnt and None not in source.shape[1:] and wanted(source, step):
                    found.append(source)
                else:
                    open_.add(source)
        return list(dict.fromkeys(found))

    return last(lambda value, _: len(value.shape) == 4) or last(lambda _, step: step.kind == "Dense")


def _pooled(values: Tensor, wanted: int) -> Tensor:
    values = ops.cast(values, "float32")
    if len(values.shape) == 4:
        side = max(1, math.isqrt(wanted // values.shape[3]))
        window = tuple(math.ceil(each / side) for each in values.shape[1:3])
        values = ops.average_pool(values, window, window, "same")
    return ops.reshape(values, (-1, math.prod(values.shape[1:])))
