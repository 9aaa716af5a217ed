"""A shared copy of a run keeps its figures, and gives away nothing private."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras

pytestmark = pytest.mark.slow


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
