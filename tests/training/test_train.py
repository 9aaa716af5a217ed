"""Training from start to finish: what decides the weights, and what survives interruptions and failures."""

import errno
import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError, progress
from ecoc_keras.interrupts import pressed
from ecoc_keras.report.table import table_rows
from ecoc_keras.training import loop, members
from ecoc_keras.training.checkpoints import load_checkpoint
from support import (
    COMMAND,
    REFERENCE,
    REFERENCE_OPTIONS,
    after_each_checkpoint,
    bar_images,
    config_for,
    inputs_for,
    interrupt,
    python,
    save_bars,
    wait_for,
    weights_of,
)

FIRST_CHECKPOINT = Path("run/checkpoints/member-0.npz")


def train(data, **changes):
    return ecoc_keras.train(data, "tanhens16", **{**REFERENCE, "out": "run", "workers": 1, **changes})


@pytest.mark.parametrize(("profile", "shape", "epochs"), [("mnist", (28, 28, 1), 150), ("cifar10", (32, 32, 3), 400)])
def test_the_paper_recipe_has_the_papers_settings(profile, shape, epochs):
    config = config_for(recipe="paper", profile=profile, examples=50_000, image_shape=shape, epochs=None)
    assert config.epochs == epochs
    assert config.batch_size == 200
    assert config.epoch_steps == 250
    assert config.learning_rate == 3e-4
    assert config.schedule == "constant"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["softmax", "logisticens"])
def test_a_small_colour_set_is_learned(model):
    narrow = ecoc_keras.Architecture.of("supplement", filters=8)
    run = ecoc_keras.train(save_bars("colour.npz", channels=3), model, recipe="quick", epochs=2, architecture=narrow)
    assert run.path.name.startswith(f"colour-{model}-quick")
    images, labels = bar_images(30, 1, channels=3)
    assert (ecoc_keras.load(run).predict(images) == labels).mean() > 0.9


@pytest.mark.slow
def test_the_seed_alone_decides_the_weights(bars, reference_run, monkeypatch):
    assert (weights_of(train(bars, seed=1, out="other")) != weights_of(reference_run)).mean() > 0.9
    # The reference run took whole epochs as tasks. This one takes a few steps at a time.
    monkeypatch.setattr(members, "_FIRST_TASK_PIXELS", 7 * 16 * 64)
    monkeypatch.setattr(members, "_TASK_SECONDS", 0.2)
    assert (weights_of(train(bars)) == weights_of(reference_run)).all()


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(bars, reference_run, capsys):
    command = [*COMMAND, "train", bars, *REFERENCE_OPTIONS, "--out", "run"]
    with subprocess.Popen(command) as process:
        wait_for(FIRST_CHECKPOINT.exists)
        process.kill()
    with pytest.raises(EcocError, match=r"unfinished run with different settings \(epochs 2, not 3\)"):
        train(bars, epochs=3)
    assert (weights_of(train(bars, overwrite=True)) == weights_of(reference_run)).all()
    assert "member 0, epoch 1/2" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("failing_write", [7, 10, 11], ids=["checkpoint", "model", "record"])
def test_a_full_disk_loses_nothing(bars, reference_run, monkeypatch, failing_write):
    writes = []

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) == failing_write:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(EcocError, match=r"No space left on device.*intact"):
        train(bars)
    assert load_checkpoint(FIRST_CHECKPOINT).step == (50 if failing_write == 7 else 100)
    assert not list(Path("run").rglob(".writing*"))
    assert (weights_of(train(bars)) == weights_of(reference_run)).all()


@pytest.mark.slow
def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_epoch(bars, monkeypatch):
    augment = loop.augment

    def infinite_after_the_first_epoch(images, rows, turns, *others):
        # An image's turn is its row plus the number of passes over the data so far, and an epoch has about 7 passes.
        is_early = keras.ops.max(turns - rows) < 10
        return augment(images, rows, turns, *others) / keras.ops.cast(is_early, "float32") ** 2

    monkeypatch.setattr(loop, "augment", infinite_after_the_first_epoch)
    with pytest.raises(EcocError, match=r"NaN or infinite in epoch 2.*epoch 1 is kept"):
        train(bars)
    kept = load_checkpoint(FIRST_CHECKPOINT)
    assert kept.step == 50
    assert all(np.isfinite(weight).all() for weight in kept.weights)
    FIRST_CHECKPOINT.write_bytes(FIRST_CHECKPOINT.read_bytes()[:500])
    with pytest.raises(EcocError, match=r"member-0\.npz is damaged"):
        train(bars)


@pytest.mark.slow
def test_a_finished_run_is_replaced_only_when_asked(bars, run):
    before = (run / "model.keras").read_bytes()
    ecoc_keras.attack(run, "noise")
    train(bars, out=run)
    with pytest.raises(EcocError, match=r"finished run with different settings \(seed 0, not 1\)"):
        train(bars, out=run, seed=1)
    with pytest.raises(EcocError, match="is not a run"):
        train(bars, out=run.parent, overwrite=True)
    assert (run / "model.keras").read_bytes() == before
    assert train(bars, out=run, seed=1, epochs=1, overwrite=True).record["seed"] == 1
    assert not list(run.glob("results/noise*"))


@pytest.mark.slow
def test_overwrite_keeps_the_old_model_until_the_new_one_is_finished(bars, run, monkeypatch, capsys):
    (run / "notes.txt").write_text("mine")
    (run / "results/plot.png").write_text("mine")
    before = (run / "model.keras").read_bytes()
    with pytest.raises(EcocError, match="No Dask scheduler"):
        train(bars, out=run, seed=1, overwrite=True, workers=None, scheduler="nonsense://127.0.0.1:9")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_each_checkpoint(patch, interrupt)
        train(bars, out=run, seed=1, overwrite=True)
    assert (run / "model.keras").read_bytes() == before
    assert table_rows(run)[0]["benign"]["examples"] == 30

    assert train(bars, out=run, seed=1, overwrite=True).record["seed"] == 1
    assert "Resuming" in capsys.readouterr().err
    assert sorted(path.name for path in run.iterdir() if path.name != ".lock") == [
        "model.keras",
        "notes.txt",
        "results",
        "run.json",
        "seen-images.npz",
        "split.npz",
    ]
    assert (run / "results/plot.png").exists()


@pytest.mark.parametrize("record", ['{"format": 1, "tool": "another"}', "{", '{"format": 99}'])
def test_overwrite_never_touches_another_tools_folder(bars, record):
    Path("run/results").mkdir(parents=True)
    content = {"run/run.json": record, "run/results/table-0123456789ab.json": "theirs", "run/model.keras": "theirs"}
    for name, text in content.items():
        Path(name).write_text(text)
    with pytest.raises(EcocError, match="never replaced"):
        train(bars, overwrite=True)
    assert {str(path): path.read_text() for path in Path("run").rglob("*.*")} == content


@pytest.mark.slow
def test_a_long_paper_run_points_to_quick_and_its_estimate_leaves_out_starting_up(bars, monkeypatch, capsys):
    hours, run = [], loop.Trainer.run

    def slowly(trainer, steps):
        hours.append(2 if hours else 100)
        return run(trainer, steps)

    monkeypatch.setattr(loop.Trainer, "run", slowly)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 3600 * sum(hours)))
    train(bars, recipe="paper", batch_size=8)
    hints = [line for line in capsys.readouterr().err.splitlines() if "--recipe quick" in line]
    assert hours == [100, 2, 2, 2]
    assert hints == ["At this pace it takes 4.0 h. `--recipe quick` or `fast` suits a laptop."]


@pytest.mark.slow
def test_a_code_can_be_read_from_a_spreadsheets_csv(bars, cli):
    Path("code.csv").write_text("\ufeff0;0;1\r\n1;1;1\r\n\r\n0;1;0\r\n", encoding="utf-8")
    printed = cli(
        "train",
        bars,
        "tanh",
        "--recipe",
        "quick",
        "--epochs",
        1,
        "--architecture",
        "shallow",
        "--code",
        "code.csv",
        "--json",
    ).out
    assert json.loads(printed)["min_distance"] == 2
    assert ecoc_keras.load("runs/bars-tanh-quick-shallow").code.matrix.tolist() == [[-1, -1, 1], [1, 1, 1], [-1, 1, -1]]


@pytest.mark.slow
def test_jax_trains_without_tensorflow_and_tensorflow_attacks_the_run(bars):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'tensorflow_datasets', 'cleverhans']));"
        "from ecoc_keras.cli import main; main()"
    )
    # Each backend has its own random numbers, so only without augmentation do they take the same steps.
    python(script, "train", bars, *REFERENCE_OPTIONS, "--no-augment", "--out", "run", KERAS_BACKEND="jax")
    reference_run = train(bars, augment=False, out="other")
    assert "jax" in json.loads(Path("run/run.json").read_text())["versions"]
    images = bar_images(30, 1)[0] / 255
    ours, theirs = (ecoc_keras.load(run).network(images) for run in ("run", reference_run))
    np.testing.assert_allclose(ours, theirs, atol=0.05)
    assert ecoc_keras.attack("run", "pgd", eps=0.6, steps=20).accuracy < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("work", ["ecoc_keras.load(run)", "save_model(build_model('tanh').model, Path('a.keras'))"])
def test_under_jax_model_files_bring_no_messages_from_tensorflow(reference_run, work):
    script = f"""
import os, sys, ecoc_keras
from pathlib import Path
os.dup2(1, 2)
run, build_model = sys.argv[1], ecoc_keras.build_model
from ecoc_keras.models.keras_files import save_model
{work}
"""
    assert python(script, reference_run, KERAS_BACKEND="jax") == ""


@pytest.mark.slow
def test_a_batch_in_pieces_with_the_fast_elu_has_the_plain_gradient():
    import tensorflow as tf

    from ecoc_keras.graphs.activation_swaps import quick_elu

    config, (images, labels) = config_for("tanh4"), bar_images(100)
    trainer, images = loop.Trainer(inputs_for(config), 0), (images / 255).astype(np.float32)
    network, batch = trainer.network, {"images": images, "signs": config.code.signs[labels]}
    assert trainer.context.pieces == 4
    with tf.GradientTape(persistent=True) as tape:
        whole = ecoc_keras.BitHinge(config.code, reduction=None)(labels, network(images))
        with quick_elu(network):
            pieces = config.objective.losses(trainer.context, batch, True)
    np.testing.assert_allclose(*(tape.gradient(loss, network.weights[0]) for loss in (pieces, whole)), atol=1e-4)


@pytest.mark.slow
def test_a_ctrl_c_that_a_library_swallows_still_stops_training(bars, cli):
    pressed.set()
    cli("train", bars, *REFERENCE_OPTIONS, "--out", "run", "--workers", 1, status=130)
    assert not pressed.is_set()
    assert not Path("run/model.keras").exists()
