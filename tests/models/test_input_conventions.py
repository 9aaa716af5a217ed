"""A model gets the pixels that it learnt from, or is refused with the way to give it those."""

import re

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras import Classifier, Code, EcocError
from ecoc_keras.data.dataset import Split
from ecoc_keras.models.checks import require_pixel_scale
from support import bar_images

IMAGES, LABELS = bar_images(60)
FLOATS = (IMAGES / 255).astype(np.float32)
CODE = Code.hadamard(3, 8)


class OwnScaling(layers.Layer):
    def __init__(self):
        super().__init__()
        self.scaling = layers.Rescaling(1 / 255)

    def call(self, images):
        return self.scaling(images)


def model_after(*first, gain=1):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8, 8, 1)), *first, layers.Flatten(), layers.Dense(3, "softmax")])
    model.set_weights([gain * weight for weight in model.get_weights()])
    return model


@pytest.mark.parametrize(
    "first",
    [
        lambda: [layers.Rescaling(1 / 255)],
        lambda: [layers.RandomFlip(), layers.Rescaling(1 / 127.5, -1)],
        lambda: [layers.Normalization(mean=120, variance=3600)],
        lambda: [layers.Pipeline([layers.RandomFlip(), layers.Rescaling(1 / 255)])],
        lambda: [layers.Lambda(lambda x: x / 255)],
        lambda: [OwnScaling()],
    ],
)
def test_a_model_that_divides_by_255_gets_bytes(first):
    model = model_after(*first())
    np.testing.assert_allclose(Classifier(model).decide(IMAGES).probabilities, model(IMAGES, training=False), atol=1e-5)


def test_a_code_head_that_divides_by_255_is_not_scaled_again_after_saving():
    network = ecoc_keras.code_head(
        keras.Sequential([keras.Input((8, 8, 1)), *model_after(layers.Rescaling(1 / 255)).layers[:-1]]), CODE
    )
    network.save("mine.keras")
    scores = np.tanh(network(IMAGES)) @ CODE.matrix.T
    classifier = ecoc_keras.load("mine.keras")
    np.testing.assert_array_equal(classifier.predict(IMAGES), scores.argmax(axis=1))
    np.testing.assert_allclose(classifier.network(FLOATS), network(IMAGES), atol=1e-5)
    classifier.model.save("again.keras")
    np.testing.assert_allclose(ecoc_keras.load("again.keras").network(FLOATS), network(IMAGES), atol=1e-5)


def test_an_explicit_scale_wins_and_stays_in_the_saved_model():
    model = model_after(layers.Rescaling(1 / 255))
    classifier = Classifier(model, pixel_scale=1)
    np.testing.assert_allclose(classifier.model(FLOATS), model(FLOATS), atol=1e-6)
    classifier.model.save("saved.keras")
    np.testing.assert_allclose(ecoc_keras.load("saved.keras").model(FLOATS), model(FLOATS), atol=1e-6)


def test_a_model_that_learnt_from_fractions_in_spite_of_its_first_layer_still_gets_them():
    model = model_after(layers.Rescaling(1 / 255), gain=255 * 10)
    np.testing.assert_allclose(Classifier(model).model(FLOATS), model(FLOATS), atol=1e-5)


def test_a_model_that_responds_to_both_ranges_needs_an_explicit_scale():
    with pytest.raises(EcocError, match="pass pixel_scale=255"):
        Classifier(model_after(layers.Rescaling(1 / 255), layers.LayerNormalization((1, 2), 1e-12)))


COLOURS = np.random.default_rng(0).uniform(0.25, 0.75, (40, 3))
CLASSES = np.arange(400) % 40
PATCHES = np.broadcast_to(COLOURS[CLASSES, None, None], (400, 4, 4, 3)).astype(np.float32)
PREPARATIONS = {
    "0 to 1": lambda x: x,
    "0 to 255": lambda x: 255 * x,
    "-1 to 1": lambda x: keras.applications.mobilenet.preprocess_input(255 * x),
    "ImageNet": lambda x: keras.applications.densenet.preprocess_input(255 * x),
    "Caffe": lambda x: keras.applications.resnet.preprocess_input(255 * x)[..., ::-1],
}


def nearest_colour(prepared, shape=(4, 4, 3)):
    """A model that picks the class whose prepared colour is nearest to the image's."""
    pooling = layers.GlobalAveragePooling2D("channels_first" if shape[0] == 3 else "channels_last")
    model = keras.Sequential([keras.Input(shape), pooling, layers.Dense(len(prepared))])
    model.set_weights([2 * prepared.T, -np.square(prepared).sum(axis=1)])
    return model


def adopted_with_remedy(model, message):
    """Return the classifier that a user gets by following the instructions in an error message."""
    options = {"pixel_scale": float(re.search(r"--pixel-scale (\d+)", message)[1]), "bgr": "--bgr" in message}
    for name, values in re.findall(r"--(mean|std) ([\d.,]+)", message):
        options[name] = [float(value) for value in values.split(",")]
    np.savez("patches.npz", images=PATCHES + np.random.default_rng(0).normal(0, 0.003, PATCHES.shape), labels=CLASSES)
    return ecoc_keras.load(ecoc_keras.save_run(model, "patches.npz", "run", **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bgr"), [(name, bgr) for name in PREPARATIONS for bgr in (False, True) if bgr or name != "0 to 1"]
)
def test_each_convention_is_named_and_its_remedy_works(name, bgr):
    model = nearest_colour(PREPARATIONS[name](COLOURS.copy())[:, :: -1 if bgr else 1])
    with pytest.raises(EcocError, match=f"seems to expect [^:]*{name}") as refusal:
        ecoc_keras.attack(model, "noise", PATCHES, CLASSES)
    assert ("BGR" in str(refusal.value)) == bgr
    np.testing.assert_array_equal(adopted_with_remedy(model, str(refusal.value)).predict(PATCHES), CLASSES)


@pytest.mark.slow
def test_adopt_takes_a_bgr_model_with_channels_first_after_the_remedy():
    np.savez("patches.npz", images=PATCHES + np.random.default_rng(0).normal(0, 0.003, PATCHES.shape), labels=CLASSES)
    model = nearest_colour(255 * COLOURS[:, ::-1], (3, 4, 4))
    with pytest.raises(EcocError, match="0 to 255, in BGR order") as refusal:
        ecoc_keras.save_run(model, "patches.npz", "run", pixel_scale=255)
    np.testing.assert_array_equal(adopted_with_remedy(model, str(refusal.value)).predict(PATCHES), CLASSES)


@pytest.mark.parametrize(("wrong_labels", "most_images"), [(0, 300), (0.5, 1440), (1, 1440)])
def test_a_weak_model_raises_no_false_alarm_and_the_check_is_short(monkeypatch, capsys, wrong_labels, most_images):
    classifier, counts = Classifier(nearest_colour(COLOURS)), []
    forward = classifier.forward
    monkeypatch.setattr(classifier, "forward", lambda images: counts.append(len(images)) or forward(images))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        labels = np.where(rng.random(400) < wrong_labels, rng.integers(40, size=400), CLASSES)
        counts.clear()
        require_pixel_scale(classifier, Split(PATCHES, labels))
        assert sum(counts) <= most_images
    assert not capsys.readouterr().err


def test_a_bgr_model_that_loses_only_a_few_points_gets_a_notice(capsys):
    # Only the last two of the 25 classes differ in red and blue, so the wrong order costs 8 points.
    colours = np.array([*([grey] * 3 for grey in np.linspace(0.1, 0.9, 23)), [0.8, 0.5, 0.2], [0.2, 0.5, 0.8]])
    labels = np.arange(300) % 25
    images = np.broadcast_to(colours[labels, None, None], (300, 4, 4, 3)).astype(np.float32)
    require_pixel_scale(Classifier(nearest_colour(colours[:, ::-1])), Split(images, labels))
    assert "may expect pixels from 0 to 1, in BGR order: it gets 100% of 300 images right that way, and 92%" in (
        capsys.readouterr().err
    )
