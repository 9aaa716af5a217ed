"""What a Keras model really runs: a list of its operations, with their constants and call arguments.

`model.layers` isn't enough for that. It leaves out operations such as `x / 255`, and doesn't say how the layers are
connected or called.

>>> images = keras.Input((4,))
>>> graph = read_graph(keras.Model(images, keras.layers.Dense(3)(images - 0.5)))
>>> [step.kind for step in graph.steps]
['ops.Subtract', 'Dense']
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import keras
from keras import tree

from ecoc_keras.graphs.layers import InferenceByDefault, WithoutActivation


@dataclass(frozen=True)
class Value:
    """A placeholder for a tensor that depends on the model's input. Its `number` is unique within its graph."""

    number: int
    shape: tuple[int | None, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class GraphStep:
    """One call of a layer or an operation. Whatever in its arguments is not a `Value` is a constant."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[Value, ...]

    @property
    def sources(self) -> list[Value]:
        """The values that the step reads."""
        return [leaf for leaf in tree.flatten((self.args, self.kwargs)) if isinstance(leaf, Value)]

    @property
    def layer(self) -> Any:
        """The operation, or the layer inside it if it is one of our wrappers."""
        layer = self.operation
        while type(layer) in (WithoutActivation, InferenceByDefault):
            layer = layer.layer
        return layer

    @property
    def kind(self) -> str | None:
        """The name of the layer's class, such as "Dense" or "ops.Add".

        It is None for a user's own class, or a layer whose `call` was replaced, since those may compute anything.
        """
        if "call" in vars(self.layer) or not is_built_in(self.layer):
            return None
        name = type(self.layer).__name__
        return name if isinstance(self.layer, keras.Layer) else f"ops.{name}"

    @property
    def activation(self) -> str | None:
        """The name of the Keras activation that the layer ends in: "linear" if it has none, None for a user's own."""
        function = getattr(self.operation, "activation", None) or keras.activations.linear
        name = getattr(function, "__name__", "")
        return name if getattr(keras.activations, name, None) is function else None

    def filled(self, lookup: Callable[[Value], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the step's `args` and `kwargs`, with each `Value` in them replaced by `lookup(value)`."""
        return tree.map_structure(lambda x: lookup(x) if isinstance(x, Value) else x, (self.args, self.kwargs))


# A function that carries out a step, given its filled arguments. It returns the output, or a list if there are several.
type StepRunner = Callable[[GraphStep, tuple[Any, ...], dict[str, Any]], Any]


def call_operation(step: GraphStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Carry out a step as the model itself would."""
    return step.operation(*args, **kwargs)


@dataclass(frozen=True)
class Graph:
    """The steps that lead from a model's one input to its one output, in the order in which they run."""

    input: Value
    steps: Sequence[GraphStep]
    output: Value

    def maker(self, value: Value) -> GraphStep | None:
        """Return the step that outputs a value, or None if the value is the graph's input."""
        return next((step for step in self.steps if value in step.outputs), None)

    def up_to(self, output: Value) -> Graph:
        """Return the graph that ends at `output`, with only the steps that it needs."""
        needed, steps = {output}, []
        for step in reversed(self.steps):
            if needed & set(step.outputs):
                needed |= set(step.sources)
                steps.append(step)
        return Graph(self.input, steps[::-1], output)

    def run(self, inputs: Any, call: StepRunner = call_operation) -> Any:
        """Return the graph's output for `inputs`. `call` carries out each step, on tensors or, say, on intervals."""
        values = {self.input: inputs}
        last_reader = {source: step for step in self.steps for source in step.sources}
        for step in self.steps:
            result = call(step, *step.filled(values.__getitem__))
            outputs = tree.flatten(result) if isinstance(result, list | tuple | dict) else [result]
            values.update(zip(step.outputs, outputs, strict=True))
            # Free the memory of each value that no later step reads.
            for source in set(step.sources) - {self.output}:
                if last_reader[source] is step:
                    del values[source]
        return values[self.output]

    def as_model(self, name: str) -> keras.Model:
        """Return a Keras model that runs these steps. It uses the same layers, and so shares their weights."""
        inputs = keras.Input(self.input.shape[1:], dtype=self.input.dtype)
        return keras.Model(inputs, self.run(inputs), name=name)


def read_graph(model: Any) -> Graph | None:
    """Return a model's graph, in which a nested model is a single step.

    Only a Sequential or functional model with one input and one output can be read. Anything else gives None.
    """
    if not _is_readable(model):
        return None
    # Each tensor is kept beside its `Value`, so that no other tensor can take its id.
    values: dict[int, tuple[Value, Any]] = {}
    steps: list[GraphStep] = []

    def value_of(leaf: Any) -> Any:
        if not isinstance(leaf, keras.KerasTensor):
            return leaf
        if id(leaf) not in values:
            values[id(leaf)] = Value(len(values), tuple(leaf.shape), leaf.dtype), leaf
        return values[id(leaf)][0]

    def record(operation: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = operation(*args, **kwargs)
        args, kwargs = tree.map_structure(value_of, (args, kwargs))
        steps.append(GraphStep(operation, args, kwargs, tuple(map(value_of, tree.flatten(outputs)))))
        return outputs

    # `clone_model` is Keras's public way to visit every call. It gets a bare copy of the model, because it would
    # compile the clone of a compiled one.
    bare = keras.Model(model.inputs[0], model.outputs[0])
    inputs = keras.Input(batch_shape=bare.input.shape, dtype=bare.input.dtype)
    first = value_of(inputs)
    clone = keras.models.clone_model(bare, inputs, clone_function=lambda layer: layer, call_function=record)
    return Graph(first, steps, value_of(clone.outputs[0]))


def _is_readable(model: Any) -> bool:
    """Return whether this is an unmodified Sequential or functional model with one input and one output."""
    is_plain = type(model).__module__.startswith("keras.") and type(model).__name__ in ("Sequential", "Functional")
    if not is_plain or "call" in vars(model):
        return False
    return len(getattr(model, "inputs", ())) == len(getattr(model, "outputs", ())) == 1


def flat_graph(model: Any) -> Graph | None:
    """Return a model's graph, or None if it can't be read. Nested models are replaced by their steps if possible."""
    graph = read_graph(model)
    if graph is None:
        return None
    numbers = count()
    steps: list[GraphStep] = []

    def record(step: GraphStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = GraphStep(step.operation, args, kwargs, ())
        inner = read_graph(call.operation) if len(call.sources) == 1 else None
        if inner and _can_inline(inner, call):
            return inner.run(call.sources[0], record)
        outputs = [replace(value, number=next(numbers)) for value in step.outputs]
        steps.append(replace(call, outputs=tuple(outputs)))
        return outputs

    first = replace(graph.input, number=next(numbers))
    output = graph.run(first, record)
    return Graph(first, steps, output)


def _can_inline(inner: Graph, call: GraphStep) -> bool:
    """Return whether a call of a nested model does nothing more than the steps of its graph, `inner`.

    It does more if Keras has to cast or reshape the input, or has arguments such as `training=True` to hand down.
    """
    [source] = call.sources
    input_fits = inner.input.dtype == source.dtype and len(inner.input.shape) == len(source.shape)
    constants = [leaf for leaf in tree.flatten((call.args, call.kwargs)) if leaf is not source]
    return input_fits and all(constant is None or constant is False for constant in constants)


def is_built_in(layer: Any) -> bool:
    """Return whether a layer's class is Keras's or ours, so that we know what it computes."""
    return type(layer).__module__.startswith(("keras.", "ecoc_keras."))


def all_layers(layer: keras.Layer, *, not_inside: tuple[type, ...] = ()) -> list[keras.Layer]:
    """Return the layer and every layer within it, without looking inside layers of the types in `not_inside`."""
    found: dict[int, keras.Layer] = {}
    waiting = [layer]
    while waiting:
        each = waiting.pop()
        if not isinstance(each, keras.Layer) or id(each) in found:
            continue
        found[id(each)] = each
        if not isinstance(each, not_inside):
            # Only a model has a public list of its layers, so we look through the attributes.
            for value in vars(each).values():
                waiting += value if isinstance(value, list | tuple) else [value]
    return list(found.values())
