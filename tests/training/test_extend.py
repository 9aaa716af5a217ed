"""Lengthening a run's code with further members."""

from itertools import combinations

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from support import bar_images, weights_of


@pytest.mark.slow
def test_extending_trains_only_new_members(run, cli):
    before = (run / "model.keras").read_bytes()
    progress = cli("extend", run, "--bits", 24, "--out", "longer").err
    assert "member 2," in progress
    assert "member 0," not in progress
    assert (run / "model.keras").read_bytes() == before
    old = weights_of(run)
    assert weights_of("longer")[: len(old)].tobytes() == old.tobytes()

    short, long = ecoc_keras.load(run), ecoc_keras.load("longer")
    assert (long.code.matrix[:, :16] == short.code.matrix).all()
    assert min((a != b).sum() for a, b in combinations(long.code.matrix, 2)) >= 12
    images, labels = bar_images(30, 1)
    logits = long.decide(images).logits
    np.testing.assert_array_equal(logits[:, :16], short.decide(images).logits)
    assert (np.sign(logits[:, 16:]) == long.code.matrix[labels, 16:]).mean() > 0.9

    assert ecoc_keras.extend("longer", 32, "longest").settings["member_bits"] == [8, 8, 8, 8]


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "out", "message"), [(16, "x", "20, 24"), (32, "runs/bars", "another --out")])
def test_a_code_that_is_no_longer_or_the_same_folder_is_refused(run, bits, out, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.extend(run, bits, out)
