"""Rules for operations that combine tensors and constants value by value: sums, products, maxima and minima."""

import math
from functools import reduce
from operator import add
from typing import Any, ClassVar

import numpy as np
from keras import ops

from ecoc_keras.bounds.affine import Affine, joined
from ecoc_keras.bounds.interval_arithmetic import Interval, sum_error
from ecoc_keras.bounds.rules.base import MIXES_EXAMPLES, Activate, LayerRule, batch_axis
from ecoc_keras.bounds.rules.pooling import largest
from ecoc_keras.graphs.graph import Value


class _MergingRule(LayerRule):
    """An operation that combines several operands value by value, with broadcasting."""

    def operands(self, args: tuple[Any, ...]) -> list[Any]:
        """A merging layer takes its operands in a list, and a function of `keras.ops` takes them one by one."""
        return list(args[0] if self.is_layer else args)

    def objection(self) -> str | None:
        """Object if broadcasting could combine the values of different examples in the batch."""
        if self.is_layer and len({len(operand.shape) for operand in self.operands(self.step.args)}) > 1:
            return "its inputs differ in their number of axes"
        # Broadcasting aligns the last axes, so all batch axes must be equally far from the end.
        places = {batch_axis(tensor) - len(tensor.shape) for tensor in (*self.step.sources, *self.step.outputs)}
        return MIXES_EXAMPLES if len(places) > 1 else None

    def affine_operands(self, args: tuple[Any, ...]) -> list[Affine]:
        """Return every operand, constants included, as an `Affine` with the output's shape."""
        shape = self.output_shape
        return [
            each.broadcast_to(shape)
            if isinstance(each, Affine)
            else Affine.constant(np.broadcast_to(each, (1, *shape))[0])
            for each in self.operands(args)
        ]


class SumRule(_MergingRule):
    """A sum, a difference, a mean or a negation of tensors and constants."""

    arguments: ClassVar[dict[str, str]] = dict.fromkeys(
        ("Add", "Subtract", "Average", "ops.Add", "ops.Subtract", "ops.Negative"), ""
    )

    @property
    def negates_last(self) -> bool:
        return self.kind in ("Subtract", "ops.Subtract", "ops.Negative")

    @property
    def divisor(self) -> int:
        return len(self.operands(self.step.args)) if self.kind == "Average" else 1

    def interval(self, *args: Any) -> Interval:
        boxes = [Interval.of(each) for each in self.operands(args)]
        if self.negates_last:
            boxes[-1] = Interval(-boxes[-1].upper, -boxes[-1].lower)
        total = Interval(*(reduce(ops.add, ends) / self.divisor for ends in zip(*boxes, strict=True)))
        return self.arithmetic.padded(total, sum_error(len(boxes)) * reduce(ops.add, (box.size for box in boxes)))

    def linear(self, activate: Activate, *args: Any) -> Affine:
        terms = self.affine_operands(args)
        if self.negates_last:
            terms[-1] = terms[-1].scaled(-1)
        return reduce(add, terms).scaled(1 / self.divisor)


class ProductRule(_MergingRule):
    """A product, or a division by a constant. Linear bounds allow only one factor that depends on the image."""

    arguments: ClassVar[dict[str, str]] = dict.fromkeys(
        ("Multiply", "ops.Multiply", "ops.Divide", "ops.TrueDivide"), ""
    )

    @property
    def divides(self) -> bool:
        return self.kind in ("ops.Divide", "ops.TrueDivide")

    def objection(self) -> str | None:
        if self.divides and isinstance(self.step.args[-1], Value):
            return "its divisor depends on the image"
        return super().objection()

    def linear_objection(self) -> str | None:
        return "it multiplies values that depend on the image" if len(self.step.sources) > 1 else None

    def interval(self, *args: Any) -> Interval:
        """Bound the product or quotient by the least and the greatest result at the ends of its operands' ranges."""
        operation = ops.divide if self.divides else ops.multiply

        def product(first: Interval, second: Interval) -> Interval:
            corners = [operation(a, b) for a in first for b in second]
            box = Interval(reduce(ops.minimum, corners), reduce(ops.maximum, corners))
            # A minimum may drop a corner that is NaN. Padding by zero times the corners brings that NaN back.
            return self.arithmetic.widened(self.arithmetic.padded(box, 0 * reduce(ops.add, map(ops.abs, corners))))

        return reduce(product, map(Interval.of, self.operands(args)))

    def linear(self, activate: Activate, *args: Any) -> Affine:
        [varying] = (each for each in self.operands(args) if isinstance(each, Affine))
        factor = math.prod(np.asarray(each, float) for each in self.operands(args) if each is not varying)
        return varying.broadcast_to(self.output_shape).scaled(1 / factor if self.divides else factor)


class MaximumRule(_MergingRule):
    """A minimum is bounded as the negated maximum of the negated operands."""

    arguments: ClassVar[dict[str, str]] = dict.fromkeys(("Maximum", "Minimum", "ops.Maximum", "ops.Minimum"), "")

    def interval(self, *args: Any) -> list[Interval]:
        return self.at_both_ends(*args)

    def linear(self, activate: Activate, *args: Any) -> Affine:
        operands, sign = self.affine_operands(args), 1 if self.kind.endswith("Maximum") else -1
        values = joined(operands).scaled(sign)
        windows = np.arange(len(values)).reshape(len(operands), *self.output_shape)
        return largest(activate, values, windows).scaled(sign)
