"""Leaving examples that have no loss out of the backward pass saves time, and must not change the weights."""

import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ecoc_keras.training.checkpoints import TrainingState
from ecoc_keras.training.inputs import StepRange
from ecoc_keras.training.loop import Trainer, treats_examples_independently, without_learnt
from support import config_for, inputs_for


@settings(max_examples=8)
@given(size=st.integers(1, 40), learnt=st.floats(0, 1), seed=st.integers(0, 99))
@example(size=20, learnt=1.0, seed=0)
@example(size=20, learnt=0.0, seed=0)
def test_every_example_with_a_loss_is_kept_and_few_more(size, learnt, seed):
    losses = (np.random.default_rng(seed).random(size) >= learnt).astype(np.float32)
    batch = {"labels": keras.ops.arange(size)}

    def rows_kept(last_unlearnt_share):
        chosen = without_learnt(batch, lambda: keras.ops.array(losses), keras.ops.array(last_unlearnt_share))
        return np.asarray(chosen["labels"])

    kept = rows_kept(0.1)
    assert set(np.flatnonzero(losses)) <= set(kept)
    assert len(set(kept)) == len(kept)
    assert len(kept) - losses.sum() <= 8
    assert rows_kept(0.9).tolist() == list(range(size))


@pytest.mark.slow
def test_training_skips_learnt_examples_and_reaches_the_same_weights():
    inputs = inputs_for(config_for("tanh4").but(epoch_steps=8, epochs=10))
    trainer = Trainer(inputs, 0)
    first = trainer.run(StepRange(0, TrainingState(), 8))
    skipped = trainer.run(StepRange(0, first, 16))
    assert trainer.context.pieces == 4
    assert trainer.skips_learnt
    assert float(trainer.unlearnt_share) < 0.6

    plain_trainer = Trainer(inputs, 0)
    plain_trainer.skips_learnt = False
    whole = plain_trainer.run(StepRange(0, first, 16))
    assert abs(whole.weights[0] - first.weights[0]).max() > 1e-3
    assert skipped.history[-1]["loss"] == pytest.approx(whole.history[-1]["loss"], rel=1e-3)
    for ours, theirs in zip(skipped.weights, whole.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "is_independent"),
    [
        (lambda: keras.layers.LayerNormalization(), True),
        (lambda: keras.layers.BatchNormalization(trainable=False), True),
        (lambda: keras.layers.BatchNormalization(gamma_initializer="zeros"), False),
        (lambda: keras.layers.Dropout(1e-9), False),
        (lambda: keras.layers.ActivityRegularization(l2=0.1), False),
    ],
)
def test_whether_an_example_depends_on_its_batch_is_read_from_the_network(layer, is_independent):
    network = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), layer(), keras.layers.Dense(4)])
    before = [variable.numpy() for variable in network.variables]
    assert treats_examples_independently(network) == is_independent
    assert all((variable.numpy() == value).all() for variable, value in zip(network.variables, before, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"profile": "colour"}, False),
        ({"recipe": "adversarial", "loss": "hinge"}, False),
        ({"model": "logistic"}, False),
    ],
    ids=["hinge", "batch normalisation", "robust", "smooth loss"],
)
def test_skipping_is_used_only_where_it_is_exact(options, expected):
    assert Trainer(inputs_for(config_for(**options)), 0).skips_learnt == expected
