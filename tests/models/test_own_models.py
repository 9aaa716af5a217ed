"""A user's own Keras model, with a code head or without, trains, saves, exports and is attacked."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras import Classifier, Code, EcocError
from support import bar_images, needs_tensorflow, python

IMAGES, LABELS = bar_images(60)
FLOATS = (IMAGES / 255).astype(np.float32)
CODE = Code.hadamard(3, 8)


def backbone():
    return keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(16, "relu")], name="same_name")


@pytest.mark.slow
@needs_tensorflow
@pytest.mark.parametrize(
    "make", [lambda: ecoc_keras.code_head(backbone(), CODE), lambda: ecoc_keras.code_ensemble(backbone, CODE)]
)
def test_a_model_with_a_code_head_fits_saves_exports_and_is_attacked(make):
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    network = make()
    network.compile(keras.optimizers.Adam(0.02), ecoc_keras.code_loss(CODE), metrics=[ecoc_keras.CodeAccuracy(CODE)])
    assert network.fit(FLOATS, LABELS, epochs=12, verbose=0).history["accuracy"][-1] == 1
    network.save("own.keras")
    classifier = ecoc_keras.load("own.keras")
    assert classifier.code == CODE
    assert ecoc_keras.attack(classifier, "adaptive", FLOATS, LABELS, eps=0.6).accuracy == 0
    classifier.model.export("exported", verbose=False)
    exported = tf.saved_model.load("exported")
    np.testing.assert_allclose(exported.serve(FLOATS), classifier.model(FLOATS), atol=1e-5)


@pytest.mark.slow
def test_a_compiled_model_reloads_in_a_new_process_whatever_the_import_order():
    network = ecoc_keras.code_head(backbone(), CODE)
    network.compile("adam", ecoc_keras.code_loss(CODE), metrics=[ecoc_keras.CodeAccuracy(CODE)])
    network.save("own.keras")
    script = (
        "import keras, ecoc_keras, support; images, labels = support.bar_images(60);"
        "print(keras.saving.load_model('own.keras').evaluate(images / 255, labels, verbose=0))"
    )
    assert json.loads(python(script)) == pytest.approx(network.evaluate(FLOATS, LABELS, verbose=0), abs=1e-5)


def test_an_ensemble_needs_separate_backbones():
    one = backbone()
    with pytest.raises(EcocError, match="share trainable weights"):
        ecoc_keras.code_ensemble(lambda: one, CODE)
    with pytest.raises(EcocError, match="pass a function"):
        ecoc_keras.code_ensemble(one, CODE)
    with pytest.raises(EcocError, match="compares all of its outputs"):
        ecoc_keras.code_ensemble(backbone, ecoc_keras.Code.identity(4), members=2)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(3, "softmax")

    def call(self, images):
        return self.dense(keras.ops.reshape(images, (-1, 64)))


def functional():
    images = keras.Input((8, 8, 1))
    return keras.Model(images, keras.Sequential([layers.Dense(3, "softmax")])(layers.Flatten()(images)))


def sequential(*head, shape=(8, 8, 1)):
    return keras.Sequential([keras.Input(shape), layers.Flatten(), *head])


@pytest.mark.parametrize(
    "make",
    [
        lambda: sequential(layers.Dense(3, "softmax")),
        lambda: sequential(layers.Dense(3), layers.Softmax()),
        lambda: sequential(layers.Dense(3), layers.Activation("softmax")),
        functional,
        Subclassed,
    ],
)
def test_a_plain_classifier_keeps_its_probabilities(make):
    model = make()
    expected = np.asarray(model(FLOATS))
    classifier = Classifier(model, image_shape=(8, 8, 1))
    np.testing.assert_allclose(classifier.model(FLOATS), expected, atol=1e-6)
    np.testing.assert_array_equal(model(FLOATS), expected)


def test_a_saturated_softmax_is_attacked_through_its_logits():
    model = sequential(layers.Dense(3, "softmax"))
    kernel = model.get_weights()[0] * 1e4
    model.set_weights([kernel, np.zeros(3)])
    np.testing.assert_allclose(Classifier(model).network(FLOATS), FLOATS.reshape(60, 64) @ kernel, atol=0.05)


def test_a_binary_model_that_takes_bytes_without_a_channel_axis_keeps_its_probability():
    model = sequential(layers.Rescaling(1 / 255), layers.Dense(1, "sigmoid"), shape=(8, 8))
    classifier = Classifier(model, pixel_scale=255)
    np.testing.assert_allclose(classifier.model(FLOATS)[:, 1:], model(IMAGES[..., 0]), atol=1e-5)


@pytest.mark.slow
def test_a_baseline_file_becomes_a_run(cli, bars):
    model = sequential(layers.Dense(3, "softmax"))
    model.save("baseline.keras")
    images, labels = bar_images(30, 1)
    adopted = json.loads(cli("adopt", "baseline.keras", bars, "--out", "baseline", "--json").out)
    assert adopted["accuracy"] == (np.argmax(model(images / 255), axis=1) == labels).mean()
    assert json.loads(cli("certify", "baseline", "--eps", 0, "--json").out)["accuracy"] == adopted["accuracy"]
    assert "already holds a run" in cli("adopt", "baseline.keras", bars, "--out", "baseline", status=1).err


def test_labels_outside_the_model_are_refused():
    with pytest.raises(EcocError, match="Label 3 is not one of"):
        ecoc_keras.attack(sequential(layers.Dense(3)), "noise", FLOATS, LABELS + 1)
