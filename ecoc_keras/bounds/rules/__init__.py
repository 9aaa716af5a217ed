"""The one table of what each kind of layer computes. Interval bounds and linear bounds are both built from it.

To support another layer, write a `LayerRule` for it and add that to `_RULE_CLASSES`.
"""

from dataclasses import replace
from typing import Any

import keras
from keras import tree

from ecoc_keras.bounds.interval_arithmetic import IntervalArithmetic
from ecoc_keras.bounds.rules import activations, merging, moving, pooling, weighted
from ecoc_keras.bounds.rules.base import LayerRule, refusal
from ecoc_keras.graphs.graph import Graph, GraphStep, Value, flat_graph

_RULE_CLASSES: tuple[type[LayerRule], ...] = (
    activations.NamedActivationRule,
    activations.ReluRule,
    activations.EluRule,
    activations.ClipRule,
    activations.PixelRampRule,
    merging.SumRule,
    merging.ProductRule,
    merging.MaximumRule,
    moving.IdentityRule,
    moving.RearrangingRule,
    moving.JoiningRule,
    moving.ReshapeRule,
    moving.SliceRule,
    pooling.AveragingRule,
    pooling.MaxPoolingRule,
    pooling.MaxReductionRule,
    weighted.DenseRule,
    weighted.EinsumDenseRule,
    weighted.ConvolutionRule,
    weighted.RescalingRule,
    weighted.NormalizationRule,
    weighted.BatchNormalizationRule,
)
RULES = {kind: rule for rule in _RULE_CLASSES for kind in rule.arguments}


def read_rules(network: keras.Model, arithmetic: IntervalArithmetic) -> tuple[Graph, dict[GraphStep, LayerRule]]:
    """Return the network's graph and the rule for each of its steps, or refuse a step that no rule fully covers."""
    graph = flat_graph(network)
    if graph is None or graph.input.dtype != "float32":
        raise refusal(network, "its wiring can't be read (it is subclassed), or its input isn't float32")
    for step in graph.steps:
        if isinstance(step.layer, keras.Model):
            reason = "its wiring can't be read (it is subclassed, has several inputs, or casts its input)"
            raise refusal(step.layer, reason)
        if step.kind not in RULES:
            raise refusal(step.layer, "there is no rule for this kind of layer")
    graph = _with_open_batch_size(graph)
    return graph, {step: RULES[step.kind or ""](step, arithmetic) for step in graph.steps}


def _with_open_batch_size(graph: Graph) -> Graph:
    """Return the graph with shapes in which the batch size, and nothing else, is None.

    The rules find the batch axis by that None. A model may have declared a fixed batch size, though, and a nested model
    may have left its image size open.
    """
    values = [graph.input, *(output for step in graph.steps for output in step.outputs)]
    if all(value.shape[:1] == (None,) and None not in value.shape[1:] for value in values):
        return graph
    steps: list[GraphStep] = []

    def symbolic(leaf: Any) -> Any:
        return keras.KerasTensor(leaf.shape, leaf.dtype) if isinstance(leaf, Value) else leaf

    def infer(step: GraphStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Value]:
        try:
            tensors = tree.flatten(step.operation(*tree.map_structure(symbolic, args), **kwargs))
        except ValueError as error:
            raise refusal(step.layer, "it works only for batches of one size") from error
        outputs = [replace(old, shape=tuple(new.shape)) for old, new in zip(step.outputs, tensors, strict=True)]
        steps.append(GraphStep(step.operation, args, kwargs, tuple(outputs)))
        return outputs

    for step in graph.steps:
        if any(isinstance(leaf, Value) for leaf in tree.flatten(step.kwargs)):
            raise refusal(step.layer, f"it is called with {' and '.join(step.kwargs)}")
    images = replace(graph.input, shape=(None, *graph.input.shape[1:]))
    return Graph(images, steps, graph.run(images, infer))
