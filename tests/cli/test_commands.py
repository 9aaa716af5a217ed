import csv
import io
import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import ecoc_keras
from support import COMMAND, bar_images, python, save_folder, wait_for

WRONG = [
    (["train", "mnist", "tanhh16"], "Did you mean tanh16"),
    (["train", "mnist", "tanh16", "--recipe", "rapid"], "'rapid' is not one of"),
    (["train", "mnist", "tanh16", "--epochs", "0"], "--epochs"),
    (["train", "mnist", "tanh99999"], "4,096"),
    (["train", "mnist-sample", "tanh8"], "16, 32"),
    (["train", "mnist", "tanh16", "--image-size", "9000"], "512"),
    (["train", "mnist", "tanh16", "--workers", "2", "--scheduler", "x"], "one of them"),
    (["train", "no/such/folder", "tanh16"], "doesn't exist"),
    (["train", ".", "tanh16"], "inside the data"),
    (["attack", "nowhere", "pgd"], "nowhere is not a run"),
    (["attack", "runs/bars", "fgsm"], "'fgsm' is not one of"),
    (["attack", "runs/bars", "pgd", "--eps", "8"], "from 0 to 1"),
    (["attack", "runs/bars", "pgd", "--eps", "nan"], "must be a number"),
    (["attack", "runs/bars", "pgd", "--norm", "l2"], "norm is linf"),
    (["attack", "runs/bars", "cw", "--eps", "0.1"], "no setting 'eps'"),
    (["evaluate", "runs/bars", "--skip", "pdg"], "Did you mean pgd"),
    (["evaluate", "runs/bars", "--ood", "no/such.npz"], "doesn't exist"),
    (["certify", "runs/bars", "--eps", "2"], "from 0 to 1"),
    (["extend", "runs/bars", "--bits", "17", "--out", "x"], "20, 24"),
    (["predict", "runs/bars", "missing.png"], "missing.png doesn't exist"),
    (["train", "mnist", "tanh16", "--architecture", "suplement"], "Did you mean supplement"),
    (["train", "mnist", "tanh16", "--architecture", "no.keras"], "no.keras doesn't exist"),
    (["train", "mnist", "tanh16", "--learning-rate", "0"], "above 0"),
    (["train", "mnist-sample", "tanh16", "--activation", "softmax"], "needs a one-hot code"),
    (["train", "mnist-sample", "tanhens16", "--loss", "decoded"], "one network"),
    (["train", "mnist-sample", "tanh16", "--attack-steps", "3"], "no use for --attack-steps"),
    (["attack", "runs/bars", "submitted"], "needs from"),
    (["attack", "runs/bars", "pgd", "--target-class", "7"], "Unknown class '7'"),
    (["share", "runs/bars", "--out", "runs"], "not empty"),
    (["figures", "runs"], "has no run.json"),
]


@pytest.mark.parametrize(("arguments", "words"), WRONG, ids=[" ".join(arguments) for arguments, _ in WRONG])
def test_wrong_input_gets_one_clear_line(cli, run, arguments, words):
    printed = cli(*arguments, status=2 if "not one of" in words or words == "--epochs" else 1)
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert words in printed.err


def test_help_lists_tables_and_refusals_never_import_tensorflow(run):
    script = """
import contextlib, json, sys
from ecoc_keras.cli import cli, main
helps = [["--help"], *([name, "--help"] for name in cli.commands)]
for arguments in [*helps, ["list"], ["table"], *json.loads(sys.argv[1])]:
    sys.argv[1:] = arguments
    with contextlib.suppress(SystemExit):
        main()
    assert not {"tensorflow", "keras"} & set(sys.modules), arguments
"""
    assert "TanhEns16 on bars" in python(script, json.dumps([arguments for arguments, _ in WRONG]))


def test_an_attack_prints_one_json_document_and_no_tensorflow_noise(run):
    command = [*COMMAND, "attack", run, "pgd", "--examples", "5", "--eps", "8/255", "--steps", "2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [line for line in done.stderr.splitlines() if not line.startswith("Measuring pgd")] == []
    record = json.loads(done.stdout)
    assert (record["examples"], record["settings"]["eps"], record["measure"]) == (
        5,
        8 / 255,
        "accuracy under this attack",
    )
    assert record["interval"][0] < record["accuracy"] <= record["interval"][1]
    assert {"images", "labels", "adversarial"} <= set(np.load(record["arrays"]))


def test_evaluate_and_table_agree_in_every_format(cli, run):
    run = run.rename(run.with_name("=my_run"))
    row = json.loads(cli("evaluate", run, "--examples", 6, "--eps", 0.5, "--skip", "cw,bsa", "--json").out)
    assert (row["robust"]["accuracy"], row["robust"]["examples"], row["cw"]) == (0, 6, None)
    [flat] = csv.DictReader(io.StringIO(cli("table", "--eps", 0.5, "--format", "csv").out))
    assert (flat["run"], flat["cw"], float(flat["pgd"])) == ("'=my_run", "", row["pgd"]["accuracy"])
    header, _, figures, intervals, sizes = cli("table", "--eps", 0.5).out.splitlines()[:5]
    column = header.index("Robust")
    assert [line[column:].split()[0] for line in (figures, intervals, sizes)] == ["0.0", "0.0-39.0", "n=6"]
    assert header.split()[2] == "Robust"
    assert r"=my\_run" in cli("table", "--format", "latex").out
    assert "| 0.0<br>0.0-39.0<br>n=6 |" in cli("table", "--eps", 0.5, "--format", "markdown", "--detailed").out
    compact = cli("table", "--eps", 0.5, "--format", "markdown").out
    assert (compact.splitlines()[2][:24], "Examples: Robust 6," in compact) == (r"| =my\_run | 0.5 | 0.0 |", True)
    assert (flat["seed"], flat["learning_rate"], flat["members"]) == ("0", "0.0015", "2")
    assert "robust accuracy" not in cli("attack", run, "pgd", "--examples", 6, "--eps", 0.5).out.lower()


def test_predict_prepares_files_as_training_did(cli, tmp_path):
    images, labels = bar_images(30)
    names = ("$col_%", "=row", "猫")
    large = images.repeat(3, axis=1).repeat(3, axis=2)
    folder = save_folder(tmp_path / "own", large, labels, names)
    cli(
        "train",
        folder,
        "tanhens16",
        "--members",
        1,
        "--recipe",
        "quick",
        "--epochs",
        2,
        "--image-size",
        8,
        "--out",
        "run",
    )
    found = json.loads(cli("predict", "run", folder, "--json").out)
    assert [each["class_name"] for each in found] == [Path(each["path"]).parent.name for each in found]
    data, classifier = ecoc_keras.load_dataset(folder, image_size=8), ecoc_keras.load("run")
    trained_on = classifier.decide(np.concatenate([data.train.images, data.test.images])).confidence
    assert sorted(each["probability"] for each in found) == pytest.approx(sorted(trained_on), abs=1e-5)

    Image.fromarray(large[1, ..., 0]).convert("RGB").save("ONE.JPG", quality=95)
    assert cli("predict", "run", "ONE.JPG", "--format", "csv").out.splitlines()[1].startswith("ONE.JPG,'=row,")


@pytest.mark.parametrize("delay", [0.15, 1.5])
def test_ctrl_c_during_start_up_shows_no_traceback(run, delay):
    with subprocess.Popen(
        [*COMMAND, "attack", run, "cw"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # Counted in its own time, so that a busy machine doesn't move the signal into Python's start.
        wait_for(lambda: sum(psutil.Process(process.pid).cpu_times()[:2]) >= delay)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert (process.returncode, errors.lstrip()) == (
        130,
        "Interrupted. Finished work is saved; the same command resumes.\n",
    )


def test_predict_reads_deep_files_as_training_did(cli, tmp_path):
    images, labels = bar_images(30)
    folder = save_folder(tmp_path / "scans", images.astype(np.uint16) * 16, labels)
    printed = cli("train", folder, "tanh", "--recipe", "quick", "--epochs", 2, "--pixel-max", 4095, "--out", "run").err
    a, b, c = np.bincount(ecoc_keras.load_dataset(folder, pixel_max=4095).train.labels)
    assert f"3 classes: a ({a}), b ({b}), c ({c})." in printed
    assert all(each.class_name == Path(each.path).parent.name for each in ecoc_keras.predict("run", folder))
