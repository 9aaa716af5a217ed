"""Cutting a model short: taking off its last layers, or reading the features that its trunk computes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.layers import WithoutActivation
from ecoc_keras.graphs.graph import Graph, Step, Value, call_operation, flat_graph, read_graph

# Taking the last steps off a model. The result runs on the same layers, and the user's own is left as it is.


_SQUASHING = ("softmax", "log_softmax", "sigmoid", "tanh")
_SQUASHING_STEPS = {"Softmax": "softmax", "ops.Softmax": "softmax", "ops.LogSoftmax": "log_softmax"}
_SQUASHING_STEPS |= {"ops.Sigmoid": "sigmoid", "ops.Tanh": "tanh"}
_PASSING = {"Identity", "Codewords", "Dropout", "Flatten", "Reshape", "ops.Reshape", "ops.Squeeze", "ops.Cast"}
_WEIGHTED = {"Dense", "EinsumDense", "Conv2D"}


@dataclass(frozen=True)
class Ending:
    """The last step that changes a model's values, and what it comes after and before, through nested models."""

    step: Step
    nesting: tuple[tuple[keras.Model, Graph, Step], ...]  # from the outermost model in
    passed: tuple[Step, ...]

    @property
    def squashing(self) -> str | None:
        """The softmax, sigmoid or tanh that the step is, or ends in."""
        name = _SQUASHING_STEPS.get(self.step.kind or "", self.step.activation)
        return name if name in _SQUASHING and len(self.step.sources) == 1 else None

    @property
    def is_linear(self) -> bool:
        return self.step.kind in _WEIGHTED and self.step.activation == "linear"

    def without_squashing(self) -> keras.Model:
        alone = self.step.kind in (*_SQUASHING_STEPS, "Activation")
        return self._replaced(None if alone else WithoutActivation(self.step.operation))

    def without_step(self) -> keras.Model:
        return self._replaced(None, cut=True)

    def _replaced(self, operation: Any, *, cut: bool = False) -> keras.Model:
        for model, graph, step in reversed(self.nesting):
            operation = _with_step_replaced(model, graph, step, operation, cut)
        return operation


def _with_step_replaced(model: keras.Model, graph: Graph, step: Step, operation: Any, cut: bool) -> keras.Model:
    kept = replace(step, operation=operation or keras.layers.Identity(), args=(step.sources[0],), kwargs={})
    if isinstance(operation, keras.Model):
        kept = replace(step, operation=operation)
    graph = replace(graph, steps=[kept if each is step else each for each in graph.steps])
    # What follows only passes values on, and is needed only if it reshapes them.
    if cut or step.outputs[0].shape == graph.output.shape:
        graph = graph.up_to(step.outputs[0] if operation else step.sources[0])
    if len(graph.steps) == 1 and isinstance(graph.steps[0].operation, keras.Model):
        only = graph.steps[0]
        same_input = getattr(only.operation, "input_shape", None) == graph.input.shape
        if same_input and not any(only.kwargs.values()) and read_graph(only.operation):
            return only.operation
    return (graph if graph.steps else replace(graph, steps=[kept], output=kept.outputs[0])).as_model(model.name)


def _passes_on(step: Step) -> bool:
    plain = step.kind in _PASSING or (step.kind == "Activation" and step.activation == "linear")
    return plain and len(step.sources) == 1 and not step.kwargs.get("training") and "float" in step.outputs[0].dtype


def find_ending(model: keras.Model) -> Ending | None:
    """None where the model's wiring can't be read."""
    if (graph := read_graph(model)) is None:
        return None
    step = graph.maker(graph.output)
    passed: list[Step] = []
    while step:
        inner = find_ending(step.operation)
        if inner:
            return Ending(inner.step, ((model, graph, step), *inner.nesting), (*passed, *inner.passed))
        if not _passes_on(step) and read_graph(step.operation) is None:
            return Ending(step, ((model, graph, step),), tuple(passed))
        passed.append(step)
        step = graph.maker(step.sources[0])
    return None


# What a network's trunk makes of an image, before its dense layers keep only what tells the classes apart.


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
