"""Choosing codewords from Hadamard matrices.

A Hadamard matrix is a square matrix of -1 and +1 in which any two rows differ in exactly half of their entries. Its
size is called its order. Any of its rows therefore make a good code, but a careless choice wastes columns. Each column
divides the classes into two groups, and the network learns to tell those apart. A column teaches it nothing new if it
is constant, or if an earlier column divides the classes in the same way. So we draw several choices of rows, replace
their constant columns, and keep the choice that wastes least. The draws are seeded: the same sizes give the same code.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ecoc_keras import limits
from ecoc_keras.errors import EcocError, require_whole

# The number of random draws for a choice of rows, and for the replacement of a constant column.
_DRAWS = 64
# The search for a part of a block takes this many steps. This share of them must exchange a column, even for a worse
# one, so that the search doesn't stay in the first good place.
_EXCHANGES, _FORCED_SHARE = 3000, 0.1


def smallest_order(classes: int) -> int:
    """Return the order of the smallest Sylvester matrix with a row for each class, which is the next power of two."""
    return 1 << (classes - 1).bit_length()


def sylvester_rows(rows: ArrayLike, order: int) -> np.ndarray:
    """Return the given rows of Sylvester's Hadamard matrix, whose `order` is a power of two.

    The entry in row r and column c is -1 if the binary forms of r and c share an odd number of ones, and otherwise +1.

    >>> sylvester_rows([1, 3], order=4).tolist()
    [[1.0, -1.0, 1.0, -1.0], [1.0, -1.0, -1.0, 1.0]]
    """
    shared_ones = np.bitwise_count(np.bitwise_and.outer(rows, np.arange(order)))
    return 1 - 2 * (shared_ones % 2).astype(np.float32)


@lru_cache(maxsize=32, typed=True)  # With few classes, the search for unused columns takes about half a second.
def new_matrix(classes: int, bits: int) -> np.ndarray:
    """Return the matrix of a new code. Callers share it, so they must not change it.

    It has as many whole Hadamard blocks as fit, followed by the columns of one more that keep the rows furthest apart.
    """
    order, matrix = smallest_order(classes), np.empty((classes, 0), np.float32)
    if bits >= order:
        matrix = append_columns(matrix, bits - bits % order)
    if bits % order:
        rng = np.random.default_rng([classes, bits])
        block = sylvester_rows(rng.choice(order, classes, replace=False), order)
        matrix = np.hstack([matrix, block[:, _best_columns(order, bits % order, rng)]])
    return matrix


def _best_columns(order: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` columns of Sylvester's matrix in which its rows differ as much as a search can find.

    Rows r and s differ in the columns where row r XOR s has -1, so it is enough to count each row's -1s. Each step of
    the search exchanges one column for the unused one that best serves the rows with the fewest.
    """
    is_negative = sylvester_rows(np.arange(1, order), order) < 0
    numbers = np.arange(1, order)
    if count >= order // 2:  # In the upper half of the columns, any two rows differ in at least half of the entries.
        columns = numbers[::-1][:count].copy()
    else:  # The columns 1, 2, 4 and so on spell each row's number, so a start that has them tells all rows apart.
        columns = numbers[np.lexsort((rng.random(order - 1), np.bitwise_count(numbers) > 1))][:count]
    best, best_distance = columns.copy(), -1
    # A row weighs four times as much for each -1 fewer that it has. A new column multiplies that by these.
    weight_factors = np.where(is_negative, 1 / 4, 1.0)
    for _ in range(_EXCHANGES):
        distances = is_negative[:, columns].sum(axis=1)
        if distances.min() > best_distance:
            best, best_distance = columns.copy(), int(distances.min())
        place = rng.integers(count)
        others = distances - is_negative[:, columns[place]]
        crowding = 4.0 ** np.maximum(others.min() - others, -10) @ weight_factors
        crowding[[0, *np.delete(columns, place)]] = np.inf
        if rng.random() < _FORCED_SHARE and count < order - 1:
            crowding[columns[place]] = np.inf
        columns[place] = rng.choice(np.flatnonzero(crowding == crowding.min()))
    return best


def append_columns(matrix: np.ndarray, bits: int) -> np.ndarray:
    """Return a code matrix with Hadamard blocks appended to it, until it has `bits` columns.

    Any two codewords differ in at least half of each block, and so in at least half of the new columns.

    Args:
        matrix: The columns so far as -1/+1, of shape (classes, columns). For a new code, it has no columns.
        bits: The number of columns wanted. The number of new ones must be a multiple of `smallest_order(classes)`.
    """
    require_whole("bits", bits)
    limits.check_bits(bits)
    classes, columns = matrix.shape
    unit = smallest_order(classes)
    if bits <= columns or (bits - columns) % unit:
        examples = ", ".join(str(columns + unit * step) for step in (1, 2, 3))
        raise EcocError(f"A Hadamard code for {classes} classes can have {examples}... bits here; got {bits}.")
    while matrix.shape[1] < bits:
        order = 1 << ((bits - matrix.shape[1]).bit_length() - 1)  # This is the largest power of two that still fits.
        matrix = min((np.hstack([matrix, block]) for block in _candidate_blocks(matrix, order)), key=_waste)
    return matrix


def _candidate_blocks(matrix: np.ndarray, order: int) -> Iterator[np.ndarray]:
    """Yield random choices of rows from the Hadamard matrix of this order, as new columns for the code `matrix`."""
    classes, columns = matrix.shape
    rng = np.random.default_rng([classes, order, columns])
    # With many classes nearly every draw is good, and each costs more to score.
    for _ in range(_DRAWS if classes <= 64 else 2):
        block = sylvester_rows(rng.choice(order, classes, replace=False), order)
        if columns:
            # Negating rows keeps their distances, and makes the columns unlike those that the matrix already has.
            block *= rng.choice(np.array([-1, 1], np.float32), (classes, 1))
        _replace_constant_columns(block, matrix, rng)
        yield block


def _replace_constant_columns(block: np.ndarray, matrix: np.ndarray, rng: np.random.Generator) -> None:
    """Replace each constant column of `block` by a random one that, if possible, neither it nor `matrix` has yet.

    A constant column adds to no distance, so replacing it can only move codewords apart.
    """
    classes = len(block)
    used = _partitions(np.hstack([matrix, block]))  # These are the ways in which columns already divide the classes.
    for index in np.flatnonzero(np.abs(block.sum(axis=0)) == classes):
        for attempt in range(_DRAWS):
            # Groups of equal size are best, but few classes can be halved in only a few ways.
            ones = classes // 2 if attempt < _DRAWS // 2 else rng.integers(1, classes)
            block[:, index] = np.where(rng.permutation(classes) < ones, 1, -1)
            partition = _partitions(block[:, [index]])
            if not partition <= used:
                break
        used |= partition


def _partitions(matrix: np.ndarray) -> set[bytes]:
    """Return the different ways in which the columns divide the classes. A column and its negation count as one."""
    return {partition.tobytes() for partition in np.packbits((matrix == matrix[0]).T, axis=1)}


def _waste(matrix: np.ndarray) -> tuple[int, float]:
    """Return the number of repeated columns and, to break ties, how unevenly the columns divide the classes."""
    repeated = matrix.shape[1] - len(_partitions(matrix))
    imbalance = float((matrix.sum(axis=0, dtype=np.float64) ** 4).sum())
    return repeated, imbalance
