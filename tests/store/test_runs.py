"""Opening runs that are intact, damaged, unsafe or moved."""

import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from support import REFERENCE, bar_images, python, save_bars

pytestmark = pytest.mark.slow


def edit_record(run, **changes):
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | changes))


def test_plain_keras_reloads_the_model_in_a_new_process(run):
    script = (
        "import ecoc_keras, keras, numpy, support, sys;"
        "model = keras.saving.load_model(sys.argv[1]);"
        "numpy.save('out.npy', model(support.bar_images(6)[0] / 255))"
    )
    python(script, run / "model.keras")
    np.testing.assert_allclose(np.load("out.npy"), ecoc_keras.load(run).model(bar_images(6)[0] / 255), atol=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "run.json").write_text('{"format": 1, "sett'), "run.json is damaged"),
        (lambda run: (run / "run.json").write_text("[]"), "run.json is damaged"),
        (lambda run: edit_record(run, code=None), "run.json is damaged"),
        (lambda run: edit_record(run, format=99), "newer format 99.*Upgrade"),
        (lambda run: edit_record(run, finished=False), "hasn't finished"),
        (lambda run: (run / "model.keras").unlink(), "model.keras is damaged"),
        (lambda run: (run / "model.keras").write_bytes((run / "model.keras").read_bytes()[:9000]), "keras is damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_named_as_such(run, damage, message):
    damage(run)
    with pytest.raises(EcocError, match=message):
        ecoc_keras.load(run)


def test_one_changed_byte_of_the_weights_is_noticed(run):
    content = bytearray((run / "model.keras").read_bytes())
    content[len(content) // 2] ^= 1
    (run / "model.keras").write_bytes(content)
    with pytest.raises(EcocError, match="damaged"):
        ecoc_keras.load(run)


def test_code_in_a_model_file_is_refused_even_if_keras_would_allow_it(run):
    marker = str(Path("ran").absolute())
    layer = keras.layers.Lambda(lambda x, marker=marker: (open(marker, "w").close(), x)[1])
    keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), layer]).save(run / "model.keras")
    Path(marker).unlink()
    with pytest.raises(EcocError, match="could run code"):
        ecoc_keras.load(run)
    assert not Path(marker).exists()


def test_weights_in_a_form_that_may_hold_pickles_are_refused(run):
    with zipfile.ZipFile(run / "model.keras") as archive:
        config = archive.read("config.json")
    with zipfile.ZipFile(run / "model.keras", "w") as archive:
        archive.writestr("config.json", config)
        archive.writestr("model.weights.npz", b"")
    with pytest.raises(EcocError, match=r"damaged.*model\.weights\.h5"):
        ecoc_keras.load(run)


def test_a_run_works_after_moving_with_or_without_its_data(tmp_path):
    (tmp_path / "here").mkdir()
    ecoc_keras.train(save_bars(tmp_path / "here/bars.npz"), "tanhens16", **REFERENCE | {"epochs": 1}, out="here/run")
    before = ecoc_keras.attack("here/run", "noise")
    shutil.move("here", "there")
    assert ecoc_keras.attack("there/run", "noise").record == before.record
    assert ecoc_keras.attack("there/run", "noise", sigma=0).accuracy > 0.9

    shutil.move("there/run", "alone")
    with pytest.raises(EcocError, match=r"Pass --data-dir with the path of bars\.npz"):
        ecoc_keras.attack("alone", "random")
    assert ecoc_keras.attack("alone", "random", data_dir="there").examples == 30

    save_bars(tmp_path / "there/bars.npz", channels=3)
    with pytest.raises(EcocError, match="has changed since"):
        ecoc_keras.attack("alone", "random", seed=1, data_dir="there/bars.npz")
