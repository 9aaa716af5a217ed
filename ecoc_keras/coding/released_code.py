"""The code matrix of the authors' released scripts."""

import numpy as np

from ecoc_keras.coding.codes import Code, sylvester_rows


def released_matrix(bits: int) -> np.ndarray:
    """All rows of Sylvester's matrix, with the first entry of every other one negated, and shuffled both ways."""
    matrix, rng = sylvester_rows(np.arange(bits), bits), np.random.default_rng(0)
    matrix[::2, 0] = -1
    return matrix[rng.permutation(bits)][:, rng.permutation(bits)]


def in_place_of(code: Code) -> Code:
    """A row for each class, where the scripts have a matrix of this kind and length."""
    has_one = code.decoding.signed and code.bits.bit_count() == 1
    return Code(released_matrix(code.bits)[: code.classes], code.decoding) if has_one else code


def spare_rows(code: Code) -> np.ndarray:
    """Those that the scripts' ensembles keep too, as classes that don't exist. No other code has any."""
    fits = code.decoding.signed and code.bits.bit_count() == 1 and code.classes < code.bits
    return released_matrix(code.bits)[code.classes :] if fits and in_place_of(code) == code else code.signs[:0]
