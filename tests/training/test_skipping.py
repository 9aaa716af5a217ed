from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ecoc_keras import Code
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.profiles import PROFILES
from ecoc_keras.models.architectures import ARCHITECTURES, build_member
from ecoc_keras.training import member
from ecoc_keras.training.job import Job, Stretch
from ecoc_keras.training.objectives import Objective
from ecoc_keras.training.recipes import RECIPES, make_plan
from ecoc_keras.training.skipping import may_skip, skipping_step
from ecoc_keras.training.state import MemberState
from support import bar_images


def plan_for(architecture="ensemble", recipe="quick", profile="grey"):
    model = {"model": "", "architecture": architecture, "member_bits": [4], "epochs": 3, "eps": None}
    return make_plan(RECIPES[recipe], PROFILES[profile], examples=5000, image_shape=(8, 8, 1), **model)


def trainer_for(plan, code=None):
    return member.MemberTrainer(Job(plan, code or Code.hadamard(3, 4), 0, Split(*bar_images(200))), 0)


@settings(max_examples=8)
@given(size=st.integers(1, 40), learnt=st.floats(0, 1), seed=st.integers(0, 99))
@example(size=20, learnt=1.0, seed=0)
@example(size=20, learnt=0.0, seed=0)
def test_the_step_is_that_of_the_whole_batch(size, learnt, seed):
    rng = np.random.default_rng(seed)
    images, kernel = rng.normal(size=(size, 5)).astype(np.float32), 20 * rng.normal(size=(5, 3)).astype(np.float32)
    signs = np.sign(images @ kernel)
    signs[rng.random(size) >= learnt, 0] *= -1
    shortfall = np.maximum(1 - signs * (images @ kernel), 0)
    gradient = -images.T @ (signs * (shortfall > 0)) / shortfall.size

    linear = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, use_bias=False)])
    linear.set_weights([kernel])
    objective = Objective(linear, plan_for(), "tanh", None)
    objective.compile(keras.optimizers.SGD(1.0), lambda _, losses: losses)
    batch = {"images": images, "signs": signs, "labels": np.zeros(size, np.int32)}
    loss, share = skipping_step(objective, {name: tf.constant(values) for name, values in batch.items()})

    np.testing.assert_allclose(kernel - linear.get_weights()[0], gradient, atol=1e-5)
    assert float(loss) == pytest.approx(shortfall.mean(), rel=1e-4)
    assert 0 <= round(float(share) * size) - shortfall.any(axis=1).sum() <= 8


def test_training_skips_learnt_examples_and_reaches_the_same_weights(monkeypatch):
    plan = replace(plan_for("standard"), epoch_steps=10, epochs=10)
    trainer, shares = trainer_for(plan), []
    step = trainer.skipping_step

    def noted(batch):
        loss, share = step(batch)
        shares.append(float(share))
        return loss, share

    trainer.skipping_step = noted
    first = trainer.run(Stretch(0, MemberState(), 10))
    assert (plan.pieces, shares) == (4, [])
    first = replace(first, history=[{"loss": 0.1}])
    skipped = trainer.run(Stretch(0, first, 20))
    monkeypatch.setattr(member, "may_skip", lambda *_: False)
    whole = trainer.run(Stretch(0, first, 20))

    assert len(shares) == 10
    assert max(shares) < 0.6
    assert abs(whole.weights[0] - first.weights[0]).max() > 1e-3
    for ours, theirs in zip(skipped.weights, whole.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("profile", ["grey", "colour"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_plan_knows_whether_an_example_depends_on_its_batch(architecture, profile):
    plan = plan_for(architecture, profile=profile)
    network = build_member(architecture, (8, 8, 1), 4, deep=plan.deep, seed=0, index=0)
    images = np.random.default_rng(0).random((6, 8, 8, 1), np.float32)
    whole, part = network(images, training=True), network(images[:3], training=True)
    assert plan.separable == np.allclose(whole[:3], part, atol=1e-5)


@pytest.mark.parametrize(
    ("plan", "code", "loss", "expected"),
    [
        (plan_for(), None, 0.1, True),
        (plan_for(), None, 0.9, False),
        (plan_for(profile="colour"), None, 0.1, False),
        (plan_for(recipe="adversarial"), None, 0.1, False),
        (replace(plan_for(), member_bits=(3,)), Code.identity(3, "sigmoid"), 0.1, False),
    ],
    ids=["hinge", "little learnt", "batch normalisation", "robust", "smooth loss"],
)
def test_it_is_used_only_where_it_is_exact_and_pays(plan, code, loss, expected):
    assert may_skip(trainer_for(plan, code).objective, MemberState(history=[{"loss": loss}])) == expected
