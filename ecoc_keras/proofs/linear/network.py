"""A model, decoder included, as a list of curves that each read an affine function of those before."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from scipy import sparse

from ecoc_keras.coding.codes import Code
from ecoc_keras.errors import NoRuleError
from ecoc_keras.models.graph import Step
from ecoc_keras.proofs.interval import rules
from ecoc_keras.proofs.interval.bounds import Bounds
from ecoc_keras.proofs.interval.ranges import Interval
from ecoc_keras.proofs.linear.affine import Affine, joined
from ecoc_keras.proofs.linear.curves import CURVES, Clipped, Curve, Elu

# A layer's matrix is found by passing it each of its inputs alone, so this limits inputs times outputs.
_MOST_ENTRIES = 1e9
_PROBED_VALUES = 2**23
_COMPARING = ("Maximum", "Minimum", "ops.Maximum", "ops.Minimum")


@dataclass(frozen=True, eq=False)
class Layer:
    inputs: Affine
    curve: Curve


def _refusal(step: Step, reason: str) -> NoRuleError:
    return NoRuleError(
        f"Linear bounds can't pass layer {step.layer.name!r} ({type(step.layer).__name__}): {reason}. "
        "Use --method interval or smoothing."
    )


def _curve_of(step: Step) -> Curve | None:
    """For a step that is nothing but an activation."""
    layer, kind = step.layer, step.kind or ""
    if kind == "ReLU" and not layer.threshold:
        return Clipped(0.0, math.inf if layer.max_value is None else layer.max_value, layer.negative_slope)
    if kind in ("LeakyReLU", "ops.LeakyRelu"):
        return Clipped(leak=layer.negative_slope)
    if kind in ("ELU", "ops.Elu"):
        return Elu(layer.alpha)
    if kind == "ops.Clip" and np.ndim(layer.x_min) == np.ndim(layer.x_max) == 0 and layer.x_min <= layer.x_max:
        return Clipped(float(np.float32(layer.x_min)), float(np.float32(layer.x_max)))
    return CURVES.get(kind.removeprefix("ops.").lower())


class Network:
    """Activation k + 1 is the output of `layers[k]`. Activation 0 is the pixels, behind any first ramp."""

    def __init__(self, bounds: Bounds, code: Code) -> None:
        self.bounds, self.layers = bounds, list[Layer]()
        graph = bounds.graph
        first, *others = [step for step in graph.steps if graph.input in step.sources]
        self.ramp = first if first.kind == "PixelRamp" and not others else None
        if (curve := code.decoding.curve_name()) is None:
            raise NoRuleError(f"Linear bounds don't know the {code.activation} activation. Use --method interval.")
        for step in (step for step in graph.steps if isinstance(bounds.rules[step], rules.Weighted | rules.Averaging)):
            if math.prod((*step.sources[0].shape[1:], *step.outputs[0].shape[1:])) > _MOST_ENTRIES:  # type: ignore[arg-type]
                raise _refusal(step, "it is too large")
        self.logits: Affine = graph.run(Affine.activation(0, graph.input.shape[1:]), self._call)  # type: ignore[arg-type]
        activated = self.logits if curve == "linear" else self._bent(self.logits, CURVES[curve])
        self.scores = activated.mapped(sparse.csr_array(code.matrix.astype(float)), (code.classes,))

    def input_box(self, pixels: Interval) -> tuple[np.ndarray, np.ndarray]:
        """The pixels are widened by more than a ramp rounds, so that its flat parts stay exact."""
        box = self.bounds.arithmetic.widened(pixels).map(lambda end: ops.clip(end, 0, 1))
        box = box.map(self.ramp.layer) if self.ramp else box
        lower, upper = (np.asarray(end, float).reshape(len(end), -1) for end in box)
        return lower, upper

    def _bent(self, inputs: Affine, curve: Curve) -> Affine:
        self.layers.append(Layer(inputs, curve))
        return Affine.activation(len(self.layers), inputs.shape)

    def _call(self, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rule, given, shape = self.bounds.rules[step], tree.flatten(args), _shape(step)
        if step is self.ramp:
            return Affine.activation(0, shape)
        if any(output.shape[0] is not None for output in step.outputs) and self.bounds.graph.input.shape[0] is None:
            raise _refusal(step, "it mixes the examples of a batch")
        if curve := _curve_of(step):
            return self._bent(given[0], curve)
        if isinstance(rule, rules.Activated):
            inputs = _weighted(rule, given[0]) if isinstance(rule, rules.Weighted) else given[0]
            return inputs if step.activation == "linear" else self._bent(inputs, CURVES[step.activation or ""])
        if isinstance(rule, rules.Unchanged):
            return given[0]
        if isinstance(rule, rules.Averaging):
            return given[0].mapped(_probed(step.layer, given[0].shape, shape), shape)
        if isinstance(rule, rules.Rescaling):
            return given[0].scaled(np.asarray(step.layer.scale)).shifted(np.asarray(step.layer.offset))
        if isinstance(rule, rules.Normalising):
            mean, scale, shift = (np.asarray(each, float) for each in rule.constants(len(shape) + 1, None))
            return given[0].shifted(-mean).scaled(scale).shifted(shift)
        if isinstance(rule, rules.Sum | rules.Product) or step.kind in _COMPARING:
            return self._combined(step, list(args[0] if isinstance(step.layer, keras.Layer) else args), kwargs)
        if step.kind in ("MaxPooling2D", "GlobalMaxPooling2D") and step.layer.data_format == "channels_last":
            return self._largest(given[0], _windows(step, given[0].shape), shape)
        if step.kind in rules.MOVING:
            return _moved(step, args, kwargs)
        raise _refusal(step, "there is no rule for it")

    def _combined(self, step: Step, operands: list[Any], kwargs: dict[str, Any]) -> Affine:
        kind, shape = (step.kind or "").removeprefix("ops."), _shape(step)
        varying = [each.spread_to(shape) for each in operands if isinstance(each, Affine)]
        if kwargs and not isinstance(step.layer, keras.Layer):
            raise _refusal(step, "it is called with named arguments")
        if kind in ("Multiply", "Divide", "TrueDivide"):
            if len(varying) > 1:
                raise _refusal(step, "it multiplies values that depend on the image")
            factor = math.prod(np.asarray(each, float) for each in operands if not isinstance(each, Affine))
            return varying[0].scaled(factor if kind == "Multiply" else 1 / factor)
        terms = [
            varying.pop(0) if isinstance(each, Affine) else Affine.constant(np.broadcast_to(each, (1, *shape))[0])
            for each in operands
        ]
        if kind in ("Maximum", "Minimum"):
            sign, windows = (
                1 if kind == "Maximum" else -1,
                np.arange(len(terms) * len(terms[0])).reshape(len(terms), -1),
            )
            return self._largest(joined(terms).scaled(sign), windows, shape).scaled(sign)
        if kind in ("Subtract", "Negative"):
            terms[-1] = terms[-1].scaled(-1)
        return reduce(add, terms).scaled(1 / len(terms) if kind == "Average" else 1)

    def _largest(self, values: Affine, windows: np.ndarray, shape: tuple[int, ...]) -> Affine:
        """Of each column of places, by rounds of max(a, b) = a + relu(b - a)."""
        while len(windows) > 1:
            half = (len(windows) + 1) // 2
            first, second = values.picked(windows[:half]), values.picked(windows[-half:])
            values = first + self._bent(second + first.scaled(-1), Clipped())
            windows = np.arange(len(values)).reshape(half, -1)
        return values.picked(windows.reshape(shape))


def _shape(step: Step) -> tuple[int, ...]:
    return tuple(side or 1 for side in step.outputs[0].shape[1:])


def _probed(linear: Callable[[Any], Any], inputs: tuple[int, ...], outputs: tuple[int, ...]) -> sparse.csr_array:
    count, columns = math.prod(inputs), []
    size = max(2, _PROBED_VALUES // max(count, math.prod(outputs)))
    for start in range(0, count, size):
        units = np.eye(min(size, count - start), count, start, np.float32)
        found = np.asarray(linear(ops.convert_to_tensor(units.reshape(-1, *inputs)))).reshape(len(units), -1)
        places = np.flatnonzero(found != 0).astype(np.int32)
        columns.append(sparse.csr_array((found.ravel()[places], np.divmod(places, found.shape[1])), found.shape))
    return sparse.vstack(columns).T.tocsr().astype(float)


def _weighted(rule: rules.Weighted, inputs: Affine) -> Affine:
    (apply, _), shape, kernel = rule.linear_map(), _shape(rule.step), ops.convert_to_tensor(rule.layer.kernel)
    return inputs.mapped(_probed(lambda x: apply(x, kernel), inputs.shape, shape), shape).shifted(np.asarray(rule.bias))


def _windows(step: Step, shape: tuple[int, ...]) -> np.ndarray:
    """For each output of a max pooling, a column with the flat places that it looks at."""
    places = np.arange(math.prod(shape)).reshape(shape)
    if step.kind == "GlobalMaxPooling2D":
        return places.reshape(-1, shape[-1])
    layer, along = step.layer, []
    for side, count, size, stride in zip(shape, _shape(step), layer.pool_size, layer.strides, strict=False):
        before = max((count - 1) * stride + size - side, 0) // 2 if layer.padding == "same" else 0
        along.append(np.clip(np.arange(size)[:, None] + stride * np.arange(count) - before, 0, side - 1))
    return places[along[0][:, None, :, None], along[1][None, :, None, :]].reshape(math.prod(layer.pool_size), -1)


def _moved(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Affine]:
    """The operation itself says where each value goes, when it is given their numbers."""
    sources: list[Affine] = []

    def numbered(leaf: Any) -> Any:
        if not isinstance(leaf, Affine):
            if np.ndim(leaf) and step.kind != "ops.GetItem":
                raise _refusal(step, "it joins a constant")
            return leaf
        start = 1 + sum(map(len, sources))
        sources.append(leaf)
        return ops.convert_to_tensor(np.arange(start, start + len(leaf), dtype=np.float32).reshape(1, *leaf.shape))

    args, kwargs = tree.map_structure(numbered, (args, kwargs))
    outputs, values = [np.asarray(each) for each in tree.flatten(step.operation(*args, **kwargs))], joined(sources)
    if any(each.shape[:1] != (1,) for each in outputs):
        raise _refusal(step, "it mixes the examples of a batch")
    return [values.picked(each[0].astype(int) - 1) for each in outputs]
