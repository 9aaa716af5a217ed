"""Ways to choose codewords other than from a Hadamard matrix: at random, far apart, or by the classes' similarity.

Every matrix here holds -1 and +1, with a row for each class. The searches count in whole numbers and powers of two,
which floating point adds exactly, so a seed gives the same code on every machine.
"""

import numpy as np

# The search for distant codewords stops after about `_WORK` arithmetic operations, or after `_MOST_STEPS` steps.
_WORK, _MOST_STEPS = 1e10, 4000
# A pair's weight in that search is looked up here by how many bits further apart it is than the closest pair.
_WEIGHTS = np.append(4.0 ** np.arange(8, -1, -1), 0)
# Close columns weigh less than close rows, because only the rows decide how many errors a code corrects.
_COLUMN_WEIGHT = 1 / 16
_NEW_CODEWORD_STARTS = 200


def row_distances(signs: np.ndarray) -> np.ndarray:
    """Return the number of places in which each pair of rows differs."""
    return ((signs.shape[1] - signs @ signs.T) / 2).astype(int)


def least_off_diagonal(distances: np.ndarray) -> int:
    """Return the smallest distance between two different items, or 0 if there is only one item."""
    return int(distances[~np.eye(len(distances), dtype=bool)].min()) if len(distances) > 1 else 0


def plotkin_bound(classes: int, bits: int) -> int:
    """Return an upper limit on the minimum distance of any code of this size.

    A column separates the most pairs of classes if it divides them in half. That limits the mean distance, and the
    smallest distance can't exceed the mean.

    >>> plotkin_bound(10, 64)
    35
    """
    return bits * (classes // 2) * (classes - classes // 2) // (classes * (classes - 1) // 2)


def random_matrix(classes: int, bits: int, rng: np.random.Generator) -> np.ndarray:
    """Return codewords of fair coin tosses, mended so that all rows differ and no column is constant."""
    signs, repeated = np.empty((classes, bits)), np.arange(classes)
    while len(repeated):
        signs[repeated] = rng.choice([-1, 1], (len(repeated), bits))
        repeated = np.setdiff1d(np.arange(classes), np.unique(signs, axis=0, return_index=True)[1])
    constant = np.flatnonzero(np.abs(signs.sum(axis=0)) == classes)
    signs[rng.integers(classes, size=len(constant)), constant] *= -1
    return signs


def spread_apart(start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the best code that a tabu search reaches from `start`, by flipping one entry at a time.

    A code is better if its closest rows are further apart or, with those equal, if its closest columns are. A column is
    also compared with the negation of each other column, and with a constant one, since those teach a network nothing
    new. Each step flips the entry that most relieves the closest pairs, unless it was flipped a few steps ago.
    """
    classes, bits = start.shape
    signs = start.astype(np.float64)
    best, best_quality = signs.copy(), (0, 0, 0)
    free_from = np.zeros(signs.shape, int)  # An entry may be flipped again from this step on.
    step_work = (classes * bits + 50 * max(classes, bits)) * (classes + bits)
    for step in range(1 + min(_MOST_STEPS, int(_WORK / step_work))):
        columns = np.vstack([signs.T, np.ones(classes)])
        by_row, by_column = row_distances(signs), row_distances(columns)
        closest_rows = least_off_diagonal(by_row)
        closest_columns = least_off_diagonal(np.minimum(by_column, classes - by_column))
        quality = (closest_rows, closest_columns, -int((by_row == closest_rows).sum()))
        if quality > best_quality:
            best, best_quality = signs.copy(), quality

        row_weights = _pair_weights(by_row - closest_rows)
        alike, opposite = (_pair_weights(each - closest_columns) for each in (by_column, classes - by_column))
        column_change = _change_by_flip(columns, columns, alike + opposite, alike - opposite)[:-1].T
        change = _change_by_flip(signs, signs, row_weights, row_weights) + _COLUMN_WEIGHT * column_change
        change[free_from > step] = np.inf
        entry = np.unravel_index(rng.choice(np.flatnonzero(change == change.min())), change.shape)
        signs[entry] *= -1
        free_from[entry] = step + 2 + rng.integers(min(10, signs.size // 2))
    return best


def _pair_weights(excess: np.ndarray) -> np.ndarray:
    """Return each pair's weight, given how much further apart it is than the closest pair."""
    weights = _WEIGHTS.take(excess, mode="clip")
    np.fill_diagonal(weights, 0)
    return weights


def _change_by_flip(
    rows: np.ndarray, others: np.ndarray, weights: np.ndarray, signed_weights: np.ndarray
) -> np.ndarray:
    """Return how the sum of the pairs' weights would change if each entry of `rows` were flipped.

    A pair is one of `rows` and one of `others`, so the weights have the shape (rows, others).

    Moving a pair one bit apart changes its weight by -3/4 of itself, and moving it closer by +3. These equal 9/8 - 15/8
    and 9/8 + 15/8. `signed_weights` is negative for pairs that are too nearly opposite, and not too alike.
    """
    return 9 / 8 * weights.sum(axis=-1, keepdims=True) - 15 / 8 * rows * (signed_weights @ others)


def fitted_to_distances(start: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return codewords whose distances are near those in `wanted`, by least squares.

    Entries of `start` are flipped for as long as that helps. No two codewords come closer than half of the minimum
    distance of `start`, so that the code still corrects errors.
    """
    signs, wanted = start.astype(np.float64), np.rint(wanted)
    classes, bits = signs.shape
    least_allowed = max(1, least_off_diagonal(row_distances(signs)) // 2)
    has_changed = True
    while has_changed:
        has_changed = False
        for row in range(classes):
            others = np.delete(signs, row, axis=0)
            while True:
                distances = (bits - others @ signs[row]) / 2
                # A flip adds 1 to the distance from each row that agreed in that bit, and takes 1 from the others.
                change = 2 * signs[row] * ((distances - np.delete(wanted[row], row)) @ others) + len(others)
                change[(others[distances <= least_allowed] != signs[row]).any(axis=0)] = 0
                if change.min() >= 0:
                    break
                signs[row, change.argmin()] *= -1
                has_changed = True
    return signs


def farthest_codeword(signs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a new codeword whose nearest row of `signs` is as far away as a search from several starts can find.

    Each start flips whichever bit most relieves the nearest rows, for as long as that helps.
    """
    bits = signs.shape[1]
    found = []
    for word in rng.choice([-1.0, 1.0], (_NEW_CODEWORD_STARTS, bits)):
        while True:
            distances = ((bits - signs @ word) / 2).astype(int)
            weights = _WEIGHTS.take(distances - distances.min(), mode="clip")
            change = _change_by_flip(word, signs, weights, weights)
            if change.min() >= 0:
                break
            word[change.argmin()] *= -1
        found.append((int(distances.min()), -weights.sum(), word))
    return max(found, key=lambda each: each[:2])[2]
