"""How a range passes through each operation. A step that no rule fully covers is refused."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import keras
from keras import ops, tree

from ecoc_keras.backend import Tensor
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.models.graph import Step, Value
from ecoc_keras.proofs.interval.ranges import Arithmetic, Interval, sum_error

_EXACT_ACTIVATIONS = ("linear", "relu", "relu6")
_MONOTONE_ACTIVATIONS = (*_EXACT_ACTIVATIONS, "elu", "selu", "leaky_relu", "tanh", "sigmoid", "softplus", "softsign")
_RULES: dict[str, type["Rule"]] = {}
# These only put values in other places.
MOVING: tuple[str, ...] = ("Flatten", "Reshape", "Permute", "Concatenate", "ZeroPadding2D", "Cropping2D", "ops.Reshape")
MOVING += ("ops.Transpose", "ops.Squeeze", "ops.ExpandDims", "ops.Concatenate", "ops.Stack", "ops.Split", "ops.GetItem")


def refusal(operation: Any, reason: str) -> UnsuitedModelError:
    return UnsuitedModelError(
        f"Can't bound layer {operation.name!r} ({type(operation).__name__}): {reason}. "
        "Build the model from the layers listed in docs/robust-models.md, or use the adaptive attack instead."
    )


def rule_for(step: Step, arithmetic: Arithmetic) -> "Rule":
    layer = step.layer
    if isinstance(layer, keras.Model):
        raise refusal(layer, "its wiring can't be read (it is subclassed, has several inputs, or casts its input)")
    if step.kind not in _RULES:
        raise refusal(layer, "there is no rule for this kind of layer")
    if getattr(layer, "quantization_mode", None):
        raise refusal(layer, "it is quantised")
    if {getattr(layer, "compute_dtype", "float32"), *(v.dtype for v in (*step.sources, *step.outputs))} != {"float32"}:
        raise refusal(layer, "it doesn't compute in float32")
    if isinstance(layer, keras.Layer):
        extra = [
            name for name, value in step.kwargs.items() if any(leaf not in (None, False) for leaf in _leaves(value))
        ]
        if extra or len(step.args) != 1:
            raise refusal(layer, f"it is called with {' and '.join(extra) or 'further arguments'}")
    return _RULES[step.kind or ""](step, arithmetic)


def _leaves(value: Any) -> list[Any]:
    return [leaf if leaf is None or isinstance(leaf, bool) else True for leaf in tree.flatten(value)]


class Rule:
    """Called with the step's arguments, in which a range stands for each tensor."""

    kinds: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        _RULES.update(dict.fromkeys(cls.kinds, cls))

    def __init__(self, step: Step, arithmetic: Arithmetic) -> None:
        self.step, self.layer, self.arithmetic = step, step.layer, arithmetic
        if reason := self.objection():
            raise refusal(self.layer, reason)

    def objection(self) -> str | None:
        return None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Unchanged(Rule):
    """At inference."""

    kinds: ClassVar[tuple[str, ...]] = (
        "Identity",
        "Codewords",
        "Dropout",
        "SpatialDropout2D",
        "GaussianNoise",
        "GaussianDropout",
    )
    kinds += ("RandomRotation", "RandomTranslation", "RandomZoom", "RandomContrast", "RandomBrightness")
    kinds += ("RandomFlip", "ops.StopGradient", "ops.Cast")

    def __call__(self, box: Interval, **_: Any) -> Interval:
        return box


class Monotone(Rule):
    """No output falls when any input rises, and nothing is rounded: the operation itself gives both ends."""

    kinds: ClassVar[tuple[str, ...]] = (*MOVING, "MaxPooling2D", "GlobalMaxPooling2D", "Maximum", "Minimum")
    kinds += ("ops.Relu", "ops.Relu6", "ops.Clip", "ops.Maximum", "ops.Minimum", "ops.Max", "ops.Min")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def at(end: str) -> list[Tensor]:
            given = tree.map_structure(lambda x: getattr(x, end) if isinstance(x, Interval) else x, (args, kwargs))
            return tree.flatten(self.step.operation(*given[0], **given[1]))

        return [self.finished(Interval(*ends)) for ends in zip(at("lower"), at("upper"), strict=True)]

    def finished(self, box: Interval) -> Interval:
        return box


class RoundedMonotone(Monotone):
    kinds: ClassVar[tuple[str, ...]] = ("PixelRamp", "ReLU", "LeakyReLU", "ELU", "ops.LeakyRelu", "ops.Elu")
    kinds += ("ops.Tanh", "ops.Sigmoid", "ops.Softplus")

    def objection(self) -> str | None:
        slopes = (getattr(self.layer, name, 0) for name in ("negative_slope", "alpha", "threshold"))
        return "a negative slope or threshold makes it fall" if min(slopes) < 0 else None

    def finished(self, box: Interval) -> Interval:
        exact = self.step.kind == "ReLU" and not self.layer.negative_slope
        return box if exact else self.arithmetic.widened(box)


class Activated(Rule):
    kinds: ClassVar[tuple[str, ...]] = ("Activation",)

    def objection(self) -> str | None:
        if self.step.activation in _MONOTONE_ACTIVATIONS:
            return None
        function = self.layer.activation
        return f"its activation, {getattr(function, '__name__', type(function).__name__)}, is not known to be monotone"

    def __call__(self, box: Interval, **_: Any) -> Interval:
        activated = box.map(keras.activations.get(self.step.activation))
        return activated if self.step.activation in _EXACT_ACTIVATIONS else self.arithmetic.widened(activated)


class Weighted(Activated):
    kinds = ("Dense", "EinsumDense", "Conv2D", "DepthwiseConv2D")

    def __call__(self, box: Interval, **_: Any) -> Interval:
        apply, terms = self.linear_map()
        return super().__call__(self.arithmetic.affine(box, apply, self.layer.kernel, self.bias, terms))

    @property
    def bias(self) -> Tensor:
        if self.layer.bias is None:
            return 0.0
        bias = ops.convert_to_tensor(self.layer.bias)
        return ops.reshape(bias, (-1, 1, 1)) if getattr(self.layer, "data_format", None) == "channels_first" else bias

    def linear_map(self) -> tuple[Callable[[Tensor, Tensor], Tensor], int]:
        """The linear part as a function of input and kernel, and how many terms an output sums at most."""
        layer, kind = self.layer, self.step.kind
        if kind == "Dense":
            return ops.matmul, layer.kernel.shape[0]
        if kind == "EinsumDense":
            return lambda x, kernel: ops.einsum(layer.equation, x, kernel), _example_size(self.step.sources[0])
        options = (layer.strides, layer.padding, layer.data_format, layer.dilation_rate)
        convolve = ops.conv if kind == "Conv2D" else ops.depthwise_conv
        return lambda x, kernel: convolve(x, kernel, *options), math.prod(layer.kernel.shape[:-1])


class Averaging(Rule):
    """Sums with fixed positive weights."""

    kinds = ("AveragePooling2D", "GlobalAveragePooling2D", "ops.Mean", "ops.Sum")

    def __call__(self, box: Interval, **_: Any) -> Interval:
        shape, pooling = box.lower.shape, not (self.step.kind or "").startswith("ops.")
        area = shape[2:] if getattr(self.layer, "data_format", None) == "channels_first" else shape[1:3]
        return self.arithmetic.affine(
            box, lambda x, _: self.layer(x), 1.0, 0.0, math.prod(area if pooling else shape[1:])
        )


class Rescaling(Rule):
    kinds = ("Rescaling",)

    def objection(self) -> str | None:
        return "Keras is set to channels_first" if keras.config.image_data_format() == "channels_first" else None

    def __call__(self, box: Interval, **_: Any) -> Interval:
        return self.arithmetic.affine(box, ops.multiply, self.layer.scale, self.layer.offset, 1)


class Normalising(Rule):
    """In training, `moments` are a batch's mean and variance, in place of the layer's own."""

    kinds = ("BatchNormalization", "Normalization")

    def objection(self) -> str | None:
        return "it is inverted" if getattr(self.layer, "invert", False) else None

    def __call__(self, box: Interval, moments: tuple[Tensor, Tensor] | None = None, **_: Any) -> Interval:
        mean, scale, shift = self.constants(len(box.lower.shape), moments)
        box = self.arithmetic.affine(box, ops.multiply, scale, shift - mean * scale, 8)
        # The two parts of the shift may cancel, but their rounding errors don't.
        return self.arithmetic.padded(box, 2 * sum_error(8) * ops.abs(mean * scale))

    def constants(self, rank: int, moments: tuple[Tensor, Tensor] | None) -> tuple[Tensor, ...]:
        layer = self.layer
        if self.step.kind == "Normalization":
            return layer.mean, 1 / ops.maximum(ops.sqrt(layer.variance), keras.config.epsilon()), 0.0
        mean, variance = moments or (layer.moving_mean, layer.moving_variance)
        scale = ops.rsqrt(variance + layer.epsilon) * (layer.gamma if layer.scale else 1.0)
        along = [-1 if axis == layer.axis % rank else 1 for axis in range(rank)]
        return tuple(ops.reshape(each, along) for each in (mean, scale, layer.beta if layer.center else 0 * scale))


class _Combining(Rule):
    """A merging layer takes a list, and an operation its operands one by one."""

    kinds: ClassVar[tuple[str, ...]] = ()

    def objection(self) -> str | None:
        if self.step.kwargs and not isinstance(self.layer, keras.Layer):
            return "it is called with named arguments"
        uneven = isinstance(self.layer, keras.Layer) and len({len(x.shape) for x in tree.flatten(self.step.args)}) > 1
        return "its inputs differ in their number of axes" if uneven else None

    def __call__(self, *args: Any, **_: Any) -> Interval:
        return self.combined([Interval.of(each) for each in (args[0] if isinstance(self.layer, keras.Layer) else args)])

    def combined(self, operands: list[Interval]) -> Interval:
        raise NotImplementedError


class Sum(_Combining):
    kinds = ("Add", "Subtract", "Average", "ops.Add", "ops.Subtract", "ops.Negative")

    def combined(self, operands: list[Interval]) -> Interval:
        if self.step.kind in ("Subtract", "ops.Subtract", "ops.Negative"):
            operands[-1] = Interval(-operands[-1].upper, -operands[-1].lower)
        divisor = len(operands) if self.step.kind == "Average" else 1
        total = Interval(*(reduce(ops.add, ends) / divisor for ends in zip(*operands, strict=True)))
        return self.arithmetic.padded(total, sum_error(len(operands)) * reduce(ops.add, (x.size for x in operands)))


class Product(_Combining):
    kinds = ("Multiply", "ops.Multiply", "ops.Divide", "ops.TrueDivide")

    def objection(self) -> str | None:
        varying_divisor = "Divide" in (self.step.kind or "") and isinstance(self.step.args[-1], Value)
        return "its divisor depends on the image" if varying_divisor else super().objection()

    def combined(self, operands: list[Interval]) -> Interval:
        operation = ops.divide if "Divide" in (self.step.kind or "") else ops.multiply

        def pair(first: Interval, second: Interval) -> Interval:
            corners = [operation(a, b) for a in first for b in second]
            box = Interval(reduce(ops.minimum, corners), reduce(ops.maximum, corners))
            # Zero times the size is NaN where a corner is, which a minimum might have dropped.
            return self.arithmetic.widened(self.arithmetic.padded(box, 0 * reduce(ops.add, map(ops.abs, corners))))

        return reduce(pair, operands)


def _example_size(value: Value) -> int:
    return math.prod(side or 1 for side in value.shape[1:])
