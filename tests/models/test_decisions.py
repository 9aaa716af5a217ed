"""How a classifier's scores are counted as right or wrong."""

import numpy as np
import pytest

from ecoc_keras.models.decisions import Decisions


def decisions_for(scores):
    scores = np.array([scores])
    return Decisions(logits=scores, correlations=scores, probabilities=np.full((1, 3), 1 / 3))


def test_the_best_score_wins_even_if_all_are_negative_and_the_probabilities_are_equal():
    decisions = decisions_for([-3, -1, -2])
    assert decisions.predicted.tolist() == [1]
    assert decisions.correct(np.array([1])).all()


@pytest.mark.parametrize("scores", [[2, 2, 0], [np.nan, 0, 0], [1, np.nan, 0]])
def test_a_tie_or_a_nan_counts_as_wrong(scores):
    assert not decisions_for(scores).correct(np.array([0])).any()
