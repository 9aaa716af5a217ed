import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.backend import exporting
from support import bar_images, needs_tensorflow, noise_images, python, save_folder

pytestmark = [needs_tensorflow, pytest.mark.slow]
NAMES = ["a, b", "naïve", "猫"]
# This script runs both exports in a process that can't import this package.
WITHOUT_US = """
import json, sys, numpy as np, tensorflow as tf
sys.modules["ecoc_keras"] = None
model, small, large = tf.saved_model.load("out"), np.load("small.npy"), np.load("large.npy")
lite = tf.lite.Interpreter("out.tflite").get_signature_runner()
found = [model.serve(small).numpy(), *lite(images=small).values(), model.photos(large).numpy()]
print(json.dumps([[name.decode() for name in model.class_names().numpy()], *(each.tolist() for each in found)]))
"""


def test_both_formats_give_the_runs_probabilities_without_this_package(cli):
    save_folder(Path("photos"), *bar_images(90, channels=3), NAMES)
    options = {"architecture": ecoc_keras.Architecture.named("compact")(widths=(8,)), "epochs": 1}
    run = ecoc_keras.train("photos", "tanh", **options).path
    images = bar_images(3, 9, channels=3)[0]
    large = np.stack([np.asarray(Image.fromarray(image).resize((50, 37))) for image in images])
    save_folder(Path("large"), large, [0, 0, 0])
    np.save("small.npy", images.astype(np.float32) / 255)
    np.save("large.npy", large)
    cli("export", run, "--format", "savedmodel", "--out", "out")
    assert json.loads(cli("export", run, "--out", "out.tflite", "--json").out)["largest_difference"] < 1e-4
    names, served, lite, resized = json.loads(python(WITHOUT_US))
    assert names == zipfile.ZipFile("out.tflite").read("labels.txt").decode().splitlines() == NAMES
    for found in (served, lite):
        np.testing.assert_allclose(found, ecoc_keras.load(run).decide(images).probabilities, atol=1e-5)
    predicted = [each.probability for each in ecoc_keras.predict(run, "large")]
    np.testing.assert_allclose(np.max(resized, axis=1), predicted, atol=5e-3)


def test_only_an_earlier_export_is_replaced_and_only_by_one_that_passes_the_check(run, monkeypatch):
    with pytest.raises(EcocError, match="never replaced"):
        ecoc_keras.export(run, out=run, overwrite=True)
    first = ecoc_keras.export(run, "tflite")
    shutil.copy(first.path, "kept")
    with pytest.raises(EcocError, match="--overwrite"):
        ecoc_keras.export(run, "tflite")

    # The converter is handed a model with another decoder, so the export differs from the run.
    write, other = exporting.write_tflite, ecoc_keras.load(run).with_decoder("paper").model
    monkeypatch.setattr(
        exporting, "write_tflite", lambda program, path: write(replace(program, model=other, serve=other), path)
    )
    with pytest.raises(EcocError, match="differ from the run's"):
        ecoc_keras.export(run, "tflite", overwrite=True)
    assert [path.read_bytes() for path in Path("exports").iterdir()] == [Path("kept").read_bytes()]


@pytest.mark.parametrize(
    ("format", "out", "words"),
    [
        ("tflite", "p.ONNX", "stands for onnx"),
        (None, "p.keras", "already has a model.keras"),
        ("savedmodel", "p.h5", r"doesn't write \.h5"),
        (None, "saved_model.pb", r"doesn't write \.pb"),
        ("savedmodel", "p.tflite", "stands for tflite"),
        ("tflite", "runs", "is a folder"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(run, format, out, words):
    with pytest.raises(EcocError, match=words):
        ecoc_keras.export(run, format, out)
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_overwriting_keeps_the_users_files_at_any_depth(run):
    folder = ecoc_keras.export(run, out="model.v2").path
    ours = set(folder.rglob("*"))
    theirs = [folder / place / "mine.txt" for place in (".", "variables", "assets", "assets.extra")]
    for path in theirs:
        path.write_text("mine")
    (folder / "saved_model.pb").write_text("earlier")
    (folder / "variables/variables.data-00001-of-00002").write_text("earlier")
    ecoc_keras.export(run, out=folder, overwrite=True)
    assert set(folder.rglob("*")) == ours | set(theirs)
    assert {path.read_text() for path in theirs} == {"mine"}
    images = bar_images(3)[0].astype(np.float32) / 255
    expected = ecoc_keras.load(run).decide(images).probabilities
    np.testing.assert_allclose(exporting.open_saved_model(folder)(images)["probabilities"], expected, atol=1e-5)


@pytest.mark.parametrize("out", ["model.onnx", "model.tflite"])
def test_an_export_of_a_mixed_precision_classifier_declines_what_the_classifier_does(out):
    import tensorflow as tf

    layers = [keras.layers.Conv2D(4, 3, dtype="mixed_bfloat16"), keras.layers.Flatten(), keras.layers.Dense(3)]
    network, (images, labels) = keras.Sequential([keras.Input((8, 8, 1)), *layers]), bar_images(300)
    layers[0].set_weights([np.random.default_rng(0).normal(size=(3, 3, 1, 4)), np.zeros(4)])
    features = np.asarray(layers[0](images / 255), float).reshape(300, -1)
    layers[2].set_weights([np.linalg.lstsq(features, np.eye(3)[labels], rcond=0.1)[0], np.zeros(3)])
    classifier = ecoc_keras.calibrate(ecoc_keras.Classifier(network), *bar_images(120, 1))
    exported = ecoc_keras.export(classifier, out=out, abstain=0.2)

    ordinary, strange = bar_images(60, 2)[0], noise_images(20)[0]
    given = np.concatenate([ordinary, strange]).astype(np.float32) / 255
    if exported.format == "onnx":
        probabilities, declined = onnxruntime.InferenceSession(out).run(
            ["probabilities", "declined"], {"images": given}
        )
    else:
        outputs = tf.lite.Interpreter(out).get_signature_runner()(images=given)
        probabilities, declined = outputs["probabilities"], outputs["declined"]
    decisions = classifier.decide(given)
    assert layers[0].compute_dtype == "bfloat16"
    assert probabilities.dtype == np.float32
    assert (probabilities[:60].argmax(axis=1) == decisions.predicted[:60]).all()
    assert np.mean(declined == (decisions.typicality < 0.2)) > 0.95
    assert 0 < declined[:60].mean() < 0.4
    assert declined[60:].all()
    with pytest.raises(EcocError, match="--overwrite"):
        ecoc_keras.export(classifier, out=out)
