"""A wrapped model gives its own inference answer on every path, and keeps up with changes to its layers."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras import Batch, Classifier, Code, Decoder
from ecoc_keras.faults.weights import LostMember
from ecoc_keras.models.building import split_members
from support import bar_images, needs_tensorflow, save_folder

IMAGES, LABELS = bar_images(60)
FLOATS = (IMAGES / 255).astype(np.float32)


@keras.saving.register_keras_serializable("tests")
class OwnAugmentation(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.flip = layers.RandomFlip()

    def build(self, shape):
        self.flip.build(shape)

    def call(self, images):
        return self.flip(images)


@keras.saving.register_keras_serializable("tests")
class FlipsUnlessToldNotTo(layers.Layer):
    def call(self, images, training=None):
        return images if training is False else keras.ops.flip(images, 1)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.flip, self.flatten, self.dense = layers.RandomFlip(), layers.Flatten(), layers.Dense(3, "softmax")

    def call(self, images):
        return self.dense(self.flatten(self.flip(images)))


def model_after(*first):
    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(4, 3, activation="relu"), layers.Flatten(), layers.Dense(3, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 1)), *first, *body])


def flipped_twice():
    images, flip = keras.Input((8, 8, 1)), layers.RandomFlip()
    return keras.Model(images, model_after()(flip(flip(images))))


AUGMENTING = {
    "plain": lambda: model_after(layers.RandomFlip(), layers.RandomZoom(0.3)),
    "nested": lambda: model_after(keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.2)])),
    "pipeline": lambda: model_after(layers.Pipeline([layers.RandomFlip()])),
    "own layer": lambda: model_after(OwnAugmentation()),
    "own layer that takes None for training": lambda: model_after(FlipsUnlessToldNotTo()),
    "dropout": lambda: model_after(layers.SpatialDropout2D(0.5), layers.Dropout(0.5), layers.GaussianNoise(1.0)),
    "shared layer": flipped_twice,
    "subclassed": Subclassed,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", AUGMENTING)
def test_augmentation_runs_in_training_alone(kind):
    model = AUGMENTING[kind]()
    expected = np.asarray(model(FLOATS, training=False))
    classifier = Classifier(model, image_shape=(8, 8, 1))
    np.testing.assert_allclose(classifier.model(FLOATS), expected, atol=1e-5)
    np.testing.assert_allclose(keras.ops.softmax(classifier.network(FLOATS)), expected, atol=1e-5)
    np.testing.assert_allclose(classifier.forward(FLOATS, features=True).probabilities, expected, atol=1e-5)
    assert np.abs(classifier.model(FLOATS, training=True) - expected).max() > 0.01
    if kind != "subclassed":
        classifier.model.save("saved.keras")
        reopened = keras.saving.load_model("saved.keras")
        np.testing.assert_allclose(reopened(FLOATS), expected, atol=1e-5)
        assert np.abs(reopened(FLOATS, training=True) - expected).max() > 0.01


@pytest.mark.slow
def test_none_of_the_keras_random_image_layers_acts_outside_training():
    arguments = {"factor": 0.5, "height_factor": 0.3, "width_factor": 0.3, "height": 8, "width": 8, "rate": 0.5}
    arguments |= {"stddev": 1.0}
    names = [name for name in dir(layers) if re.match("Rand|Gaussian|.*Dropout(2D)?$|AugMix|CutMix|MixUp|Solar", name)]
    assert {"RandomZoom", "RandomErasing", "RandAugment", "AlphaDropout"} <= set(names)
    random_layers = []
    for kind in (getattr(layers, name) for name in names):
        needed = [name for name, each in inspect.signature(kind).parameters.items() if each.default is each.empty]
        given = {name: arguments[name] for name in needed if name in arguments}
        random_layers.append(kind(**given | ({"factor": 4} if kind is layers.RandomPosterization else {})))
    body = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(3, "softmax")])
    classifier = Classifier(keras.Sequential([keras.Input((8, 8, 3)), *random_layers, body]))
    images = np.random.default_rng(0).random((6, 8, 8, 3), np.float32)
    np.testing.assert_allclose(classifier.model(images), body(images), atol=1e-5)
    np.testing.assert_allclose(classifier.forward(images, features=True).probabilities, body(images), atol=1e-5)


def test_a_file_whose_augmenting_layers_are_unwrapped_is_not_random():
    network, images = ecoc_keras.code_head(AUGMENTING["plain"](), Code.hadamard(3, 8)), keras.Input((8, 8, 1))
    unwrapped = keras.Model(images, Decoder(Code.hadamard(3, 8))(network(images)), name="classifier")
    unwrapped.save("unwrapped.keras")
    np.testing.assert_allclose(
        ecoc_keras.load("unwrapped.keras").model(FLOATS), unwrapped(FLOATS, training=False), atol=1e-5
    )


@pytest.mark.slow
@needs_tensorflow
def test_a_run_with_an_augmenting_backbone_gives_one_answer_everywhere(bars):
    backbone = AUGMENTING["plain"]()
    run = ecoc_keras.train(bars, "tanhens8", architecture=backbone, members=2, epochs=2, workers=1)
    classifier = ecoc_keras.load(run)
    expected = np.asarray(keras.saving.load_model(run.model_path)(FLOATS, training=False))
    first, second = classifier.decide(FLOATS), classifier.decide(FLOATS)
    np.testing.assert_allclose(first.probabilities, expected, atol=1e-5)
    np.testing.assert_array_equal(first.typicality, second.typicality)
    assert len(split_members(classifier.network)) == 2
    once, again = (LostMember().run(Batch(classifier, FLOATS, LABELS, np.random.default_rng(0))) for _ in range(2))
    np.testing.assert_array_equal(once["correct"], again["correct"])
    assert ecoc_keras.export(run, "tflite").largest_difference < 1e-4
    assert ecoc_keras.certify(run, eps=0, workers=1).accuracy == ecoc_keras.attack(run, "noise", sigma=0).accuracy


@pytest.mark.slow
def test_abstaining_is_repeatable_and_training_goes_on_from_such_a_run(bars, cli):
    run = ecoc_keras.train(bars, "tanhens8", architecture=AUGMENTING["plain"](), members=2, epochs=1, workers=1)
    save_folder(Path("new"), IMAGES, LABELS, ["0", "1", "2"])
    first, second = (cli("predict", run.path, "new", "--abstain", 0.5, "--json").out for _ in range(2))
    assert first == second
    longer = ecoc_keras.load(ecoc_keras.extend(run, 16, "longer", workers=1))
    np.testing.assert_allclose(longer.network(FLOATS)[:, :8], ecoc_keras.load(run).network(FLOATS), atol=1e-5)
    further = ecoc_keras.load(ecoc_keras.train(bars, "tanhens8", start_from=run.path, epochs=1, out="more", workers=1))
    np.testing.assert_allclose(further.model(FLOATS), further.decide(FLOATS).probabilities, atol=1e-5)


def test_answers_follow_adapt():
    normalization = layers.Normalization()
    model = model_after(normalization)
    classifier = Classifier(model)
    before = classifier.decide(FLOATS).probabilities
    normalization.adapt(FLOATS)
    assert np.abs(before - model(FLOATS)).max() > 0.01
    np.testing.assert_allclose(classifier.decide(FLOATS).probabilities, model(FLOATS), atol=1e-5)


def test_a_kept_copy_follows_the_weights_and_a_kept_function_is_made_once():
    def copy(classifier):
        return classifier.network.get_weights()

    def function(classifier):
        return lambda images: classifier.logits(images)

    model = model_after()
    classifier = Classifier(model)
    first_copy, first_function = classifier.kept(copy), classifier.kept(function)
    assert classifier.kept(copy) is first_copy
    model.set_weights([weight + 1 for weight in first_copy])
    np.testing.assert_array_equal(classifier.kept(copy)[0], first_copy[0] + 1)
    assert classifier.kept(function) is first_function


@pytest.mark.parametrize("method", ["interval", "linear"])
def test_a_proof_is_about_the_present_weights(method):
    model = keras.Sequential([keras.Input((1, 1, 1)), layers.Flatten(), layers.Dense(2)])
    classifier, image = Classifier(model), np.full((1, 1, 1, 1), 0.5, np.float32)
    # The first class wins where the pixel is above the threshold.
    for threshold, proved in ((0.2, 1), (0.45, 0)):
        model.set_weights([np.array([[1.0, 0.0]]), np.array([0.0, threshold])])
        assert ecoc_keras.certify(classifier, image, [0], eps=0.1, method=method).accuracy == proved
