"""The networks, code and augmentation of the scripts that the paper's authors released."""

import keras
import numpy as np
import pytest
from scipy.linalg import hadamard

import ecoc_keras
from ecoc_keras.data.profiles import Augmentation
from ecoc_keras.models.architecture import Member
from ecoc_keras.models.architectures.released import Released, released_matrix
from ecoc_keras.training.augmentation import augment
from support import save_bars, weights_of

SMALL = Released(convolutions=1, filters=(6,), branch_filters=2, normalised=False)


@pytest.mark.slow
def test_the_parameter_counts_match_the_authors_scripts():
    counts = [
        ecoc_keras.build_model(name, architecture="released").network.count_params()
        for name in ("softmax", "tanhens16")
    ]
    assert counts == [330_570, 401_168]


@pytest.mark.parametrize("bits", [16, 64])
def test_the_code_is_sylvesters_with_one_column_changed(bits):
    wanted, ours = hadamard(bits), released_matrix(bits)
    wanted[::2, 0] *= -1
    for product in (lambda m: m @ m.T, lambda m: m.T @ m):
        np.testing.assert_array_equal(np.sort(product(ours), None), np.sort(product(wanted), None))


def augmented(value, **settings):
    pool, rows = np.full((400, 28, 28, 1), value, np.uint8), keras.ops.arange(400)
    return np.asarray(
        augment(pool, rows, rows, Augmentation(**settings, as_released=True), keras.random.SeedGenerator(0))
    )


def test_what_is_blended_in_is_noised_and_turned_on_mid_grey():
    black = augmented(0, blend=0.5)
    assert set(np.unique(black)) == {0, 0.25}
    assert black[:, 12:16, 12:16].max() == 0
    assert 0.7 < (black[:, 0, 0] > 0).mean() < 1
    assert augmented(128, blend=0.5, noise=0.1)[:, 12:16, 12:16].std() == pytest.approx(0.1 / 2**0.5, rel=0.05)
    # The noise comes before the move, so the corners have none.
    assert (augmented(200, noise=0.1, degrees=45)[:, 0, 0] == 0.5).mean() > 0.9


def test_the_side_path_trains_on_a_grey_view_of_its_own():
    member = SMALL.build(Member((8, 8, 3), 3, 0, 0))
    images, both = np.random.default_rng(0).random((3, 8, 8, 3), np.float32), SMALL.with_side_view(member)
    grey = images @ np.array([[0.299], [0.587], [0.114]], np.float32)
    np.testing.assert_allclose(both([images, grey]), member(images), atol=1e-6)
    assert np.abs(both([images, 1 - grey]) - member(images)).max() > 1e-3


@pytest.mark.slow
def test_the_papers_recipe_brings_its_code_and_a_snapshot_is_the_shorter_run():
    data = save_bars("colour.npz", channels=3)
    options = {"architecture": SMALL, "members": 2, "decoder": "paper", "workers": 1, "batch_size": 8}
    long = ecoc_keras.train(data, "tanhens4", **options, epochs=3, snapshots=2, out="long")
    short = ecoc_keras.train(data, "tanhens4", **options, epochs=2, out="short")
    np.testing.assert_array_equal(long.code.matrix, released_matrix(4)[:3])
    assert long.settings["learning_rate"] == 2e-4
    assert long.settings["augmentation"]["as_released"]
    [snapshot] = (long.path / "snapshots").iterdir()
    np.testing.assert_array_equal(weights_of(snapshot), weights_of(short))
    assert ecoc_keras.attack(snapshot, "noise").accuracy == ecoc_keras.attack(short, "noise").accuracy
    ecoc_keras.train(
        data,
        "softmax",
        architecture=SMALL.but(branch_filters=0),
        epochs=2,
        batch_size=8,
        snapshots=1,
        out="long",
        overwrite=True,
    )
    assert [path.name for path in (long.path / "snapshots").iterdir()] == ["epoch-1"]
