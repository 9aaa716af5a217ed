"""Adversarial and certified training."""

import keras
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.training.loop import Trainer
from support import config_for, inputs_for, save_bars, weights_of

EPS = 0.3


class Linear(ecoc_keras.Architecture):
    """One dense layer, whose attacks and bounds can be worked out by hand."""

    name = "linear-for-robust-recipes"

    def logits(self, images, member):
        return keras.layers.Dense(member.bits)(keras.layers.Flatten()(images))


@pytest.mark.slow
def test_adversarial_members_beat_plain_ones(bars, run):
    robust = ecoc_keras.train(
        bars, "tanhens16", recipe="adversarial", architecture="shallow", members=2, epochs=4, eps=EPS, attack_steps=3
    )
    plain, hardened = (
        ecoc_keras.attack(r, "adaptive", eps=EPS, steps=20, queries=50, pgd_steps=0) for r in (run, robust)
    )
    assert hardened.accuracy > 0.8
    assert hardened.accuracy > plain.accuracy + 0.3


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_colour_images_get_one_noisy_step_and_it_makes_them_robust(own):
    layers = [keras.Input((8, 8, 3)), keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.Flatten()]
    network = {"architecture": keras.Sequential(layers)} if own else {"architecture": "compact", "width": 0.25}
    data = save_bars("colour.npz", channels=3)
    run = ecoc_keras.train(data, "tanh4", recipe="adversarial", epochs=6, eps=0.1, **network)
    assert run.settings["attack_steps"] == 1
    assert run.settings["optimizer"] == "muon"
    assert run.settings["loss"] == "decoded"
    assert ecoc_keras.attack(run, "adaptive", steps=10, queries=50, pgd_steps=0).accuracy > 0.8


def test_the_certified_recipe_with_attack_steps_mixes_the_attacked_loss_with_the_bounded_one():
    config = config_for(
        "softmax", "certified", architecture=Linear(), attack_steps=1, clean_weight=0.7, training_eps=0.1
    )
    context, rng = Trainer(inputs_for(config), 0).context, np.random.default_rng(0)
    (kernel, bias), labels = context.network.get_weights(), np.arange(6) % 3
    images, own = rng.uniform(0.1, 0.9, (6, 64)).astype(np.float32), np.eye(3)[labels]
    batch = {"images": images.reshape(6, 8, 8, 1), "labels": labels, "signs": config.member_signs(0)[labels]}
    batch |= {"start": np.full((6, 8, 8, 1), 0.5, np.float32), "eps": np.full((6, 1, 1, 1), 0.1, np.float32)}
    objective = config.objective
    losses = objective.losses(context, objective.prepared(context, batch), True)

    logits = images @ kernel + bias
    attacked = (images + 0.1 * np.sign((softmax(logits, axis=1) - own) @ kernel.T)) @ kernel + bias
    worst = logits + 0.1 * np.abs(kernel.T[None] - kernel.T[labels, None]).sum(axis=2)
    on_attack, on_bounds = (-np.log(softmax(each, axis=1)[own > 0]) for each in (attacked, worst))
    np.testing.assert_allclose(losses, 0.7 * on_attack + 0.3 * on_bounds, rtol=1e-4)


def test_the_joint_bound_trains_on_the_exact_worst_leads_where_the_tanh_is_nearly_straight():
    config = config_for("tanh8", "certified", architecture=Linear(), joint_bound=True, clean_weight=0, training_eps=0.1)
    context, rng = Trainer(inputs_for(config), 0).context, np.random.default_rng(0)
    kernel, codewords, labels = rng.normal(0, 0.01, (64, 8)), config.code.signs, np.arange(6) % 3
    context.network.set_weights([kernel, np.zeros(8)])
    images, signs = rng.uniform(0.1, 0.9, (6, 64)).astype(np.float32), codewords[labels]
    batch = {"images": images.reshape(6, 8, 8, 1), "labels": labels, "signs": signs}
    losses = config.objective.losses(context, batch | {"eps": np.full((6, 1, 1, 1), 0.1, np.float32)}, True)

    by_pixel = (signs[:, None] - codewords) @ kernel.T
    leads = (by_pixel * images[:, None]).sum(axis=2) - 0.1 * np.abs(by_pixel).sum(axis=2)
    worst_bits = signs * (images @ kernel) - 0.1 * np.abs(kernel).sum(axis=0)
    expected = logsumexp(-leads * 20 / 8, axis=1) + 0.1 * np.logaddexp(0, -2 * worst_bits).mean(axis=1)
    np.testing.assert_allclose(losses, expected, atol=0.02)


@pytest.mark.parametrize(
    ("model", "options"), [("softmaxsteps", {}), ("tanhsteps8", {"members": 2}), ("tanhsteps8", {"loss": "hinge"})]
)
def test_the_joint_bound_is_refused_where_it_would_do_nothing(bars, model, options):
    with pytest.raises(EcocError, match="Drop --joint-bound"):
        ecoc_keras.train(bars, model, width=0.1, joint_bound=True, **options)


def test_the_noisy_step_starts_twice_as_far_and_goes_uphill():
    config = config_for("softmax", "adversarial", architecture=Linear(), attack_steps=1)
    context, rng = Trainer(inputs_for(config), 0).context, np.random.default_rng(0)
    (kernel, bias), (images, start) = context.network.get_weights(), rng.random((2, 6, 8, 8, 1), np.float32)
    signs = config.member_signs(0)[np.arange(6) % 3]
    batch = {"images": images, "start": start, "signs": signs, "eps": np.full((6, 1, 1, 1), 0.1, np.float32)}
    noisy = np.clip(images + 0.4 * (start - 0.5), 0, 1)
    gradient = (softmax(noisy.reshape(6, -1) @ kernel + bias, axis=1) - (signs > 0)) @ kernel.T
    expected = np.clip(noisy + 0.1 * np.sign(gradient).reshape(images.shape), 0, 1)
    np.testing.assert_allclose(config.objective.prepared(context, batch)["images"], expected, atol=1e-6)


@pytest.mark.slow
def test_madry_is_trained_adversarially_by_default(bars):
    run = ecoc_keras.train(bars, "madry", epochs=1, attack_steps=2)
    assert run.path.name.startswith("bars-madry-adversarial")
    assert run.settings["objective"] == "adversarial"
    assert run.record["history"][0]["epochs"][0]["validation"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [("tanhsteps16", {"members": 2}), ("tanhsteps16", {"joint_bound": True}), ("softmaxsteps", {})],
)
def test_certified_training_gives_proofs_that_no_attack_breaks(bars, model, options):
    run = ecoc_keras.train(bars, model, width=0.5, epochs=3, eps=EPS, **options)
    assert ecoc_keras.certify(run).accuracy > 0.8
    # The largest budget that still has proofs is the hardest test of them.
    for eps in (0.42, 0.39, 0.36, 0.33, EPS):
        if (proved := ecoc_keras.certify(run, eps=eps, method="interval").outcomes["correct"]).sum() >= 5:
            break
    attacked = (
        ecoc_keras.attack(run, "adaptive", eps=at, steps=10, queries=50, pgd_steps=0, effort="thorough")
        for at in (eps, 0.6)
    )
    survived, beyond = (result.outcomes["correct"] for result in attacked)
    assert proved.sum() >= 5
    assert not (proved & ~survived).any()
    assert (proved & ~beyond).any()  # The attack does break proved examples once it has a larger budget.


def scripted_validation(monkeypatch, scores):
    """Make validation return these scores in turn. The returned list gets the weights after each epoch."""
    seen, scores = [], iter(scores)

    def validate(trainer, *_):
        seen.append(np.concatenate([weight.ravel() for weight in trainer.network.get_weights()]))
        return next(scores), None

    monkeypatch.setattr(Trainer, "validate", validate)
    return seen


@pytest.mark.slow
def test_a_collapse_stops_training_and_keeps_the_best_epoch(bars, monkeypatch, capsys):
    seen = scripted_validation(monkeypatch, [0.5, 0.9, 0.1, 0.0])
    flat = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten()])
    run = ecoc_keras.train(bars, "softmax", recipe="adversarial", architecture=flat, epochs=8, learning_rate=0.05)
    assert "fell from 90.0% to 0.0%" in capsys.readouterr().err
    assert len(seen) == 4
    assert run.record["history"][0]["kept_epoch"] == 2
    assert (weights_of(run) == seen[1]).all()


@pytest.mark.slow
def test_an_impossible_budget_is_explained(bars):
    with pytest.raises(EcocError, match=r"collapsed.*ignores the image.*smaller --eps"):
        ecoc_keras.train(bars, "softmaxsteps", width=0.25, epochs=8, eps=1)
