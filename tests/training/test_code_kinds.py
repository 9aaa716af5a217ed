"""Training with each kind of code, and with clipped weights."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import CodeKind, EcocError
from ecoc_keras.training.code_kinds import Random

pytestmark = pytest.mark.slow
PLUGIN = """
import keras, numpy as np, ecoc_keras

class Plain(ecoc_keras.Architecture):
    name = "plain"
    def logits(self, images, member):
        return keras.layers.Dense(member.bits)(keras.layers.Flatten()(images))

class Thermometer(ecoc_keras.CodeKind):
    name = "thermometer"
    stride: int = 1
    def matrix(self, request):
        return np.arange(request.bits) < self.stride * np.arange(request.classes)[:, None]
"""


def features():
    return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(16, "relu")])


def test_a_users_kind_takes_its_settings_from_the_command_line(cli, bars):
    Path("parts.py").write_text(PLUGIN)
    options = ["--architecture", "plain", "--epochs", 1, "--code", "thermometer", "--stride", 2]
    printed = cli("--plugin", "parts.py", "train", bars, "tanh4", *options).err
    [record] = Path("runs").glob("*thermometer*/run.json")
    assert json.loads(record.read_text())["code"]["matrix"] == [[-1, -1, -1, -1], [1, 1, -1, -1], [1, 1, 1, 1]]
    assert "a distance of at least 2 " in printed


def test_an_experiment_sweeps_kinds_and_settings_and_reports_their_codes(cli, bars):
    Path("parts.py").write_text(PLUGIN)
    Path("codes.toml").write_text(f"""
        dataset = '{bars}'
        architecture = "plain"
        epochs = 1
        model = "tanh6"
        measure = [{{ name = "noise", sigma = 3 }}]
        [[train]]
        code = "thermometer"
        stride = [1, 3]
        [[train]]
        code = "random"
        name = "tossed"
        measure = [{{ name = "bit-flips", most_flips = 1 }}]
    """)
    assert "over 1" in cli("--plugin", "parts.py", "experiment", "codes.toml").out
    outcome = ecoc_keras.experiment("codes.toml")
    assert [row["code_distance"] for row in outcome.rows[:2]] == [1, 3]
    assert [row["code_kind"] for row in outcome.rows] == ["thermometer", "thermometer", "random"]

    run = outcome.runs[2]
    attacked = ecoc_keras.attack(run, "noise", sigma=3).arrays
    errors = np.sign(ecoc_keras.load(run).network(attacked["adversarial"])) != run.code.matrix[attacked["labels"]]
    expected = np.corrcoef(errors.T)[np.triu_indices(6, 1)].mean()
    assert outcome.rows[2]["noise sigma=3_bit_error_correlation"] == pytest.approx(expected)
    assert "benign_bit_error_correlation" in outcome.rows[2]


def test_a_run_keeps_its_code_and_another_seed_gets_another(bars, monkeypatch):
    options = {"architecture": features, "epochs": 1, "code": "random"}
    first, second = (ecoc_keras.train(bars, "tanh12", seed=seed, **options) for seed in (0, 1))
    monkeypatch.setattr(Random, "matrix", None)
    assert first.code != second.code
    assert ecoc_keras.train(bars, "tanh12", **options).code == first.code


def test_a_learned_code_follows_what_another_run_finds_alike(run):
    # Classes 0 and 1 are the same picture but for its noise, and so are classes 2 and 3.
    rng, labels = np.random.default_rng(0), np.arange(80) % 4
    images = rng.integers(0, 50, (80, 16, 16), np.uint8)
    images[labels < 2, 6:8], images[labels >= 2, :, 6:8] = 255, 255
    np.savez("twins.npz", x_train=images, y_train=labels, x_test=images[:8] + 1, y_test=labels[:8])
    options = {"recipe": "transfer", "architecture": features, "epochs": 1, "code": "learned", "similarity_from": run}
    near = ecoc_keras.train("twins.npz", "tanh16", **options)
    distant = ecoc_keras.train("twins.npz", "tanh16", similar_classes="distant", **options)
    assert near.code.distances()[0, 1] < near.code.distances()[0, 2]
    assert distant.code.distances()[0, 1] > distant.code.distances()[0, 2]
    assert near.settings["code_settings"]["similarity_from"] == "bars"


class TooShort(CodeKind):
    name = "too-short"

    def matrix(self, request):
        return np.eye(request.classes)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("tanh8", {"code": "optimized"}, "optimised"),
        ("softmax", {"code": "random"}, "Choose tanh"),
        ("tanh1", {"code": "random"}, "at least 2"),
        ("tanh8", {"similar_classes": "near"}, "Add --code learned"),
        ("tanh8", {"code": "random", "similar_classes": "near"}, "has no setting"),
        ("tanh8", {"code": "learned", "similarity_from": "compact"}, "isn't pretrained"),
        ("tanh8", {"code": TooShort}, "3 rows of 8 bits"),
    ],
)
def test_a_code_that_cant_be_made_is_refused_before_anything_is_written(bars, model, options, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.train(bars, model, **options)
    assert not Path("runs").exists()


def test_clipping_keeps_every_kernel_near_its_root_mean_square(bars):
    run = ecoc_keras.train(bars, "tanh8", architecture=features, epochs=1, learning_rate=0.02, weight_clipping=1.3)
    kernels = [weight for weight in ecoc_keras.load(run).network.get_weights() if weight.ndim == 2]
    assert [np.abs(each).max() / np.sqrt(np.mean(each**2)) for each in kernels] == pytest.approx([1.3, 1.3], abs=0.02)
