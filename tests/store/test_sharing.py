import shutil
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import files
from ecoc_keras.store import writing


def test_a_shared_copy_has_the_same_figures_and_no_image_or_path(run, bars, cli, tmp_path):
    result = ecoc_keras.attack(run, "noise")
    shutil.copy(result.arrays_path, run / "results/.writing-noise.images.npz")
    (run / "results/pgd-0123456789ab.partial").mkdir()
    shutil.copy(result.arrays_path, run / "results/pgd-0123456789ab.partial/0.npz")
    (run / "private.txt").write_text("private")
    cli("share", run, "--out", "sent/bars")

    assert ecoc_keras.table("sent/bars", "csv") == ecoc_keras.table(run, "csv")
    kept = [path for path in Path("sent").rglob("*") if path.is_file()]
    assert {path.suffix for path in kept} == {".json", ".npz", ".keras"}
    assert all(array.ndim < 3 for path in kept if path.suffix == ".npz" for array in np.load(path).values())
    assert not any(
        word in path.read_text() for path in kept if path.suffix == ".json" for word in (bars.parent.name, "..")
    )
    assert ecoc_keras.attack("sent/bars", "noise", data_dir=bars).accuracy == result.accuracy


def test_the_next_work_on_a_run_clears_what_a_killed_process_left(run):
    left = [run / ".writing-run.json", run / "results/.writing-x.images.npz", run / "results/a.partial/.writing-0.npz"]
    for path in left:
        path.parent.mkdir(exist_ok=True)
        path.write_text("half")
    ecoc_keras.attack(run, "noise")
    assert not any(path.exists() for path in left)


@pytest.mark.parametrize("moves", [0, 1])
def test_a_replacement_that_is_cut_short_completes_when_the_run_is_opened(run, monkeypatch, moves):
    staged = ecoc_keras.share("mnist-softmax-quick", writing.staging_folder(run))
    expected, done, move = files.sha256(staged.model_path), [], Path.replace

    def cut_short(path, target):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(move(path, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", cut_short)
        writing.complete_replacement(run)
    assert (ecoc_keras.load(run).code.classes, files.sha256(run / "model.keras")) == (10, expected)
