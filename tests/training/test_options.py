"""The options of `train`: each has its effect, and wins over the recipe."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.training import run_folder
from ecoc_keras.training.options import ModelOptions
from support import after_each_checkpoint, bar_images, config_for, interrupt, weights_of

BRIEF = {"recipe": "quick", "epochs": 1}


def backbone():
    stack = [layers.Conv2D(6, 3), layers.BatchNormalization(momentum=0.8), layers.ReLU(), layers.Dropout(0.2)]
    return keras.Sequential([keras.Input((8, 8, 1)), *stack, layers.Flatten()])


def tiny():
    return keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten()])


def accuracy(run):
    images, labels = bar_images(30, 1)
    return (ecoc_keras.load(run).predict(images) == labels).mean()


@pytest.mark.slow
def test_every_option_changes_the_weights_and_the_folder(bars):
    changes = [{}, {"seed": 1}, {"epochs": 2}, {"learning_rate": 0.01}, {"batch_size": 7}, {"optimizer": "sgd"}]
    changes += [{"weight_decay": 0.5}, {"schedule": "constant"}, {"loss": "decoded"}, {"noise": 0.2}, {"blend": 0.4}]
    changes += [{"rotate": 20}, {"shift": 1}, {"flip": True}, {"augment": False}, {"validation": 0.2}]
    runs = [ecoc_keras.train(bars, "tanh", **BRIEF | {"architecture": tiny} | change) for change in changes]
    assert len({run.path for run in runs}) == len({weights_of(run).tobytes() for run in runs}) == len(changes)
    names = [run.path.name.removeprefix("bars-tanh-quick-tiny") for run in runs[:4]]
    assert names == ["", "-epochs1-seed1", "-epochs2-seed0", "-lr0.01"]
    assert ecoc_keras.train(bars, "tanh", **BRIEF, architecture=tiny, seed=1).path == runs[1].path


@pytest.mark.slow
def test_sgd_follows_the_hinges_gradient_at_the_given_rate():
    images, labels = bar_images(6)
    np.savez("six.npz", x_train=images, y_train=labels, x_test=bar_images(6, 1)[0], y_test=labels)

    class PlainSgd(ecoc_keras.Optimizer):
        name = "plain-sgd"

        def make(self, rate, weight_decay, member):
            return keras.optimizers.SGD(rate)

    options = {"architecture": tiny, "augment": False, "batch_size": 6, "optimizer": PlainSgd(), "schedule": "constant"}
    slow, fast = (
        ecoc_keras.train("six.npz", "tanh4", **BRIEF, **options, validation=0, learning_rate=rate)
        for rate in (1e-9, 1e-4)
    )
    (kernel, bias), (moved, _) = (ecoc_keras.load(run).network.get_weights() for run in (slow, fast))
    pixels, signs = images.reshape(6, 64) / 255, slow.code.signs[labels]
    gradient = -pixels.T @ (signs * (signs * (pixels @ kernel + bias) < 1)) / signs.size
    np.testing.assert_allclose(kernel - moved, 50 * 1e-4 * gradient, atol=2e-5)


@pytest.mark.slow
def test_the_identity_activation_decodes_the_logits_as_they_are(bars, cli):
    tiny().save("tiny.keras")
    cli(
        "train", bars, "tanh", "--architecture", "tiny.keras", "--epochs", 4, "--activation", "identity", "--out", "run"
    )
    classifier, images = ecoc_keras.load("run"), bar_images(9, 1)[0] / 255
    scores = np.maximum(np.asarray(classifier.network(images)) @ classifier.code.matrix.T, 0) + 1e-6
    np.testing.assert_allclose(
        classifier.decide(images).paper_probabilities, scores / scores.sum(axis=1, keepdims=True), atol=1e-5
    )
    assert ecoc_keras.certify("run", eps=1e-6).accuracy == accuracy("run") > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["quick", "adversarial", "certified"])
def test_a_network_with_normalisation_and_dropout_trains_under_every_recipe(bars, recipe):
    run = ecoc_keras.train(bars, "tanh", architecture=backbone, recipe=recipe, epochs=2, eps=0.1, learning_rate=0.01)
    [mean] = (weight.numpy() for weight in ecoc_keras.load(run).network.weights if weight.name == "moving_mean")
    assert accuracy(run) == 1
    assert abs(mean).max() > 0.01
    if recipe == "certified":
        assert ecoc_keras.certify(run).accuracy > 0.8


@pytest.mark.slow
def test_a_run_resumes_and_extends_after_its_networks_file_is_deleted(bars, cli, monkeypatch):
    backbone().save("net.keras")
    command = ["train", bars, "tanhens8", "--members", 2, "--architecture", "net.keras", "--epochs", 2]
    cli(*command, "--out", "whole", "--workers", 2)
    with monkeypatch.context() as patch:
        after_each_checkpoint(patch, interrupt)
        cli(*command, "--out", "run", status=130)
    Path("net.keras").unlink()
    assert "Resuming" in cli(*command, "--out", "run").err
    np.testing.assert_allclose(weights_of("run"), weights_of("whole"), atol=2e-3)
    assert json.loads(cli("extend", "run", "--bits", 12, "--out", "longer", "--json").out)["accuracy"] == 1


@pytest.mark.slow
def test_a_function_makes_each_member_anew_and_a_model_is_left_as_it_is(bars):
    run = ecoc_keras.train(bars, "tanhens8", architecture=backbone, members=2, **BRIEF, learning_rate=1e-9)
    first, second = (weight.numpy() for weight in ecoc_keras.load(run).network.weights if weight.shape == (3, 3, 1, 6))
    assert abs(first - second).max() > 0.1
    repeated = ecoc_keras.train(bars, "tanhens8", architecture=backbone, members=2, **BRIEF, learning_rate=1e-9)
    assert repeated.path == run.path

    model = backbone()
    before = model.get_weights()
    ecoc_keras.train(bars, "tanh", architecture=model, **BRIEF)
    assert all((old == new).all() for old, new in zip(before, model.get_weights(), strict=True))


@pytest.mark.slow
def test_a_given_classifier_loses_its_last_layer_and_is_fed_pixels_at_its_own_scale(bars):
    stack = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(9, "relu"), layers.Dense(5, "softmax")]
    keras.Sequential([keras.Input((12, 12, 3)), *stack]).save("theirs.keras")
    run = ecoc_keras.train(bars, "tanh", architecture="theirs.keras", epochs=2, learning_rate=0.01)
    assert run.record["parameters"] == 433 * 9 + 10 * 16
    assert run.record["data"]["image_shape"] == [12, 12, 1]
    assert run.settings["architecture_settings"]["pixel_scale"] == 255
    assert ecoc_keras.attack(run, "noise", sigma=0).accuracy == 1


@pytest.mark.slow
def test_a_network_that_cannot_be_bounded_leaves_no_run(bars):
    def normalised():
        return keras.Sequential([tiny(), layers.LayerNormalization()])

    with pytest.raises(EcocError, match="Can't bound layer"):
        ecoc_keras.train(bars, "tanh", architecture=normalised, recipe="certified", out="run")
    assert not Path("run/run.json").exists()


@pytest.mark.slow
def test_a_finished_run_is_trained_further_into_a_new_one(bars, run):
    before = (run / "model.keras").read_bytes()
    further = ecoc_keras.train(bars, "tanhens16", start_from=run, **BRIEF, learning_rate=1e-5, loss="cross-entropy")
    assert 0 < abs(weights_of(further) - weights_of(run)).max() < 1e-3
    assert further.record["started_from"]["run"] == "bars"
    assert (run / "model.keras").read_bytes() == before
    with pytest.raises(EcocError, match="is a TanhEns16"):
        ecoc_keras.train(bars, "softmax", start_from=run)


@pytest.mark.slow
def test_validation_accuracy_is_the_whole_models_on_held_out_training_images(bars):
    run = ecoc_keras.train(bars, "tanhens8", architecture=tiny, **BRIEF, validation=0.25, learning_rate=3e-4)
    held = run.load_data().validation
    assert len(held) == 30
    recorded = run.record["validation_accuracy"][-1]
    assert recorded == (ecoc_keras.load(run).predict(held.images) == held.labels).mean()
    assert 0 < recorded < 1


@pytest.mark.parametrize("profile", ["grey", "colour"])
@pytest.mark.parametrize("recipe", ["paper", "quick", "fast", "adversarial", "certified"])
@pytest.mark.parametrize("subclassed", [False, True])
def test_an_option_beats_a_recipes_own_field_which_beats_every_default(recipe, profile, subclassed):
    own = {"epochs": 3000, "batch_size": 77, "learning_rate": 0.01, "weight_decay": 0.0, "optimizer": "adamw"}
    base = ecoc_keras.Recipe.named(recipe)
    annotations = {"__annotations__": {name: type(value) for name, value in own.items()}}
    made = type("Mine", (base,), own | annotations)() if subclassed else base(**own)
    small = {"architecture": "released", "examples": 200, "epochs": None}
    settings = config_for("tanh4", made, profile, **small).stored_settings()
    assert {name: settings[name] for name in own} == own
    assert config_for("tanh4", made, profile, **small, batch_size=5).batch_size == 5


def test_every_option_that_decides_the_weights_can_show_in_a_folders_name():
    named = {"recipe", "seed", *run_folder.ALWAYS_IN_NAME, *run_folder.IN_NAME_IF_TAKEN}
    assert set(ModelOptions.__annotations__) <= named


def test_a_robust_recipe_refuses_mixed_precision():
    with pytest.raises(EcocError, match="needs float32"):
        config_for("tanh4", "adversarial", precision="mixed")


@pytest.mark.slow
def test_the_saved_weights_are_the_running_average_of_the_epochs(bars):
    options = {"recipe": "quick", "epochs": 3, "architecture": tiny, "validation": 0}
    plain = ecoc_keras.train(bars, "tanh4", **options, snapshots=1, out="plain")
    first, second, third = map(weights_of, (*plain.snapshots(), plain))
    averaged = ecoc_keras.train(bars, "tanh4", **options, weight_averaging=0.75, out="averaged")
    expected = 0.75 * (0.75 * first + 0.25 * second) + 0.25 * third
    np.testing.assert_allclose(weights_of(averaged), expected, atol=1e-6)
