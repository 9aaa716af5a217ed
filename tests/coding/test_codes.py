"""Each kind of code keeps its promised distance and wastes no column, and a bad matrix is refused."""

from itertools import combinations, product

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


@given(st.integers(2, 70), st.integers(0, 30), st.sampled_from([Code.hadamard, Code.random]))
def test_a_code_can_have_any_length_that_tells_the_classes_apart(classes, spare_bits, make):
    bits = int(np.ceil(np.log2(classes))) + spare_bits
    matrix = make(classes, bits).matrix
    assert matrix.shape == (classes, bits)
    assert counted_distance(matrix) > 0
    assert (np.abs(matrix.sum(axis=0)) < classes).all(), "a column is constant"


# These are the largest distances that any code of these sizes has, by the published tables of A(n, d).
@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "bits", "distance"), [(12, 11, 6), (16, 7, 3), (10, 18, 10), (100, 16, 6), (100, 64, 32)]
)
def test_the_optimised_code_has_the_best_known_distance(classes, bits, distance):
    assert counted_distance(Code.optimised(classes, bits).matrix) == distance


@pytest.mark.parametrize(("classes", "bits"), [(2, 3), (3, 4), (4, 3), (5, 3)])
def test_plotkins_bound_is_the_largest_mean_distance_rounded_down(classes, bits):
    best_column = max(sum(a != b for a, b in combinations(column, 2)) for column in product([0, 1], repeat=classes))
    assert Code.random(classes, bits).plotkin_bound == bits * best_column // len(list(combinations(range(classes), 2)))


@pytest.mark.parametrize(("similar_classes", "sign"), [("near", -1), ("distant", 1)])
def test_learned_distances_follow_the_similarity(similar_classes, sign):
    family = np.arange(24) // 2
    are_related = family[:, None] == family
    code = Code.learned(0.8 * are_related, 32, similar_classes)
    distances = (code.matrix[:, None] != code.matrix).sum(axis=2)
    related, unrelated = distances[are_related & (distances > 0)], distances[~are_related]
    assert sign * (related.mean() - unrelated.mean()) > 4
    assert counted_distance(code.matrix) >= 8


@given(st.integers(2, 6), st.integers(3, 9), st.integers(0, 99))
def test_a_code_corrects_exactly_as_many_errors_as_it_says(classes, bits, seed):
    code = Code.random(classes, bits, seed)

    def always_decodes(errors):
        flips = np.array([np.where(np.isin(range(bits), wrong), -1, 1) for wrong in combinations(range(bits), errors)])
        scores = (code.matrix[:, None] * flips) @ code.matrix.T
        own_scores = scores[range(classes), :, range(classes)]
        return ((scores >= own_scores[..., None]).sum(axis=2) == 1).all()

    assert always_decodes(code.corrects)
    assert not always_decodes(code.corrects + 1)


def test_a_code_reports_its_columns_and_draws_itself(tmp_path):
    code = Code([[1, 0, 1], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    assert code.column_distances().tolist() == [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
    assert code.balance.tolist() == [0.75, 0.5, 0.25]
    figure = code.draw(["$a", "b$", r"$\broken{$", "d"])
    figure.savefig(tmp_path / "code.png")
    assert (figure.axes[0].images[0].get_array() == code.matrix).all()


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
        (lambda: Code.hadamard(20, 4), "at least 5"),
        (lambda: Code.learned(np.full((3, 3), 2)), "from -1 to 1"),
        (lambda: Code.learned(np.eye(3), similar_classes="far"), "'near' or 'distant'"),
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


@pytest.mark.parametrize("make", [Code.hadamard, Code.random, Code.optimised])
def test_numpy_integers_make_the_same_code_as_plain_ones(make):
    np.testing.assert_array_equal(make(np.int64(5), np.int32(12)).signs, make(5, 12).signs)
    assert make(np.int64(5)).bits == 16
