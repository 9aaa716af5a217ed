"""The recipes for pretrained networks: views of the images, the choice of stages, and fine-tuning."""

import re

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.profiles import Augmentation
from ecoc_keras.training.stage_choice import held_out_errors, stage_shares
from support import config_for


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 99), width=st.sampled_from([3, 20, 200]), penalty=st.sampled_from([0.05, 0.5]))
def test_the_held_out_errors_are_those_of_fitting_again_without_each_group(seed, width, penalty):
    rng = np.random.default_rng(seed)
    features, targets, groups = rng.normal(size=(30, width)), rng.random((30, 2)), rng.integers(6, size=30)
    features = (features - features.mean(axis=0)) / width**0.5
    predicted = cross_val_predict(Ridge(penalty), features, targets, groups=groups, cv=LeaveOneGroupOut())
    found = held_out_errors(features @ features.T, targets, groups, penalty)
    np.testing.assert_allclose(found, targets - predicted, atol=0.01)


@pytest.mark.parametrize("telling", [0, 1, 2])
def test_the_stage_that_tells_the_class_wins_over_those_that_only_tell_the_group(telling):
    rng, groups = np.random.default_rng(0), np.arange(150) // 5
    labels, stages = groups % 3, [slice(start, start + 60) for start in (0, 60, 120)]
    features = 100 * rng.normal(size=(30, 180))[groups]
    features[:, stages[telling]] = 0.4 * rng.normal(size=(3, 60))[labels] + rng.normal(size=(150, 60))
    shares = stage_shares(features - features.mean(axis=0), stages, Split(features, labels, groups=groups))
    assert shares[telling] > 0.6 * shares.sum()


@pytest.mark.parametrize(
    ("examples", "options", "views", "crop"),
    [
        (200, {}, 6, 0.1),
        (3000, {}, 2, 0.1),
        (50_000, {}, None, 0),
        (50_000, {"crop": 0.2}, 2, 0.2),
        (50_000, {"views": 3}, 3, 0.1),
        (200, {"views": 1}, None, 0),
        (200, {"augment": False}, None, 0),
    ],
)
def test_few_images_get_more_views_and_an_option_always_takes_effect(examples, options, views, crop):
    config = config_for("tanh", "transfer", examples=examples, **options)
    assert config.views == views
    assert config.augmentation.crop == crop


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("fine-tune", {"views": 3}),
        ("transfer", {"views": 3, "augment": False}),
        ("transfer", {"views": 1, "crop": 0.2}),
    ],
)
def test_views_are_refused_where_they_would_be_ignored(recipe, options):
    with pytest.raises(EcocError, match="--views"):
        config_for("tanh", recipe, **options)


def test_fine_tuning_spares_only_layers_that_have_learnt_and_keeps_a_parent_only_for_its_accuracy():
    assert config_for("tanh", "fine-tune").frozen_share is None
    assert config_for("tanh", "fine-tune", start_from="parent").frozen_share == 0.4
    assert config_for("tanh", "fine-tune", start_from="parent").keeps_the_better
    assert not config_for("tanh", "fine-tune", start_from="parent", smoothing=0.5).keeps_the_better
    assert not config_for("tanh", "fine-tune", start_from="parent", weight_clipping=2).keeps_the_better


def test_with_one_group_in_each_class_the_last_stage_is_taken():
    features, labels = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 3
    assert stage_shares(features, [slice(0, 2), slice(2, 4)], Split(features, labels, groups=labels)).tolist() == [1, 0]


def two_stages():
    """A trunk whose last stage averages away where things are, which is all that tells the bars apart."""
    images = keras.Input((8, 8, 1))
    early = keras.layers.BatchNormalization()(keras.layers.Conv2D(2, 1, kernel_initializer="ones")(images))
    late = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 1)(early))
    return keras.Model(images, keras.layers.Concatenate()([late, keras.layers.Flatten()(early)]))


@pytest.mark.slow
def test_transfer_chooses_a_stage_and_fine_tuning_keeps_the_better_weights(bars, capsys):
    parent = ecoc_keras.train(bars, "tanh", architecture=two_stages, recipe="transfer", epochs=2, out="parent")
    assert re.search("told apart best by .*stage 2", capsys.readouterr().err)
    assert Augmentation(**parent.settings["augmentation"]).brightness > 0
    assert parent.record["validation_accuracy"][-1] == 1
    before = ecoc_keras.load(parent).network.get_weights()

    options = {"start_from": parent, "recipe": "fine-tune", "epochs": 1}
    tuned = ecoc_keras.train(bars, "tanh", **options, learning_rate=1e-3)
    is_same = list(map(np.array_equal, before, ecoc_keras.load(tuned).network.get_weights(), strict=True))
    assert all(is_same[:6])  # These are the first convolution and the batch normalisation.
    assert not is_same[-2]

    ruined = ecoc_keras.train(bars, "tanh", **options, learning_rate=300)
    assert ruined.record["validation_accuracy"][-1] < 1
    assert ruined.record["history"][0]["kept_epoch"] == 0
    assert all(map(np.array_equal, before, ecoc_keras.load(ruined).network.get_weights(), strict=True))
