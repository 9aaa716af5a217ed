"""Finding the last step that changes a model's values, and taking that step or its activation off."""

from dataclasses import dataclass, replace
from typing import Any

import keras

from ecoc_keras.graphs.graph import Graph, GraphStep, read_graph
from ecoc_keras.graphs.layers import WithoutActivation

# The activations that squash logits into a fixed range, and the kinds of step that are nothing but such an activation.
_SQUASHING = ("softmax", "log_softmax", "sigmoid", "tanh")
_SQUASHING_STEPS = {
    "Softmax": "softmax",
    "ops.Softmax": "softmax",
    "ops.LogSoftmax": "log_softmax",
    "ops.Sigmoid": "sigmoid",
    "ops.Tanh": "tanh",
}
# At inference, these kinds of step pass their values on, at most in another shape or precision.
_PASSING = {"Identity", "Codewords", "Dropout", "Flatten", "Reshape", "ops.Reshape", "ops.Squeeze", "ops.Cast"}
_WEIGHTED = {"Dense", "EinsumDense", "Conv2D"}


@dataclass(frozen=True)
class LastStep:
    """The last step that changes a model's values, which may lie inside nested models.

    Attributes:
        step: The step itself.
        nesting: The way down to the step, from the outermost model inwards. Each entry has a model, its graph, and the
            step of that graph which is or holds the last step.
        passed: The later steps, which only pass the values on.
    """

    step: GraphStep
    nesting: tuple[tuple[keras.Model, Graph, GraphStep], ...]
    passed: tuple[GraphStep, ...]

    @property
    def squashing(self) -> str | None:
        """The name of the softmax, sigmoid or tanh that the step is or ends in. It is None if there is no such one."""
        name = _SQUASHING_STEPS.get(self.step.kind or "", self.step.activation)
        return name if name in _SQUASHING and len(self.step.sources) == 1 else None

    @property
    def is_linear(self) -> bool:
        """Whether the step is a dense or convolutional layer with no activation, whose outputs are usually logits."""
        return self.step.kind in _WEIGHTED and self.step.activation == "linear"

    def without_squashing(self) -> keras.Model:
        """Return the model without its final softmax, sigmoid or tanh."""
        is_only_an_activation = self.step.kind in (*_SQUASHING_STEPS, "Activation")
        return self._replaced_by(None if is_only_an_activation else WithoutActivation(self.step.operation), cut=False)

    def without_step(self) -> keras.Model:
        """Return the model up to the input of this step."""
        return self._replaced_by(None, cut=True)

    def _replaced_by(self, operation: Any, *, cut: bool) -> keras.Model:
        """Return the model with this step replaced by `operation`, or skipped if None. `cut` drops all later steps."""
        # Work outwards from the innermost nested model: each edited model replaces its original in the one around it.
        for model, graph, step in reversed(self.nesting):
            operation = _with_step_replaced(graph, step, operation, name=model.name, cut=cut)
        return operation


def find_last_step(model: keras.Model) -> LastStep | None:
    """Return the last step that changes the model's values, or None if there is none or its graph can't be read."""
    graph = read_graph(model)
    if graph is None:
        return None
    step = graph.maker(graph.output)
    passed: list[GraphStep] = []
    while step:
        if inner := find_last_step(step.operation):
            return LastStep(inner.step, ((model, graph, step), *inner.nesting), (*passed, *inner.passed))
        # A readable nested model that has no last step of its own only passes values on.
        if not _passes_values_on(step) and read_graph(step.operation) is None:
            return LastStep(step, ((model, graph, step),), tuple(passed))
        passed.append(step)
        step = graph.maker(step.sources[0])
    return None


def _passes_values_on(step: GraphStep) -> bool:
    """Return whether, at inference, the step changes at most the shape or the precision of its one input."""
    is_passing = step.kind in _PASSING or (step.kind == "Activation" and step.activation == "linear")
    # Dropout with `training=True` does change the values, and so does a cast to integers.
    is_unchanged = not step.kwargs.get("training") and "float" in step.outputs[0].dtype
    return is_passing and is_unchanged and len(step.sources) == 1


def _with_step_replaced(graph: Graph, step: GraphStep, operation: Any, *, name: str, cut: bool) -> keras.Model:
    """Return a model that runs `operation` in place of `step`, or skips the step if `operation` is None.

    The later steps only pass values on. They are kept only if they reshape the values, and never with `cut`.
    """
    if isinstance(operation, keras.Model):
        new_step = replace(step, operation=operation)
    else:
        new_step = replace(step, operation=operation or keras.layers.Identity(), args=(step.sources[0],), kwargs={})
    graph = replace(graph, steps=[new_step if each is step else each for each in graph.steps])
    if cut or step.outputs[0].shape == graph.output.shape:
        graph = graph.up_to(step.outputs[0] if operation else step.sources[0])
    if _only_wraps_a_model(graph):
        return graph.steps[0].operation
    if not graph.steps:  # A Keras model needs at least one step.
        graph = replace(graph, steps=[new_step], output=new_step.outputs[0])
    return graph.as_model(name)


def _only_wraps_a_model(graph: Graph) -> bool:
    """Return whether the graph does nothing but call one readable model, which can then stand for it."""
    if len(graph.steps) != 1 or not isinstance(graph.steps[0].operation, keras.Model):
        return False
    [step] = graph.steps
    has_same_input = getattr(step.operation, "input_shape", None) == graph.input.shape
    return has_same_input and not any(step.kwargs.values()) and read_graph(step.operation) is not None
