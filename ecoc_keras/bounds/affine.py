"""A tensor written as an affine function of earlier activations, with a bound on its float32 rounding error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.bounds.interval_arithmetic import UNIT_ROUNDOFF

# Each matrix is stored under the number of the activation that it multiplies. The pixels are activation 0.
type Matrices = dict[int, sparse.csr_array]
# Besides its products, an operation is allowed this many roundings in its constants and its bias.
_FURTHER_TERMS = 8
# A layer's matrix is found by passing it each input alone, so its inputs times its outputs must stay below this.
_MOST_ENTRIES = 1e9
_VALUES_PER_BATCH = 2**23


@dataclass(frozen=True, eq=False)
class Affine:
    """The flattened values of one example's tensor, as `bias` plus the sum of `weights[k] @ activation[k]`.

    Attributes:
        shape: The tensor's shape, without the batch axis.
        sizes, bias_size: The weights and the bias as they would be if every term were positive, so that nothing
            cancelled. Rounding errors grow with these.
        terms: The largest number of roundings between an activation and one of the values.
    """

    shape: tuple[int, ...]
    weights: Matrices
    sizes: Matrices
    bias: np.ndarray
    bias_size: np.ndarray
    terms: int = 0

    @classmethod
    def activation(cls, number: int, shape: tuple[int, ...]) -> Affine:
        """Return the activation with this number itself."""
        same, nothing = {number: sparse.eye_array(math.prod(shape), format="csr")}, np.zeros(math.prod(shape))
        return cls(shape, same, same, nothing, nothing)

    @classmethod
    def constant(cls, values: np.ndarray) -> Affine:
        return cls(values.shape, {}, {}, values.ravel().astype(float), np.abs(values).ravel().astype(float))

    def __len__(self) -> int:
        return len(self.bias)

    def mapped(self, matrix: sparse.csr_array, shape: tuple[int, ...], *, rounds: bool = True) -> Affine:
        """Return `matrix` times these values, in this shape. Pass `rounds=False` if the matrix only copies them."""
        size = abs(matrix)
        weights = {number: matrix @ block for number, block in self.weights.items()}
        sizes = {number: size @ block for number, block in self.sizes.items()}
        terms = self.terms + rounds * (int(np.diff(matrix.indptr).max()) + _FURTHER_TERMS)
        return Affine(shape, weights, sizes, matrix @ self.bias, size @ self.bias_size, terms)

    def scaled(self, factors: np.ndarray | float) -> Affine:
        """Return these values times constants, which are broadcast as they would be over a batch."""
        diagonal = np.broadcast_to(factors, (1, *self.shape)).ravel().astype(float)
        return self.mapped(sparse.diags_array(diagonal, format="csr"), self.shape)

    def shifted(self, offsets: np.ndarray | float) -> Affine:
        """Return these values plus constants, which are broadcast as they would be over a batch."""
        flat = np.broadcast_to(offsets, (1, *self.shape)).ravel().astype(float)
        return replace(self, bias=self.bias + flat, bias_size=self.bias_size + np.abs(flat), terms=self.terms + 2)

    def picked(self, places: np.ndarray) -> Affine:
        """Return the values at these flat indices, in the shape of `places`. An index of -1 gives a zero."""
        rows = np.flatnonzero(places >= 0)
        matrix = sparse.csr_array((np.ones(len(rows)), (rows, places.ravel()[rows])), (places.size, len(self)))
        return self.mapped(matrix, places.shape, rounds=False)

    def broadcast_to(self, shape: tuple[int, ...]) -> Affine:
        return self.picked(np.broadcast_to(np.arange(len(self)).reshape(self.shape), shape))

    def __add__(self, other: Affine) -> Affine:
        weights, sizes = _added(self.weights, other.weights), _added(self.sizes, other.sizes)
        terms = max(self.terms, other.terms) + 1
        return Affine(self.shape, weights, sizes, self.bias + other.bias, self.bias_size + other.bias_size, terms)

    def error(self, magnitudes: Sequence[np.ndarray], errors: Sequence[float]) -> np.ndarray:
        """Return the most by which the network's float32 result can differ from each exact value.

        Activation k has absolute values of at most `magnitudes[k]`, and errs by `errors[k]` times one plus that.
        """
        # The bound itself is computed in float64, so one more float32 rounding covers its errors.
        share = 1 / (1 - (self.terms + 1) * UNIT_ROUNDOFF) - 1
        own = {k: share * magnitudes[k] + (1 + share) * errors[k] * (1 + magnitudes[k]) for k in self.sizes}
        return sum((block @ own[number] for number, block in self.sizes.items()), share * self.bias_size)


def _added(first: Matrices, second: Matrices) -> Matrices:
    return first | {number: block + first[number] if number in first else block for number, block in second.items()}


def joined(operands: Sequence[Affine]) -> Affine:
    """Concatenate affine functions of earlier activations into one, which has the values of each in turn."""
    if len(operands) == 1:
        return operands[0]
    widths = {number: matrix.shape[1] for each in operands for number, matrix in each.weights.items()}

    def stacked(own: list[Matrices]) -> Matrices:
        """Stack the operands' matrices for each activation. An operand that doesn't read it gets zeros."""

        def block(index: int, number: int) -> sparse.csr_array:
            return own[index].get(number, sparse.csr_array((len(operands[index]), widths[number])))

        return {number: sparse.vstack([block(i, number) for i in range(len(own))], "csr") for number in widths}

    weights, sizes = stacked([each.weights for each in operands]), stacked([each.sizes for each in operands])
    bias, bias_size = (np.concatenate([getattr(each, name) for each in operands]) for name in ("bias", "bias_size"))
    return Affine(bias.shape, weights, sizes, bias, bias_size, max(each.terms for each in operands))


def size_objection(input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> str | None:
    """Return the reason to refuse a layer with these shapes if `matrix_of` would take too long, or else None."""
    return "it is too large" if math.prod((*input_shape, *output_shape)) > _MOST_ENTRIES else None


def matrix_of(
    linear: Callable[[Tensor], Tensor], input_shape: tuple[int, ...], output_shape: tuple[int, ...]
) -> sparse.csr_array:
    """Return the matrix of a linear function on batches, by running it on each unit vector."""
    count, columns = math.prod(input_shape), []
    size = max(2, _VALUES_PER_BATCH // max(count, math.prod(output_shape)))
    for start in range(0, count, size):
        units = np.eye(min(size, count - start), count, start, np.float32)
        found = np.asarray(linear(ops.convert_to_tensor(units.reshape(-1, *input_shape)))).reshape(len(units), -1)
        places = np.flatnonzero(found != 0).astype(np.int32)
        columns.append(sparse.csr_array((found.ravel()[places], np.divmod(places, found.shape[1])), found.shape))
    return sparse.vstack(columns).T.tocsr().astype(float)
