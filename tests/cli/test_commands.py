"""What the commands print when they succeed."""

import csv
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ecoc_keras
from support import COMMAND, bar_images, save_folder


@pytest.mark.slow
def test_an_attack_prints_one_json_document_and_no_tensorflow_noise(run):
    command = [*COMMAND, "attack", run, "pgd", "--examples", "5", "--eps", "8/255", "--steps", "2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [line for line in done.stderr.splitlines() if not line.startswith("Measuring pgd")] == []
    record = json.loads(done.stdout)
    assert record["examples"] == 5
    assert record["settings"]["eps"] == 8 / 255
    assert record["measure"] == "accuracy under this attack"
    assert record["interval"][0] < record["accuracy"] <= record["interval"][1]
    assert {"images", "labels", "adversarial"} <= set(np.load(record["arrays"]))


@pytest.mark.slow
def test_evaluate_and_table_agree_in_every_format(cli, run):
    # A spreadsheet would take this name for a formula, and LaTeX and Markdown would misread its underscore.
    run = run.rename(run.with_name("=my_run"))
    row = json.loads(cli("evaluate", run, "--examples", 6, "--eps", 0.5, "--skip", "cw,bsa", "--json").out)
    assert row["robust"]["accuracy"] == 0
    assert row["robust"]["examples"] == 6
    assert row["cw"] is None

    def table(*options):
        return cli("table", "--eps", 0.5, *options).out

    [csv_row] = csv.DictReader(io.StringIO(table("--format", "csv")))
    assert csv_row["run"] == "'=my_run"
    assert csv_row["cw"] == ""
    assert float(csv_row["pgd"]) == row["pgd"]["accuracy"]
    assert csv_row["seed"] == "0"
    assert csv_row["learning_rate"] == "0.0015"
    assert csv_row["members"] == "2"

    header, _, figures, intervals, sizes = table().splitlines()[:5]
    assert header.split()[2] == "Robust"
    column = header.index("Robust")
    assert [line[column:].split()[0] for line in (figures, intervals, sizes)] == ["0.0", "0.0-39.0", "n=6"]

    assert r"=my\_run" in cli("table", "--format", "latex").out
    assert "| 0.0<br>0.0-39.0<br>n=6 |" in table("--format", "markdown", "--detailed")
    compact = table("--format", "markdown")
    assert compact.splitlines()[2].startswith(r"| =my\_run | 0.5 | 0.0 |")
    assert "Examples: Robust 6," in compact

    # One attack alone doesn't give the worst case, so its result must not be called the robust accuracy.
    assert "robust accuracy" not in cli("attack", run, "pgd", "--examples", 6, "--eps", 0.5).out.lower()


@pytest.mark.parametrize(
    ("options", "names"), [([], None), (["--only", "confusion, Reliability"], ["confusion", "reliability"])]
)
def test_figures_passes_on_the_names_that_only_lists(cli, monkeypatch, options, names):
    received = []

    def figures(runs, *, only=None, **_):
        received.append(only)
        return []

    monkeypatch.setattr("ecoc_keras.cli.reporting.figures", figures)
    cli("figures", *options)
    assert received == [names]


@pytest.mark.slow
def test_predict_prepares_files_as_training_did(cli, tmp_path):
    images, labels = bar_images(30)
    large = images.repeat(3, axis=1).repeat(3, axis=2)
    folder = save_folder(tmp_path / "own", large, labels, names=("$col_%", "=row", "猫"))
    options = ["--members", 1, "--recipe", "quick", "--epochs", 2, "--image-size", 8]
    cli("train", folder, "tanhens16", *options, "--out", "run")

    found = json.loads(cli("predict", "run", folder, "--json").out)
    assert [each["class_name"] for each in found] == [Path(each["path"]).parent.name for each in found]
    data = ecoc_keras.load_dataset(folder, image_size=8)
    as_in_training = ecoc_keras.load("run").decide(np.concatenate([data.train.images, data.test.images])).confidence
    assert sorted(each["probability"] for each in found) == pytest.approx(sorted(as_in_training), abs=1e-5)

    Image.fromarray(large[1, ..., 0]).convert("RGB").save("ONE.JPG", quality=95)
    assert cli("predict", "run", "ONE.JPG", "--format", "csv").out.splitlines()[1].startswith("ONE.JPG,'=row,")


@pytest.mark.slow
def test_predict_reads_12_bit_files_as_training_did(cli, tmp_path):
    images, labels = bar_images(30)
    folder = save_folder(tmp_path / "scans", images.astype(np.uint16) * 16, labels)
    printed = cli(
        "train",
        folder,
        "tanh",
        "--recipe",
        "quick",
        "--architecture",
        "shallow",
        "--epochs",
        2,
        "--pixel-max",
        4095,
        "--out",
        "run",
    ).err
    a, b, c = np.bincount(ecoc_keras.load_dataset(folder, pixel_max=4095).train.labels)
    assert f"3 classes: a ({a}), b ({b}), c ({c})." in printed
    assert all(each.class_name == Path(each.path).parent.name for each in ecoc_keras.predict("run", folder))
