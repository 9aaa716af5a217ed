"""A tensor as a sparse matrix on earlier activations, with a bound on how float32 may miss its exact value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ecoc_keras.proofs.interval.ranges import UNIT_ROUNDOFF

Matrices = dict[int, sparse.csr_array]  # by the number of the activation that each reads; the pixels are number 0
# For the roundings in an operation's constants and its bias.
_FURTHER_TERMS = 8


@dataclass(frozen=True, eq=False)
class Affine:
    """`sizes` and `bias_size` are the same sum with nothing cancelled, and `terms` the most roundings on any path."""

    shape: tuple[int, ...]  # of one example
    weights: Matrices
    sizes: Matrices
    bias: np.ndarray
    bias_size: np.ndarray
    terms: int = 0

    @classmethod
    def activation(cls, number: int, shape: tuple[int, ...]) -> "Affine":
        same, nothing = {number: sparse.eye_array(math.prod(shape), format="csr")}, np.zeros(math.prod(shape))
        return cls(shape, same, same, nothing, nothing)

    @classmethod
    def constant(cls, values: np.ndarray) -> "Affine":
        return cls(values.shape, {}, {}, values.ravel().astype(float), np.abs(values).ravel().astype(float))

    def __len__(self) -> int:
        return len(self.bias)

    def mapped(self, matrix: sparse.csr_array, shape: tuple[int, ...], *, rounds: bool = True) -> "Affine":
        size = abs(matrix)
        weights = {number: matrix @ part for number, part in self.weights.items()}
        sizes = {number: size @ part for number, part in self.sizes.items()}
        terms = self.terms + rounds * (int(np.diff(matrix.indptr).max()) + _FURTHER_TERMS)
        return Affine(shape, weights, sizes, matrix @ self.bias, size @ self.bias_size, terms)

    def scaled(self, factors: np.ndarray | float) -> "Affine":
        diagonal = np.broadcast_to(factors, (1, *self.shape)).ravel().astype(float)
        return self.mapped(sparse.diags_array(diagonal, format="csr"), self.shape)

    def shifted(self, offsets: np.ndarray | float) -> "Affine":
        flat = np.broadcast_to(offsets, (1, *self.shape)).ravel().astype(float)
        return replace(self, bias=self.bias + flat, bias_size=self.bias_size + np.abs(flat), terms=self.terms + 2)

    def picked(self, places: np.ndarray) -> "Affine":
        """The values at these flat places, in their shape. Place -1 is a zero."""
        rows = np.flatnonzero(places >= 0)
        matrix = sparse.csr_array((np.ones(len(rows)), (rows, places.ravel()[rows])), (places.size, len(self)))
        return self.mapped(matrix, places.shape, rounds=False)

    def spread_to(self, shape: tuple[int, ...]) -> "Affine":
        return self.picked(np.broadcast_to(np.arange(len(self)).reshape(self.shape), shape))

    def __add__(self, other: "Affine") -> "Affine":
        weights, sizes = _added(self.weights, other.weights), _added(self.sizes, other.sizes)
        terms = max(self.terms, other.terms) + 1
        return Affine(self.shape, weights, sizes, self.bias + other.bias, self.bias_size + other.bias_size, terms)

    def error(self, magnitudes: Sequence[np.ndarray], errors: Sequence[float]) -> np.ndarray:
        """For activations of at most these sizes, which each err by their share of one plus that size."""
        # Our own arithmetic is in float64, so one more rounding of float32 covers it.
        share = 1 / (1 - (self.terms + 1) * UNIT_ROUNDOFF) - 1
        own = {k: share * magnitudes[k] + (1 + share) * errors[k] * (1 + magnitudes[k]) for k in self.sizes}
        return sum((part @ own[number] for number, part in self.sizes.items()), share * self.bias_size)


def _added(first: Matrices, second: Matrices) -> Matrices:
    return first | {number: part + first[number] if number in first else part for number, part in second.items()}


def joined(parts: Sequence[Affine]) -> Affine:
    """All their values in one row."""
    if len(parts) == 1:
        return parts[0]
    widths = {number: matrix.shape[1] for part in parts for number, matrix in part.weights.items()}

    def stacked(own: list[Matrices]) -> Matrices:
        def block(index: int, number: int) -> sparse.csr_array:
            return own[index].get(number, sparse.csr_array((len(parts[index]), widths[number])))

        return {number: sparse.vstack([block(i, number) for i in range(len(own))], "csr") for number in widths}

    weights, sizes = stacked([part.weights for part in parts]), stacked([part.sizes for part in parts])
    bias, bias_size = (np.concatenate([getattr(part, name) for part in parts]) for name in ("bias", "bias_size"))
    return Affine(bias.shape, weights, sizes, bias, bias_size, max(part.terms for part in parts))
