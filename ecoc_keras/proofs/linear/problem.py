"""What is left to decide of one example: its doubtful neurons, and how they depend on the pixels and each other."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from ecoc_keras.proofs.linear.curves import Curve


@dataclass(frozen=True)
class Table:
    """Arrays with the same number of rows."""

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    def astype(self, dtype: type) -> Self:
        return replace(self, **{each.name: getattr(self, each.name).astype(dtype) for each in fields(self)})

    def __or__(self, other: Self) -> Self:
        both = ((each.name, [getattr(self, each.name), getattr(other, each.name)]) for each in fields(self))
        return replace(self, **{name: np.concatenate(parts) for name, parts in both})

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))


@dataclass(frozen=True)
class Rows(Table):
    """Up to `error`, linear in the pixels' moves, from -1 to 1, and in the doubtful neurons' outputs."""

    on_pixels: np.ndarray
    on_neurons: np.ndarray
    bias: np.ndarray
    error: np.ndarray

    def astype(self, dtype: type) -> "Rows":
        """The largest array is always float32, and `error` allows for that."""
        return Rows(self.on_pixels, *(each.astype(dtype) for each in (self.on_neurons, self.bias, self.error)))

    def __neg__(self) -> "Rows":
        return Rows(-self.on_pixels, -self.on_neurons, -self.bias, self.error)


@dataclass(frozen=True)
class Problem:
    """The inputs of the doubtful neurons, layer by layer, and their ranges."""

    rows: Rows
    layers: tuple[tuple[slice, Curve], ...]
    lower: np.ndarray
    upper: np.ndarray

    @cached_property
    def quick(self) -> Rows:
        """For the search. What it finds is computed again in float64."""
        return self.rows.astype(np.float32)

    def before(self, layer: int) -> "Problem":
        kept = slice(self.layers[layer][0].start)
        return Problem(self.rows.take(kept), self.layers[:layer], self.lower[kept], self.upper[kept])
