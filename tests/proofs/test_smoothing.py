"""Smoothing a linear model leaves it as it is, and its true radius is the distance to the boundary."""

import json

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import stats

import ecoc_keras
from ecoc_keras import Classifier, Code, EcocError
from ecoc_keras.models.checks import instability
from support import bar_images, linear_classifier, save_folder

DISTANCES = np.array([-0.1, 0, 0.02, 0.06, 0.1, 0.8])
IMAGES = 0.5 + np.ones((6, 4, 4, 1)) * DISTANCES[:, None, None, None] / 4


def certify(**options):
    model = linear_classifier(np.outer(np.ones(16), [1, -1]), np.array([-8, 8]), Code.identity(2))
    return ecoc_keras.certify(model, IMAGES, [0] * 6, method="smoothing", **options)


def test_the_radius_is_just_short_of_the_true_one():
    result = certify(sigma=0.05, samples=20_000)
    radius = result.outcomes["radius"][np.argsort(result.outcomes["indices"])]
    assert radius[0] == -1  # This image is on the wrong side of the boundary.
    assert radius[1] == -1  # This one is on the boundary, so the smoothed model abstains.
    assert result.record["abstained"] == 1
    assert result.accuracy == 3 / 6
    assert ((radius > DISTANCES - 0.008) & (radius < DISTANCES))[2:5].all()
    unanimous = stats.binomtest(20_000, 20_000, alternative="greater").proportion_ci(0.999).low
    assert radius[5] == pytest.approx(0.05 * stats.norm.ppf(unanimous))


def test_a_radius_out_of_reach_is_refused():
    with pytest.raises(EcocError, match=r"at most 0\.15, not 0\.5\. Raise --sigma or --samples"):
        certify(sigma=0.1, samples=100, eps=0.5)


def brightness_model(block):
    """Return a model that gives class 0 where `block`, applied to the pixels, gives a mean above one half."""
    images = keras.Input((4, 4, 1))
    head = layers.Dense(2, "softmax")
    model = keras.Model(images, head(block(layers.Flatten()(images))))
    head.set_weights([np.outer(np.ones(16), [1, -1]), np.array([-8, 8])])
    return model


class ShiftedInLargeBatches(layers.Layer):
    def call(self, inputs):
        return inputs + 0.2 * ops.cast(ops.shape(inputs)[0] > 64, "float32")

    def compute_output_shape(self, input_shape):
        return input_shape


def centred_on_the_batch(x):
    return x - ops.mean(x, axis=0, keepdims=True) + 0.5


@pytest.mark.parametrize("block", [centred_on_the_batch, lambda x: layers.BatchNormalization()(x, training=True)])
def test_a_model_that_depends_on_its_batch_is_refused(block):
    with pytest.raises(EcocError, match=r"depends on the rest of the batch.*radius from smoothing would be false"):
        ecoc_keras.certify(brightness_model(block), IMAGES, [0] * 6, method="smoothing", sigma=0.1)


def test_a_dependence_that_only_the_noisy_batches_show_is_refused():
    classifier = Classifier(brightness_model(ShiftedInLargeBatches()), pixel_scale=1)
    assert instability(classifier, IMAGES) is None
    with pytest.raises(EcocError, match="depends on the rest of the batch"):
        ecoc_keras.certify(classifier, IMAGES, [0] * 6, method="smoothing", sigma=0.1)


def test_predict_gives_no_radius_for_a_model_that_depends_on_its_batch(cli, tmp_path):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 1), np.uint8), np.arange(20) % 2
    np.savez("data.npz", x_train=pixels[:10], y_train=labels[:10], x_test=pixels[10:], y_test=labels[10:])
    run = ecoc_keras.save_run(Classifier(brightness_model(centred_on_the_batch), pixel_scale=1), "data.npz", "run")
    folder = save_folder(tmp_path / "new", pixels[:1], labels[:1])
    assert "depends on the rest of the batch" in cli("predict", run.path, folder, "--smoothing", 0.1, status=1).err


@pytest.mark.slow
def test_a_random_model_gets_independent_votes_even_if_a_batch_shares_its_draw():
    # One draw drops every pixel of the batch in 30% of the calls, so the white image gets class 0 in 70% of them.
    model = brightness_model(lambda x: layers.Dropout(0.3, noise_shape=(1, 1))(x, training=True))
    white, options = np.ones((3, 4, 4, 1)), {"sigma": 0.1, "samples": 200, "eps": 0}
    result = ecoc_keras.certify(Classifier(model, pixel_scale=1), white, [0] * 3, method="smoothing", **options)
    assert (result.outcomes["radius"] > 0).all()
    assert (result.outcomes["radius"] < 0.1 * stats.norm.ppf(0.7)).all()


@pytest.mark.slow
def test_a_run_is_trained_certified_and_used_at_one_sigma(bars, cli):
    options = {"architecture": "ramp", "recipe": "quick", "epochs": 1, "smoothing": 0.3, "workers": 1}
    run = ecoc_keras.train(bars, "softmax", **options)
    assert run.settings["augmentation"]["noise"] == 0.3
    assert run.settings["augmentation"]["blend"] == 0
    record = json.loads(cli("certify", run.path, "--method", "smoothing", "--samples", 200, "--json").out)
    assert record["settings"]["sigma"] == 0.3
    assert record["settings"]["eps"] == 0.3
    assert record["accuracy"] > 0.5
    [row] = json.loads(cli("table", run.path, "--norm", "l2", "--eps", 0.3, "--json").out)
    assert row["certified"] is None
    [note] = (note for note in row["notes"] if "Smoothed at sigma 0.3" in note)
    assert "200 samples of each image, alpha 0.001" in note
    folder = save_folder(run.path.with_name("new"), *bar_images(3, 2))
    found = json.loads(cli("predict", run.path, folder, "--smoothing", 0.3, "--json").out)
    assert [each["class_name"] for each in found] == ["0", "1", "2"]
    assert all(0 < each["radius"] < 0.82 for each in found)
    with pytest.raises(EcocError, match="Drop --noise"):
        ecoc_keras.train(bars, "softmax", **options, noise=0.1)
