"""What is left to decide about one example: its unstable neurons, and how they depend on the pixels and each other.

A neuron is unstable if its activation bends within the range that its input can have.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from ecoc_keras.bounds.curves import Curve


@dataclass(frozen=True)
class RowArrays:
    """A dataclass of arrays that have the same number of rows. `a | b` puts the rows of b under those of a."""

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    def astype(self, dtype: type) -> Self:
        return replace(self, **{each.name: getattr(self, each.name).astype(dtype) for each in fields(self)})

    def __or__(self, other: Self) -> Self:
        names = [each.name for each in fields(self)]
        return replace(self, **{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names})

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))


@dataclass(frozen=True)
class LinearForms(RowArrays):
    """Quantities, one for each row, that lie within `error` of `on_pixels @ moves + on_neurons @ outputs + bias`.

    The moves say where each pixel is in its range, from -1 to 1. The outputs are those of the unstable neurons.

    Attributes:
        on_pixels: The weights on the moves, of shape (rows, pixels). A pixel that can't move has no column.
        on_neurons: The weights on the outputs, of shape (rows, neurons).
        bias, error: Arrays of shape (rows,). The error covers rounding, and treating some neurons as linear.
    """

    on_pixels: np.ndarray
    on_neurons: np.ndarray
    bias: np.ndarray
    error: np.ndarray

    def astype(self, dtype: type) -> LinearForms:
        """Convert all but `on_pixels`, which stays float32 because it is the largest. `error` allows for that."""
        return LinearForms(self.on_pixels, *(each.astype(dtype) for each in (self.on_neurons, self.bias, self.error)))

    def __neg__(self) -> LinearForms:
        return LinearForms(-self.on_pixels, -self.on_neurons, -self.bias, self.error)


@dataclass(frozen=True)
class ReducedProblem:
    """The unstable neurons of one example.

    Attributes:
        rows: The input of each neuron, in the order of the layers. A neuron has weights only on earlier layers.
        layers: For each layer, which of the rows are its neurons, and their activation function.
        lower, upper: The range of each neuron's input, as arrays of shape (neurons,).
    """

    rows: LinearForms
    layers: tuple[tuple[slice, Curve], ...]
    lower: np.ndarray
    upper: np.ndarray

    @cached_property
    def float32_rows(self) -> LinearForms:
        """The rows for the ascent, which needs speed. A bound that it finds is computed again in float64."""
        return self.rows.astype(np.float32)

    def before(self, layer: int) -> ReducedProblem:
        """Return the problem with only the layers that come before this one."""
        kept = slice(self.layers[layer][0].start)
        return ReducedProblem(self.rows.take(kept), self.layers[:layer], self.lower[kept], self.upper[kept])
