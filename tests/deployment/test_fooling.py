"""`fool`, judged by `predict` on the file that it writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ecoc_keras
from support import bar_images

pytestmark = pytest.mark.slow


def save_bar(name, size, mode):
    picture = Image.fromarray(bar_images(1)[0][0, ..., 0]).resize(size, Image.Resampling.BICUBIC).convert(mode)
    tint = [1, 0.95, 0.8] if mode == "RGB" else 1
    Image.fromarray((np.asarray(picture) * tint).astype(np.uint8)).save(name)


@pytest.mark.parametrize(
    ("name", "size", "mode", "target"), [("bar.png", (8, 8), "L", None), ("bar.jpg", (203, 151), "RGB", "2")]
)
def test_the_saved_file_fools_predict_at_its_own_size(run, cli, name, size, mode, target):
    save_bar(name, size, mode)
    options = ["--target-class", target] if target else []
    found = json.loads(cli("fool", run, name, "--out", "out.png", "--comparison", "both.png", "--json", *options).out)
    before, after = (each.class_name for each in ecoc_keras.predict(run, [name, "out.png"]))
    assert after != before
    assert after == (target or found["after"]["class_name"])
    original, fooled = (np.asarray(Image.open(each), int) for each in (name, "out.png"))
    assert fooled.shape == original.shape
    assert np.abs(fooled - original).max() == round(255 * found["linf"])
    assert found["linf"] < 0.6
    assert Image.open("both.png").width > 3 * size[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "bar.png", "--overwrite"], "different files"),
        (["--out", "mine.png"], "--overwrite"),
        (["--out", "out.jpg"], "must end in .png"),
        (["--out", "out.png", "--target-class", "cat"], "Unknown class"),
        (["--out", "out.png", "--target-class", "0"], "already"),
    ],
)
def test_nothing_is_lost_to_a_wrong_option(run, cli, options, message):
    save_bar("bar.png", (8, 8), "L")
    Path("mine.png").write_text("mine")
    assert message in cli("fool", run, "bar.png", *options, status=1).err
    assert Path("mine.png").read_text() == "mine"
