"""A model and its decoder, rewritten as a list of activations that each read an affine function of earlier ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops
from scipy import sparse

from ecoc_keras.bounds.affine import Affine
from ecoc_keras.bounds.curves import CURVES, Curve
from ecoc_keras.bounds.interval_arithmetic import Interval
from ecoc_keras.bounds.interval_bounds import IntervalBounds
from ecoc_keras.bounds.rules.activations import PixelRampRule
from ecoc_keras.bounds.rules.base import batch_axis, example_shape, linear_refusal
from ecoc_keras.coding.codes import Code
from ecoc_keras.errors import NoRuleError
from ecoc_keras.graphs.graph import GraphStep


@dataclass(frozen=True, eq=False)
class CurveLayer:
    """A layer of neurons, each of which applies `curve` to its own entry of `inputs`."""

    inputs: Affine
    curve: Curve


class AffineNetwork:
    """A copy of a model's weights as sparse matrices. It doesn't follow later changes to the model.

    Attributes:
        layers: Activation k + 1 is the output of `layers[k]`. Activation 0 is the image, or the output of a `PixelRamp`
            if only that reads the image.
        logits: The network's outputs.
        scores: A value for each class. The largest is the prediction.
    """

    def __init__(self, bounds: IntervalBounds, code: Code) -> None:
        """Rewrite the network and its decoder as affine maps between activation functions, or raise `NoRuleError`."""
        self.bounds = bounds
        self.layers: list[CurveLayer] = []
        graph = bounds.graph
        # A `PixelRamp` that alone reads the image is left out, and the bounds start from the range of its output.
        first, *others = [step for step in graph.steps if graph.input in step.sources]
        self.ramp = first if isinstance(bounds.rules[first], PixelRampRule) and not others else None
        curve_name = code.decoding.curve_name()
        if curve_name is None:
            raise NoRuleError(f"Linear bounds don't know the {code.activation} activation. Use --method interval.")
        # Reading the matrices is slow, so any refusal comes first.
        for step, rule in bounds.rules.items():
            if any(map(batch_axis, step.outputs)):
                raise linear_refusal(step.layer, "it moves the batch away from the first axis")
            if step is not self.ramp and (reason := rule.linear_objection()):
                raise linear_refusal(step.layer, reason)
        self.logits: Affine = graph.run(Affine.activation(0, example_shape(graph.input)), self._apply_rule)
        activated = self.logits if curve_name == "linear" else self._activate(self.logits, CURVES[curve_name])
        self.scores = activated.mapped(sparse.csr_array(code.matrix.astype(float)), (code.classes,))

    def input_box(self, pixels: Interval) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the pixels, after any leading `PixelRamp`, as a flat row per image."""
        # The allowance for a ramp's rounding goes on its input, so that its flat parts give exactly 0 and 1.
        box = self.bounds.arithmetic.widened(pixels).map(lambda end: ops.clip(end, 0, 1))
        box = box.map(self.ramp.layer) if self.ramp else box
        lower, upper = (np.asarray(end, float).reshape(len(end), -1) for end in box)
        return lower, upper

    def _activate(self, inputs: Affine, curve: Curve) -> Affine:
        """Add a layer of neurons that apply this curve to these inputs, and return their outputs."""
        self.layers.append(CurveLayer(inputs, curve))
        return Affine.activation(len(self.layers), inputs.shape)

    def _apply_rule(self, step: GraphStep, args: tuple[Any, ...], _: dict[str, Any]) -> Any:
        rule = self.bounds.rules[step]
        return Affine.activation(0, rule.output_shape) if step is self.ramp else rule.linear(self._activate, *args)
