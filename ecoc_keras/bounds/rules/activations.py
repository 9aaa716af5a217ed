"""Rules for activations, which apply one function to each value. Only functions that never fall are accepted."""

import math
from numbers import Real
from typing import Any, ClassVar

import keras
import numpy as np

from ecoc_keras.bounds.affine import Affine
from ecoc_keras.bounds.curves import CURVES, ClippedCurve, Curve, EluCurve
from ecoc_keras.bounds.interval_arithmetic import Interval
from ecoc_keras.bounds.rules.base import Activate, LayerRule

_FUNCTION_NAMES = {
    "ops.Relu": "relu",
    "ops.Relu6": "relu6",
    "ops.Tanh": "tanh",
    "ops.Sigmoid": "sigmoid",
    "ops.Softplus": "softplus",
}


class NamedActivationRule(LayerRule):
    """One of the functions in `keras.activations`, with its default arguments."""

    arguments: ClassVar[dict[str, str]] = {"Activation": "activation", **dict.fromkeys(_FUNCTION_NAMES, "")}

    @property
    def activation(self) -> str:
        """The function's name in `keras.activations`. It is empty for any other function, and for a layer object."""
        return _FUNCTION_NAMES.get(self.kind) or self.step.activation or ""

    def objection(self) -> str | None:
        if self.activation == "linear" or self.activation in CURVES:
            return None
        function = self.layer.activation
        return f"its activation, {getattr(function, '__name__', type(function).__name__)}, is not known to be monotone"

    def interval(self, box: Interval) -> Interval:
        if self.activation == "linear":
            return box
        return self.arithmetic.widened(box.map(keras.activations.get(self.activation)), CURVES[self.activation].error)

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        return inputs if self.activation == "linear" else activate(inputs, CURVES[self.activation])


class _CurveRule(LayerRule):
    """An activation whose shape depends on its arguments."""

    def curve(self) -> Curve:
        raise NotImplementedError

    def interval(self, box: Interval) -> Interval:
        return self.arithmetic.widened(self.at_both_ends(box)[0], self.curve().error)

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        return activate(inputs, self.curve())


def _amount_objection(**amounts: Any) -> str | None:
    """Object to any of these arguments that isn't one number of at least zero."""
    for name, amount in amounts.items():
        if not isinstance(amount, Real) or math.isnan(amount):
            return f"its {name} is not a plain number"
        if amount < 0:
            return f"its {name} is below zero, and a negative slope, threshold or cap may make it fall"
    return None


class ReluRule(_CurveRule):
    """ReLU with any of a slope below the threshold, a cap and a threshold."""

    arguments: ClassVar[dict[str, str]] = {
        "ReLU": "negative_slope max_value threshold",
        "ops.ReLU": "negative_slope max_value threshold",
        "LeakyReLU": "negative_slope",
        "ops.LeakyRelu": "negative_slope",
    }

    @property
    def cap(self) -> float:
        return math.inf if "Leaky" in self.kind or self.layer.max_value is None else self.layer.max_value

    @property
    def threshold(self) -> float:
        return 0.0 if "Leaky" in self.kind else self.layer.threshold

    def objection(self) -> str | None:
        slope = self.layer.negative_slope
        return _amount_objection(negative_slope=slope, max_value=self.cap, threshold=self.threshold)

    def linear_objection(self) -> str | None:
        # The lines around a curve are only sound if the curve is continuous.
        return f"its output jumps at the threshold of {self.threshold:g}" if self.threshold else None

    def curve(self) -> Curve:
        return ClippedCurve(0.0, float(np.float32(self.cap)), float(self.layer.negative_slope))


class EluRule(_CurveRule):
    arguments: ClassVar[dict[str, str]] = {"ELU": "alpha", "ops.Elu": "alpha"}

    def objection(self) -> str | None:
        return _amount_objection(alpha=self.layer.alpha)

    def curve(self) -> Curve:
        return EluCurve(float(self.layer.alpha))


class ClipRule(_CurveRule):
    """Clipping to a range. It is exact in float32, so intervals need no allowance for rounding."""

    arguments: ClassVar[dict[str, str]] = {"ops.Clip": "x_min x_max"}

    def interval(self, box: Interval) -> Interval:
        return self.at_both_ends(box)[0]

    def linear_objection(self) -> str | None:
        low, high = self.layer.x_min, self.layer.x_max
        if low is None or high is None or np.ndim(low) or np.ndim(high) or not low <= high:
            return "its limits are not two numbers in rising order"
        return None

    def curve(self) -> Curve:
        return ClippedCurve(float(np.float32(self.layer.x_min)), float(np.float32(self.layer.x_max)))


class PixelRampRule(LayerRule):
    """Linear bounds pass a ramp only if it alone reads the image. They then start from the range of its output."""

    arguments: ClassVar[dict[str, str]] = {"PixelRamp": "ramps"}

    def objection(self) -> str | None:
        return None if all(low < high for low, high in self.layer.ramps) else "one of its ramps doesn't rise"

    def linear_objection(self) -> str | None:
        return "it is not the only layer that reads the image"

    def interval(self, box: Interval) -> Interval:
        return self.arithmetic.widened(self.at_both_ends(box)[0])
