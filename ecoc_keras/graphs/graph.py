"""What a Keras model really runs: its operations, with their constants and call arguments."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any

import keras
from keras import tree

from ecoc_keras.coding.layers import InferenceByDefault, WithoutActivation


@dataclass(frozen=True)
class Value:
    """Stands for a tensor that depends on the model's input."""

    number: int
    shape: tuple[int | None, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a layer or an operation. Whatever in its arguments is not a `Value` is a constant."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[Value, ...]

    @property
    def sources(self) -> list[Value]:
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
        """Such as "Dense" or "ops.Add". None for a class that isn't Keras's or ours, which may compute anything."""
        cls = type(self.layer)
        if "call" in vars(self.layer) or not cls.__module__.startswith(("keras.", "ecoc_keras.")):
            return None
        return cls.__name__ if isinstance(self.layer, keras.Layer) else f"ops.{cls.__name__}"

    @property
    def activation(self) -> str | None:
        """The name of the Keras activation that the layer ends in, "linear" if none, or None for any other function."""
        function = getattr(self.operation, "activation", None) or keras.activations.linear
        name = getattr(function, "__name__", "")
        return name if getattr(keras.activations, name, None) is function else None

    def filled(self, values: Callable[[Value], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tree.map_structure(lambda x: values(x) if isinstance(x, Value) else x, (self.args, self.kwargs))


Call = Callable[[Step, tuple[Any, ...], dict[str, Any]], Any]


def call_operation(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return step.operation(*args, **kwargs)


@dataclass(frozen=True)
class Graph:
    input: Value
    steps: Sequence[Step]  # in running order
    output: Value

    def maker(self, value: Value) -> Step | None:
        """None for the input."""
        return next((step for step in self.steps if value in step.outputs), None)

    def up_to(self, output: Value) -> Graph:
        needed, steps = {output}, []
        for step in reversed(self.steps):
            if needed & set(step.outputs):
                needed |= set(step.sources)
                steps.append(step)
        return Graph(self.input, steps[::-1], output)

    def run(self, inputs: Any, call: Call = call_operation) -> Any:
        """`call` returns a step's output, or a list if it has several."""
        values = {self.input: inputs}
        last_reader = {source: step for step in self.steps for source in step.sources}
        for step in self.steps:
            found = call(step, *step.filled(values.__getitem__))
            several = isinstance(found, list | tuple | dict)
            values |= zip(step.outputs, tree.flatten(found) if several else [found], strict=True)
            for source in set(step.sources) - {self.output}:
                if last_reader[source] is step:
                    del values[source]
        return values[self.output]

    def as_model(self, name: str) -> keras.Model:
        """On the same layers, and so the same weights."""
        inputs = keras.Input(self.input.shape[1:], dtype=self.input.dtype)
        return keras.Model(inputs, self.run(inputs), name=name)


def read_graph(model: Any) -> Graph | None:
    """None unless the model is a Sequential or a functional one, with one input and one output."""
    plain = type(model).__module__.startswith("keras.") and type(model).__name__ in ("Sequential", "Functional")
    if not plain or "call" in vars(model) or [len(getattr(model, end, ())) for end in ("inputs", "outputs")] != [1, 1]:
        return None
    values: dict[int, tuple[Value, Any]] = {}
    steps: list[Step] = []

    def value_of(leaf: Any) -> Any:
        if not isinstance(leaf, keras.KerasTensor):
            return leaf
        # With the tensor itself, so that no other can take its id.
        return values.setdefault(id(leaf), (Value(len(values), tuple(leaf.shape), leaf.dtype), leaf))[0]

    def note(operation: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = operation(*args, **kwargs)
        args, kwargs = tree.map_structure(value_of, (args, kwargs))
        steps.append(Step(operation, args, kwargs, tuple(map(value_of, tree.flatten(outputs)))))
        return outputs

    bare = keras.Model(model.inputs[0], model.outputs[0])  # a compiled model's clone would be compiled too
    inputs = keras.Input(batch_shape=bare.input.shape, dtype=bare.input.dtype)
    first = value_of(inputs)
    clone = keras.models.clone_model(bare, inputs, clone_function=lambda layer: layer, call_function=note)
    return Graph(first, steps, value_of(clone.outputs[0]))


def flat_graph(model: Any) -> Graph | None:
    """With the steps of nested models in their place, wherever those can be read."""
    numbers = count()
    steps: list[Step] = []

    def note(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inner = read_graph(step.operation) if len(step.sources) == 1 else None
        source = next((leaf for leaf in tree.flatten((args, kwargs)) if isinstance(leaf, Value)), None)
        constants = [leaf for leaf in tree.flatten((args, kwargs)) if leaf is not source]
        # A model casts and reshapes what doesn't fit its input, and hands its call arguments down.
        fits = inner and source and (inner.input.dtype, len(inner.input.shape)) == (source.dtype, len(source.shape))
        if inner and fits and all(leaf is None or leaf is False for leaf in constants):
            return inner.run(source, note)
        steps.append(Step(step.operation, args, kwargs, tuple(replace(v, number=next(numbers)) for v in step.outputs)))
        return list(steps[-1].outputs)

    if (graph := read_graph(model)) is None:
        return None
    first = replace(graph.input, number=next(numbers))
    output = graph.run(first, note)
    return Graph(first, steps, output)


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


def _may_train_by_default(layer: keras.Layer) -> bool:
    """Say whether this layer's own `call` may act as in training when it isn't given `training`."""
    argument = inspect.signature(layer.call).parameters.get("training")
    if argument is None or argument.default is False:
        return False
    if not type(layer).__module__.startswith(("keras.", "ecoc_keras.")):
        return True  # A user's own layer may take None to mean training, as Keras 2's augmenting layers did.
    # These two layers have the same default as Keras's augmenting layers, but ignore it.
    return argument.default is True and type(layer) not in (keras.layers.Resizing, keras.layers.CenterCrop)


def inference_by_default(model: keras.Model) -> keras.Layer:
    """Return the model on the same weights, with layers such as `RandomFlip` acting only when `training` is True.

    Keras runs its augmenting layers as in training unless it is told otherwise. A model that has no such layer is
    returned as it is.
    """

    @cache  # A layer that is called twice must get one wrapper, because names are unique within a model.
    def converted(operation: Any) -> Any:
        if not any(map(_may_train_by_default, all_layers(operation, not_inside=(InferenceByDefault,)))):
            return operation
        if (graph := read_graph(operation)) is None:
            return InferenceByDefault(operation)
        steps = [replace(step, operation=converted(step.operation)) for step in graph.steps]
        return replace(graph, steps=steps).as_model(operation.name)

    return converted(model)
