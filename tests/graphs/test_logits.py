"""Whatever a user's model ends in, the wrapped one decides as it does."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import ecoc_keras
from ecoc_keras import Classifier, Code, Decoder, EcocError
from support import bar_images, needs_tensorflow

IMAGES, LABELS = bar_images(60)
FLOATS = (IMAGES / 255).astype(np.float32)
CODE = Code.hadamard(3, 8)


def model_of(head, shape=(8, 8, 1)):
    keras.utils.set_random_seed(0)
    images = keras.Input(shape)
    return keras.Model(images, head(layers.Flatten()(images) - 0.2))


class OwnLayer(layers.Layer):
    """A user's layer, whose function can't be read from the model's graph."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    "head",
    [
        lambda x: ops.sigmoid(layers.Dense(1)(x)),
        lambda x: layers.Activation("linear", dtype="float32")(layers.Dense(1, "sigmoid")(x)),
        lambda x: layers.Flatten()(layers.Conv2D(1, 8, activation="sigmoid")(layers.Reshape((8, 8, 1))(x))),
        lambda x: OwnLayer(ops.sigmoid)(layers.Dense(1)(x)),
        lambda x: ops.hard_sigmoid(layers.Dense(1)(x)),
    ],
)
def test_a_single_probability_is_kept_however_the_model_computes_it(head):
    model = model_of(head)
    own = np.asarray(model(FLOATS))[:, 0]
    assert 5 < (own > 0.5).sum() < 55
    np.testing.assert_allclose(Classifier(model).decide(FLOATS).probabilities[:, 1], own, atol=1e-5)


@pytest.mark.parametrize(
    ("head", "probabilities"),
    [
        (lambda x: layers.Dense(10, "sigmoid")(x), lambda own: own / own.sum(axis=1, keepdims=True)),
        (lambda x: OwnLayer(ops.sigmoid)(layers.Dense(10)(x)), lambda own: own / own.sum(axis=1, keepdims=True)),
        (lambda x: ops.log_softmax(layers.Dense(3)(x)), np.exp),
        (lambda x: layers.Average()([layers.Dense(3, "softmax")(x) for _ in range(2)]), np.asarray),
    ],
)
def test_several_outputs_keep_their_own_probabilities(head, probabilities):
    model = model_of(head)
    np.testing.assert_allclose(Classifier(model).model(FLOATS), probabilities(np.asarray(model(FLOATS))), atol=1e-5)


def test_a_model_called_classifier_keeps_its_first_layer():
    body = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(8)])
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Rescaling(-3, 1), body, Decoder(CODE)], name="classifier")
    np.testing.assert_allclose(Classifier(model).model(FLOATS), model(FLOATS), atol=1e-6)


def test_tanh_outputs_with_their_code_are_not_squashed_twice():
    model = model_of(layers.Dense(8, "tanh"))
    kernel, bias = model.get_weights()
    np.testing.assert_allclose(
        Classifier(model, CODE).network(FLOATS), (FLOATS.reshape(60, 64) - 0.2) @ kernel + bias, atol=1e-5
    )
    with pytest.raises(EcocError, match="bits, not logits"):
        Classifier(model_of(lambda x: OwnLayer(ops.tanh)(layers.Dense(8)(x))), CODE)


@pytest.mark.slow
def test_a_wrapped_model_follows_further_training_and_saves():
    model = model_of(layers.Dense(3, "softmax"))
    classifier = Classifier(model)
    before = classifier.decide(FLOATS).probabilities
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit(FLOATS, LABELS, epochs=3, verbose=0)
    assert abs(before - np.asarray(model(FLOATS))).max() > 0.1
    classifier.model.save("wrapped.keras")
    for each in (classifier, ecoc_keras.load("wrapped.keras")):
        np.testing.assert_allclose(each.decide(FLOATS).probabilities, model(FLOATS), atol=1e-5)


def test_logits_that_hold_only_on_the_probe_are_refused_on_the_users_images():
    class DoublesOnDarkImages(layers.Dense):
        """A layer that claims to end in a softmax, but doubles its outputs on images as dark as the bars."""

        def call(self, inputs):
            outputs, dark = super().call(inputs), ops.mean(inputs, axis=1, keepdims=True) < 0.1
            return ops.where(dark, 2 * outputs, outputs)

    classifier = Classifier(model_of(DoublesOnDarkImages(3, "softmax")))
    with pytest.raises(EcocError, match="don't give its own outputs"):
        ecoc_keras.attack(classifier, "noise", FLOATS, LABELS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (lambda: layers.Dropout(0.5), "random"),
        (lambda: layers.GaussianNoise(1e-9), "random"),
        (layers.BatchNormalization, "batch"),
    ],
)
def test_a_model_with_no_fixed_answer_gets_no_robust_figure(layer, words):
    model = model_of(lambda x: layers.Dense(3)(layer()(x, training=True)))
    for measure in (ecoc_keras.certify, lambda *given: ecoc_keras.attack(given[0], "adaptive", *given[1:])):
        with pytest.raises(EcocError, match=words):
            measure(model, FLOATS, LABELS)
    row = ecoc_keras.evaluate(model, FLOATS, LABELS)
    for name in ("robust", "certified", "pgd", "cw"):
        assert row[name] is None, name
    assert row["benign"]["examples"] == 60
    assert words in row["notes"][0]


def test_random_layers_at_inference_are_not_random():
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.RandomFlip(), layers.Flatten(), layers.Dropout(0.5), layers.Dense(3)]
    )
    labels = np.argmax(model(FLOATS, training=False), axis=1)
    assert ecoc_keras.certify(model, FLOATS, labels, eps=1e-5).accuracy > 0.9


@pytest.mark.slow
@needs_tensorflow
def test_the_papers_attacks_run_through_a_normalization_layer():
    plain = model_of(layers.Dense(3))
    inner = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Normalization(mean=0.5, variance=4), layers.Rescaling(2, 0.5), plain]
    )
    labels = np.argmax(plain(FLOATS), axis=1)[:10]
    for name, options in (
        ("pgd", {"eps": 0.02, "steps": 5}),
        ("cw", {"steps": 20, "learning_rate": 0.1, "search_steps": 3}),
    ):
        ours, theirs = (ecoc_keras.attack(model, name, FLOATS[:10], labels, **options) for model in (inner, plain))
        np.testing.assert_allclose(ours.outcomes["l2"], theirs.outcomes["l2"], atol=1e-3)
        assert ours.accuracy == theirs.accuracy
        assert ours.accuracy < 1


@pytest.mark.slow
@needs_tensorflow
@pytest.mark.parametrize("hide", [lambda x: ops.round(8 * x) / 8, ops.stop_gradient])
def test_pgd_alone_reports_a_missing_gradient(hide, cli, bars):
    model_of(lambda x: layers.Dense(3)(hide(x))).save("hidden.keras")
    cli("adopt", "hidden.keras", bars, "--out", "run")
    assert "the paper's loss is zero on 30 of 30" in cli("attack", "run", "pgd", "--steps", 2).out
    assert "is zero on 30 of 30" in " ".join(ecoc_keras.table("run").split())


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.float32),
        ops.convert_to_tensor,
        lambda x: ops.array(x / 255),
        np.ndarray.tolist,
    ],
)
def test_predict_and_certify_take_pixels_of_any_type(convert):
    model = model_of(layers.Dense(3))
    expected = np.argmax(model(FLOATS), axis=1)
    np.testing.assert_array_equal(Classifier(model).predict(convert(IMAGES)), expected)
    assert ecoc_keras.certify(model, convert(IMAGES), ops.array(expected), eps=0).accuracy == 1


@pytest.mark.parametrize(
    ("images", "message"), [(FLOATS * np.nan, "NaN"), (FLOATS * 2 - 1, "unclear"), ("a.png", "must be an array")]
)
def test_unclear_pixels_are_refused(images, message):
    with pytest.raises(EcocError, match=message):
        Classifier(model_of(layers.Dense(3))).predict(images)
