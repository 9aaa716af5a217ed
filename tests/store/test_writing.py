"""A run stays whole when a process is killed, or when two want to work on it."""

import subprocess
import sys
from pathlib import Path

import pytest

import ecoc_keras
from ecoc_keras import EcocError, files
from ecoc_keras.store import writing

pytestmark = pytest.mark.slow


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
    assert ecoc_keras.load(run).code.classes == 10
    assert files.sha256(run / "model.keras") == expected


def test_a_second_process_is_refused_until_the_first_dies(run, bars):
    script = (
        "import sys, pathlib; from ecoc_keras.store.writing import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, run], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(EcocError, match="Another process is working on"):
            ecoc_keras.train(bars, "tanhens16", out=run, overwrite=True)
        with pytest.raises(EcocError, match="Another process is working on"):
            ecoc_keras.attack(run, "noise")
        holder.kill()
    assert ecoc_keras.attack(run, "noise").examples == 30
