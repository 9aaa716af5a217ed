"""Ranges of tensors, and the allowance that they need for float32's rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_keras.backend import Tensor, ops

UNIT_ROUNDOFF = 2.0**-24  # One float32 operation errs by at most this share of its result.
# Functions such as exp and tanh are computed to a few units in the last place, and not quite monotonically.
FUNCTION_ERROR = 16 * UNIT_ROUNDOFF


@dataclass(frozen=True, eq=False)
class Interval:
    """The least and the greatest value that each entry of a tensor can have."""

    lower: Tensor
    upper: Tensor

    @classmethod
    def of(cls, value: Any) -> Interval:
        """Return a range as it is, and a constant as the range that holds only that value."""
        return value if isinstance(value, Interval) else cls(*[ops.convert_to_tensor(value, "float32")] * 2)

    def __iter__(self) -> Any:
        return iter((self.lower, self.upper))

    def map(self, monotone: Callable[[Tensor], Tensor]) -> Interval:
        """Apply a function that never falls to both ends."""
        return Interval(monotone(self.lower), monotone(self.upper))

    def worse_end(self, signs: Tensor) -> Tensor:
        """Return the lower end for each entry that should be positive, and the upper end for the others."""
        return ops.where(signs > 0, self.lower, self.upper)

    @property
    def size(self) -> Tensor:
        """The largest absolute value in each entry's range."""
        return ops.maximum(ops.abs(self.lower), ops.abs(self.upper))


def pixel_box(images: Tensor, eps: Tensor) -> Interval:
    """Return the range of each pixel if it may move by `eps`, but must stay between 0 and 1."""
    return Interval(ops.clip(images - eps, 0, 1), ops.clip(images + eps, 0, 1))


def sum_error(terms: int) -> float:
    """Return the rounding allowance for a sum of so many products, as a share of the sum of their absolute values.

    In any order, a float32 sum of n products errs by at most about n times the unit roundoff. A bound has to allow for
    three such sums: that of its centre, that of its radius, and the network's own.
    """
    return 3 * (terms + 4) * UNIT_ROUNDOFF


@dataclass(frozen=True)
class IntervalArithmetic:
    """The steps that interval bounds are built from.

    With `rounding`, each step widens by the worst error of float32 arithmetic, in the bound and in the network.
    """

    rounding: bool

    def padded(self, box: Interval, error: Tensor) -> Interval:
        """Allow for an absolute rounding error at both ends."""
        return self._without_nan(Interval(box.lower - error, box.upper + error)) if self.rounding else box

    def widened(self, box: Interval, error: float = FUNCTION_ERROR) -> Interval:
        """Allow for the rounding of a function that errs by at most `error` times one plus its absolute value."""
        if not self.rounding or not error:
            return box
        lower, upper = (error * (1 + ops.abs(end)) for end in box)
        return self._without_nan(Interval(box.lower - lower, box.upper + upper))

    def affine(
        self, box: Interval, apply: Callable[[Tensor, Tensor], Tensor], weight: Any, bias: Any, terms: int
    ) -> Interval:
        """Return the range of `apply(x, weight) + bias` over the box. Each output sums at most `terms` products.

        With the box written as centre +- radius, that is apply(centre, weight) + bias +- apply(radius, |weight|).
        """
        weight, bias = ops.convert_to_tensor(weight, "float32"), ops.convert_to_tensor(bias, "float32")
        centre, radius = (box.upper + box.lower) / 2, (box.upper - box.lower) / 2
        if self.rounding:
            error = sum_error(terms)
            spread = apply(radius + error * (ops.abs(centre) + radius), ops.abs(weight)) + error * ops.abs(bias)
        else:
            spread = apply(radius, ops.abs(weight))
        middle = apply(centre, weight) + bias
        return self._without_nan(Interval(middle - spread, middle + spread))

    def _without_nan(self, box: Interval) -> Interval:
        """Replace NaN by an infinite end. Deep networks overflow, and a ReLU could turn the NaN into 0."""
        if not self.rounding:
            return box
        lower = ops.where(ops.isnan(box.lower), -np.inf, box.lower)
        return Interval(lower, ops.where(ops.isnan(box.upper), np.inf, box.upper))
