"""What every layer rule provides, and the checks that a layer must pass before any rule is trusted with it."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

import keras
from keras import tree

from ecoc_keras.bounds.affine import Affine
from ecoc_keras.bounds.curves import Curve
from ecoc_keras.bounds.interval_arithmetic import Interval, IntervalArithmetic
from ecoc_keras.errors import NoRuleError, UnsuitedModelError
from ecoc_keras.graphs.graph import GraphStep, Value

# Such a function adds an activation to the network that linear bounds are building. It takes the activation's input
# and its curve, and returns its output.
type Activate = Callable[[Affine, Curve], Affine]

MIXES_EXAMPLES = "it mixes the examples of a batch"
# Any layer may have these arguments. The data type is checked, and the others don't change the output.
_COMMON_ARGUMENTS = {"self", "kwargs", "name", "dtype", "autocast", "trainable", "activity_regularizer"}
# These are Keras's names for the tensors that an operation is called on.
_TENSOR_ARGUMENTS = {"inputs", "data", "images", "logits", "variable", "x", "xs", "x1", "x2"}
# Keras itself replaces these methods on every layer.
_WRAPPED_METHODS = {"build", "quantize"}


def refusal(layer: Any, reason: str) -> UnsuitedModelError:
    """Return the error for a layer that neither kind of bound can pass."""
    return UnsuitedModelError(
        f"Can't bound layer {layer.name!r} ({type(layer).__name__}): {reason}. "
        "Build the model from the layers listed in docs/certification.md, or use the adaptive attack instead."
    )


def linear_refusal(layer: Any, reason: str) -> NoRuleError:
    """Return the error for a layer that interval bounds can pass, but linear bounds can't."""
    return NoRuleError(
        f"Linear bounds can't pass layer {layer.name!r} ({type(layer).__name__}): {reason}. "
        "Use --method interval or smoothing."
    )


def example_shape(value: Value) -> tuple[int, ...]:
    return tuple(size for size in value.shape if size is not None)


def batch_axis(value: Value) -> int:
    """Return the position of a tensor's batch axis, which is the only one whose size is None."""
    return value.shape.index(None)


class LayerRule:
    """All the ways of bounding one kind of operation at inference. An instance stands for one step of a graph.

    Attributes:
        arguments: For each `Step.kind` that the rule covers, the names of its constructor's, its config's and its
            call's arguments, separated by spaces. To list a name is to promise that the rule is right for every value
            of it that `objection` lets through. A layer with an argument that isn't listed is refused.
    """

    arguments: ClassVar[dict[str, str]]

    def __init__(self, step: GraphStep, arithmetic: IntervalArithmetic) -> None:
        self.step, self.layer, self.kind, self.arithmetic = step, step.layer, step.kind or "", arithmetic
        self.is_layer = isinstance(self.layer, keras.Layer)  # The others are functions of `keras.ops`.
        if reason := self._argument_objection() or self._tensor_objection() or self.objection():
            raise refusal(self.layer, reason)

    def objection(self) -> str | None:
        """Say why neither kind of bound can pass this step, or return None if interval bounds can."""
        return None

    def linear_objection(self) -> str | None:
        """Say why linear bounds can't pass this step, or return None if they can."""
        return None

    def interval(self, *args: Any) -> Any:
        """Take the step's arguments with an `Interval` for each tensor, and return the output's, or a list of them."""
        raise NotImplementedError

    def linear(self, activate: Activate, *args: Any) -> Any:
        """Take the step's arguments with an `Affine` for each tensor, and return the output's, or a list of them."""
        raise NotImplementedError

    @property
    def input_shape(self) -> tuple[int, ...]:
        return example_shape(self.step.sources[0])

    @property
    def output_shape(self) -> tuple[int, ...]:
        return example_shape(self.step.outputs[0])

    def at_both_ends(self, *args: Any) -> list[Interval]:
        """Bound each output of an operation that never falls when an input rises, by running it on both ends."""

        def outputs(end: str) -> list[Any]:
            given = tree.map_structure(lambda x: getattr(x, end) if isinstance(x, Interval) else x, args)
            return tree.flatten(self.step.operation(*given))

        return [Interval(*ends) for ends in zip(outputs("lower"), outputs("upper"), strict=True)]

    def _argument_objection(self) -> str | None:
        """Object if the layer could compute something that its rule doesn't expect, as through an unknown argument."""
        layer = self.layer
        if getattr(layer, "quantization_mode", None):
            return "it is quantised"
        for name in sorted(vars(layer).keys() - _WRAPPED_METHODS):
            if inspect.isfunction(getattr(type(layer), name, None)):
                return f"its method {name} has been replaced"
        names = _parameter_names(type(layer).__init__) | _parameter_names(type(layer).call) | self.step.kwargs.keys()
        # There is no config if, say, a user's regulariser can't be saved. The signatures still show the arguments.
        # Nothing is being saved here, so Keras's warnings about saving are silenced.
        with suppress(NotImplementedError, TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            names |= layer.get_config().keys()
        if unknown := names - _COMMON_ARGUMENTS - _TENSOR_ARGUMENTS - set(self.arguments[self.kind].split()):
            return f"its rule doesn't know the argument {' or '.join(sorted(unknown))}"
        for name, value in self.step.kwargs.items():
            if name not in ("training", "mask") or any(x is not None and x is not False for x in tree.flatten(value)):
                return f"it is called with {name}"
        return "it is called with further arguments" if self.is_layer and len(self.step.args) != 1 else None

    def _tensor_objection(self) -> str | None:
        """Object unless all of the step's tensors are float32, and keep the examples of a batch apart."""
        tensors = (*self.step.sources, *self.step.outputs)
        if {getattr(self.layer, "compute_dtype", "float32"), *(tensor.dtype for tensor in tensors)} != {"float32"}:
            return "it doesn't compute in float32"
        # A bound is for one image, so it must not depend on the others. Every tensor has to keep its one batch axis,
        # and a Keras layer takes the first axis for it.
        if any(tensor.shape.count(None) != 1 or (self.is_layer and batch_axis(tensor)) for tensor in tensors):
            return MIXES_EXAMPLES
        return None


@cache
def _parameter_names(function: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(function).parameters)
