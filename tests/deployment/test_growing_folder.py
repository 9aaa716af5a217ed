"""The way of someone with photographs: train, look at the mistakes on new ones, add a class, and train again."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import ecoc_keras
from ecoc_keras import EcocError
from support import add_images, bar_images, needs_tensorflow, save_folder, weights_of

pytestmark = pytest.mark.slow
NAMES = ("a", "c", "=d")


class Linear(ecoc_keras.Architecture):
    name = "linear-on-pixels"

    def logits(self, images, member):
        return keras.layers.Dense(member.bits)(keras.layers.Flatten()(images))


OPTIONS = {"epochs": 2, "learning_rate": 0.05, "augment": False}


def test_new_images_give_their_mistakes_and_those_that_were_learnt_are_left_out(cli):
    old_images, old_labels = bar_images(240)
    run = ecoc_keras.train(
        save_folder(Path("old"), old_images, old_labels, NAMES), "tanh", architecture=Linear, **OPTIONS
    )
    images, labels = bar_images(30, 5)
    labels[[4, 7]] = 2, 0  # These two columns get wrong labels, and the second is also faint.
    images[7] = images[7] * 0.4
    paths = sorted(save_folder(Path("new"), images, labels, NAMES).glob("*/*.png"))
    learnt = run.load_data().train
    add_images(Path("new"), learnt.images[:5], [0] * 5, "learnt")

    found = json.loads(cli("evaluate", run.path, "new", "--groups", "none", "--json").out)
    rows = list(csv.DictReader(Path(found["list"]).read_text(encoding="utf-8").splitlines()))
    assert found["left_out"] == 5
    assert found["accuracy"] == pytest.approx(28 / 30)
    assert [(row["file"], row["label"], row["predicted"]) for row in rows] == [
        ("'=d/4.png", "'=d", "c"),
        ("a/7.png", "a", "c"),
    ]
    assert Image.open(found["contact_sheet"]).width > 1000
    declined = [each.class_name is None for each in ecoc_keras.predict(run, paths, abstain=0.05)]
    assert found["abstention"]["answered"] == pytest.approx(1 - np.mean(declined))
    assert "can't be promised" in cli("predict", run.path, "new", "--accuracy", 0.99, status=1).err
    with pytest.raises(EcocError, match="Drop the options for attacks"):
        ecoc_keras.evaluate(run, "new", eps=0.1)

    Path("evaluation.json").write_text("{}")
    with pytest.raises(EcocError, match="of your own"):
        ecoc_keras.evaluate(run, "new", out=".")
    ecoc_keras.train("old", "tanh", architecture=Linear, out=run.path, overwrite=True, **OPTIONS)
    assert not Path(found["list"]).exists()


@pytest.mark.parametrize("model", ["tanh", "softmax"])
def test_a_run_goes_on_with_a_new_class_and_is_compared_with_its_parent(model):
    images, labels = bar_images(150)
    folder = save_folder(Path("photos"), images[labels != 1], labels[labels != 1])
    parent = ecoc_keras.train(folder, model, architecture=Linear, groups="none", **OPTIONS)
    add_images(folder, images[labels == 1], labels[labels == 1], "later")
    child = ecoc_keras.train(folder, model, start_from=parent, **OPTIONS)

    test, comparison = child.load_data().test, child.record["started_from"]["comparison"]
    assert child.class_names == ["a", "b", "c"]
    assert (ecoc_keras.load(child).predict(test.images) == test.labels).all()
    assert comparison["parent"]["examples"] == np.count_nonzero(test.labels != 1)
    assert comparison["parent"]["accuracy"] == 1
    if model == "tanh":
        assert (child.code.matrix[[0, 2]] == parent.code.matrix).all()
        assert child.code.min_distance == 8


def test_transfer_goes_on_from_the_parents_last_layer(run, bars):
    child = ecoc_keras.train(bars, "tanhens16", start_from=run, recipe="transfer", epochs=1, learning_rate=1e-9)
    np.testing.assert_allclose(weights_of(child), weights_of(run), atol=1e-4)


@needs_tensorflow
def test_a_tf_dataset_can_be_trained_on_adopted_with_and_classified():
    import tensorflow as tf

    images, labels = bar_images(90)
    examples = tf.data.Dataset.from_tensor_slices((images, labels))
    options = {"architecture": Linear, "out": "runs/first", **OPTIONS}
    run = ecoc_keras.train(examples.shuffle(90).batch(16), "tanh", **options)
    assert ecoc_keras.train(examples.shuffle(90), "tanh", **options).weights_hash == run.weights_hash
    classifier = ecoc_keras.load(run)
    assert (
        ecoc_keras.save_run(classifier, examples, "runs/second").load_data().fingerprint == run.load_data().fingerprint
    )
    assert (classifier.predict(examples.batch(7)) == labels).all()
    larger = tf.data.Dataset.from_tensor_slices(images[:6].repeat(2, axis=1).repeat(2, axis=2))
    assert [each.class_name for each in ecoc_keras.predict(run, larger)] == list("012012")
