"""The random changes to training images."""

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras.data.profiles import PROFILES, Augmentation
from ecoc_keras.training.augmentation import augment
from support import bar_images


def augmented(pool, rows, settings, turns=None):
    rows = np.array(rows, np.int32)
    arrays = map(keras.ops.convert_to_tensor, (pool, rows, rows if turns is None else np.array(turns, np.int32)))
    return np.asarray(augment(*arrays, settings, keras.random.SeedGenerator(0)))


def test_noise_comes_before_blending_and_clipping_last():
    grey_then_white = np.concatenate([np.full((1, 8, 8, 1), 77, np.uint8), np.full((9999, 8, 8, 1), 255, np.uint8)])
    batch = augmented(grey_then_white, [0] * 400, PROFILES["mnist"].augmentation)
    low, middle, high = np.percentile(batch, [15.87, 50, 84.13])
    assert middle == pytest.approx(0.7 * 0.3 + 0.3, abs=0.006)
    assert (high - low) / 2 == pytest.approx(0.7 * 0.3, abs=0.006)
    assert batch.min() == 0
    assert batch.max() == 1


def dot_positions(settings, row, column, turns=None):
    """The rows and the columns that one white dot is moved to, in 300 augmented copies of its image."""
    image = np.zeros((1, 32, 32, 1), np.uint8)
    image[:, row, column] = 255
    moved = augmented(image, [0] * 300, settings, turns)[..., 0]
    return [(moved * axis).sum(axis=(1, 2)) / moved.sum(axis=(1, 2)) for axis in np.indices((32, 32))]


def test_alternating_flips_mirror_an_image_every_second_time():
    columns = dot_positions(Augmentation(flip=True, flips_alternate=True), 5, 3, np.arange(300))[1]
    assert columns.tolist() == [3, 28] * 150


def test_a_crop_zooms_and_moves_by_no_more_than_its_share():
    rows, columns = np.indices((41, 41))
    ramps = np.stack([5 * rows, 5 * columns, rows], axis=-1).astype(np.uint8)[None]
    sources = augmented(ramps, [0] * 500, Augmentation(crop=0.2)) * 255 / 5  # Each pixel now says where it came from.
    growth = (sources[:, 25, 20, 0] - sources[:, 15, 20, 0]) / 10 - 1
    assert (growth.min(), growth.max()) == pytest.approx((-0.2, 0.2), abs=0.01)
    np.testing.assert_allclose((sources[:, 20, 25, 1] - sources[:, 20, 15, 1]) / 10 - 1, growth, atol=1e-4)
    moves = sources[:, 20, 20, :2] - 20
    assert (moves.min(), moves.max()) == pytest.approx((-4, 4), abs=0.1)


def test_brightness_keeps_grey_grey_and_colour_tints_it_within_its_share():
    grey = np.full((1, 2, 2, 3), 64, np.uint8)
    lit = augmented(grey, [0] * 2000, Augmentation(brightness=1))
    assert np.ptp(lit, axis=(1, 2, 3)).max() == 0
    assert (lit.min(), lit.max()) == pytest.approx((0.25**1.5 / 2, 0.25 ** (1 / 1.5) * 2), rel=0.1)
    tinted = augmented(grey, [0] * 500, Augmentation(colour=0.1)) * 255 / 64
    assert (tinted.min(), tinted.max()) == pytest.approx((1 / 1.1, 1.1), abs=0.005)
    assert np.ptp(tinted, axis=3).mean() > 0.05


def test_an_erased_patch_has_a_fixed_size_and_can_lie_anywhere():
    erased = augmented(np.zeros((1, 8, 12, 1), np.uint8), [0] * 2000, Augmentation(erase=0.25)) == 0.5
    assert set(erased.sum(axis=(1, 2, 3))) == {2 * 3}
    assert erased.any(axis=0).all()


def test_the_cifar_profile_shifts_rotates_and_flips_as_the_paper_does():
    paper = PROFILES["cifar10"].augmentation
    for positions in dot_positions(Augmentation(shift=paper.shift), 16, 16):
        assert set(positions.round(3)) == set(range(12, 21))
    rows, columns = dot_positions(Augmentation(degrees=paper.degrees), 27, 27)
    angles = np.degrees(np.arctan2(rows - 15.5, columns - 15.5)) - 45
    assert (angles.min(), angles.max()) == pytest.approx((-15, 15), abs=0.7)
    rows, columns = dot_positions(Augmentation(flip=paper.flip), 5, 3)
    assert set(rows) == {5}
    assert set(columns) == {3, 28}


@pytest.mark.slow
def test_nothing_random_is_left_at_inference(reference_run):
    model, images = ecoc_keras.load(reference_run).model, bar_images(4)[0] / 255
    np.testing.assert_array_equal(model(images), model(images))
    np.testing.assert_array_equal(model(images), model(images, training=True))
