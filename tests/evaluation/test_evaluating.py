"""Which measurements `evaluate` makes, and what it does when one can't be made."""

import json
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.evaluation import evaluating
from support import save_bars


@pytest.mark.slow
def test_a_measurement_that_fails_stops_no_other(run, monkeypatch):
    monkeypatch.setattr(BaseAttack.named("noise"), "search", lambda *_: 1 / 0)
    row = ecoc_keras.evaluate(run, eps=0.6, examples=3, skip="cw,bsa,pgd")
    assert row["noise"] is None
    assert row["robust"]["accuracy"] == 0
    assert row["random"]["examples"] == 3
    assert row["notes"] == ["Not measured: noise. ZeroDivisionError: division by zero."]


@pytest.mark.slow
def test_probability_quality_against_a_named_data_set(run):
    np.savez(
        "other.npz",
        images=np.random.default_rng(0).integers(0, 256, (12, 20, 20, 3), np.uint8),
        labels=np.arange(12) % 2,
    )
    row = ecoc_keras.evaluate(run, eps=0.5, ood="other.npz", skip=("cw", "bsa", "pgd"))
    assert {name: each["examples"] for name, each in row["auroc"].items()} == {
        "random": 30,
        "adversarial": 30,
        "ood other": 12,
    }
    assert row["auroc"]["random"]["auroc"] > 0.8
    # The most confident mistakes are harder to tell from test images than random pixels are.
    assert row["auroc"]["adversarial"]["auroc"] < row["auroc"]["random"]["auroc"] - 0.02

    # Other data that is really the same can't be told from the test images.
    same = ecoc_keras.evaluate(run, eps=0.5, ood=save_bars("same.npz"), skip=("cw", "bsa", "pgd"))
    assert same["auroc"]["ood same"]["auroc"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_a_sweep_follows_the_protocol_and_the_effort(run, monkeypatch):
    asked = []
    monkeypatch.setattr(evaluating, "measure_or_note", lambda _, requests, __: asked.extend(requests) or [])
    ecoc_keras.evaluate(run, sweep=True, protocol="released", effort="thorough")
    attacks = [request.measurement for request in asked]
    assert [each.protocol for each in attacks if each.name == "pgd"] == ["released"] * 4
    assert [each.effort for each in attacks if each.name == "adaptive"] == ["thorough"] * 4


@pytest.mark.slow
def test_a_users_measurement_reaches_evaluate_tables_and_experiments_from_its_one_class(run, bars, cli):
    class Dimmed(ecoc_keras.Measurement):
        name = "dimmed"
        factor: float = 0.5

        def run(self, batch):
            return {"correct": batch.classifier.predict(batch.images * self.factor) == batch.labels}

    test = ecoc_keras.load_dataset(bars).test
    expected = np.mean(ecoc_keras.load(run).predict(np.zeros(test.images.shape, np.float32)) == test.labels)
    row = json.loads(cli("evaluate", run, "--only", "dimmed", "--factor", 0, "--json").out)
    assert row["other_measurements"]["dimmed factor=0.0"]["accuracy"] == expected
    assert row["pgd"] is None

    header, _, line = ecoc_keras.table(run, "markdown").splitlines()[:3]
    assert header.endswith("| dimmed factor=0.0 |")
    assert line.endswith(f"| {100 * expected:.1f} |")

    lines = [f"dataset = '{bars}'", "model = 'tanh4'", "epochs = 1", "measure = [{ name = 'dimmed', factor = 0 }]"]
    Path("dimmed.toml").write_text("\n".join(lines))
    assert ecoc_keras.experiment("dimmed.toml").rows[0]["dimmed factor=0"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "options",
    [
        {"sweep": True, "skip": "adaptive,pgd"},
        {"effort": "thorough", "skip": "adaptive"},
        {"ood": "mnist-sample", "skip": "ood"},
    ],
)
def test_an_option_for_a_skipped_measurement_is_refused(options):
    with pytest.raises(EcocError, match="a setting of none of the measurements"):
        ecoc_keras.evaluate("mnist-tanhens16", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "pgd", "skip": "cw"}, "Give one of them"),
        ({"only": "pgd", "norm": "l2"}, "can't be measured in the norm l2"),
        ({"only": "wieght-noise"}, "weight-noise"),
        ({"only": "pgd", "noise": 0.1}, "--noise is a setting of none"),
    ],
)
def test_a_choice_of_measurements_that_cannot_be_followed_is_refused(options, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.evaluate("mnist-tanhens16", **options)


@pytest.mark.parametrize("name", ["missing.npz", "damaged.npz"])
def test_unreadable_out_of_distribution_data_is_refused_before_any_notice(name, capsys):
    Path("damaged.npz").write_text("This is no archive.")
    with pytest.raises(EcocError, match=name):
        ecoc_keras.evaluate("mnist-tanhens16", ood=name)
    assert capsys.readouterr().err == ""
