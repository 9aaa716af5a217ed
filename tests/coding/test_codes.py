"""Hadamard codes keep their promised distance and waste no column, and a bad matrix is refused."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecoc_keras import Code, EcocError


def counted_distance(matrix):
    """Return the minimum distance, counted pair by pair."""
    return min(int((first != second).sum()) for first, second in combinations(matrix, 2))


def different_columns(matrix):
    """Return the number of different columns, where a column and its negation count as one."""
    return len({tuple(column * column[0]) for column in matrix.T})


@given(st.integers(2, 40), st.integers(1, 5))
def test_hadamard_codewords_differ_in_half_their_bits(classes, multiple):
    bits = multiple * 2 ** int(np.ceil(np.log2(classes)))
    code = Code.hadamard(classes, bits)
    assert code.matrix.shape == (classes, bits)
    assert code.min_distance == counted_distance(code.matrix)
    assert code.min_distance >= bits / 2
    assert (np.abs(code.matrix.sum(axis=0)) < classes).all(), "a column is constant"


@pytest.mark.parametrize(
    ("classes", "bits"), [(10, 16), (10, 32), (10, 64), (10, 128), (6, 16), (3, 16), (5, 16), (100, 128)]
)
def test_columns_repeat_only_when_the_classes_allow_no_more(classes, bits):
    assert different_columns(Code.hadamard(classes, bits).matrix) == min(bits, 2 ** (classes - 1) - 1)


def test_a_thousand_classes_get_a_full_distance_and_no_repeated_column():
    code = Code.hadamard(1000)
    assert code.bits == 1024
    assert code.min_distance == 512
    assert different_columns(code.matrix) == 1024


@pytest.mark.parametrize("bits", [32, 48, 64])
def test_an_extended_code_keeps_its_columns_and_its_distance(bits):
    code = Code.hadamard(10, 16)
    longer = code.extended(bits)
    assert (longer.matrix[:, :16] == code.matrix).all()
    assert counted_distance(longer.matrix) >= bits / 2
    assert different_columns(longer.matrix) == bits


def test_a_matrix_of_zeros_and_ones_is_stored_as_signs():
    assert Code([[0, 1, 1], [1, 1, 0]]).matrix.tolist() == [[-1, 1, 1], [1, 1, -1]]


def test_a_one_hot_matrix_keeps_its_zeros_and_defaults_to_sigmoid():
    assert Code(np.eye(3)).activation == "sigmoid"
    assert Code.identity(3).matrix.tolist() == np.eye(3).tolist()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Code([[1, -1], [-1, 1], [1, -1]]), "Classes 0 and 2 have the same codeword"),
        (lambda: Code([[1, 0, -1], [0, 1, 1]]), "only 0/1 or only -1/\\+1"),
        (lambda: Code([[1, -1], [1]]), "equal length"),
        (lambda: Code([[1, -1], [-1, 1]], "softmax"), "tanh"),
        (lambda: Code.hadamard(20, 16), "32, 64"),
        (lambda: Code.hadamard(10, 2**40), "4,096"),
        (lambda: Code.identity(10**9), "1,000"),
        (lambda: Code.hadamard(10, 16).extended(24), "32, 48"),
        (lambda: Code([[1] * 8, [1] * 7 + [-1]]).extended(10), "below half"),
        (lambda: Code.identity(4).extended(8), "can't grow"),
    ],
)
def test_an_impossible_code_is_refused_with_the_reason(make, message):
    with pytest.raises(EcocError, match=message):
        make()
