"""Exports with 8-bit kernels."""

import zipfile

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.backend.quantising import compensated_rounding
from ecoc_keras.deployment import exporting
from support import needs_tensorflow, noise_images


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 99), width=st.sampled_from([20, 129, 300]))
def test_compensated_rounding_beats_plain_rounding_on_new_inputs_and_equals_it_on_unrelated_ones(seed, width):
    rng = np.random.default_rng(seed)
    exact, mixing = rng.uniform(-127, 127, (16, width)), rng.normal(size=(width // 4, width))
    samples, new = rng.normal(size=(2, 500, width // 4)) @ mixing
    levels = compensated_rounding(exact, samples)
    assert np.array_equal(levels, np.round(levels).clip(-127, 127))
    assert np.std(new @ (levels - exact).T) < 0.75 * np.std(new @ (np.round(exact) - exact).T)
    whole_numbers = np.round(exact)
    np.testing.assert_array_equal(compensated_rounding(whole_numbers + 0.3, np.eye(width)), whole_numbers)


@needs_tensorflow
@pytest.mark.slow
def test_an_int8_file_is_small_and_answers_as_its_run_does():
    import tensorflow as tf

    digits, classifier = ecoc_keras.load_dataset("mnist-sample"), ecoc_keras.load("mnist-tanh16-quick")
    exported = ecoc_keras.export(classifier, out="digits.tflite", quantize="int8", images=digits.train.images[:64])
    images = digits.test.images[:300].astype(np.float32) / 255
    [probabilities] = tf.lite.Interpreter("digits.tflite").get_signature_runner()(images=images).values()
    assert exported.size == exported.path.stat().st_size < 0.3 * 4 * classifier.network.count_params()
    assert np.mean(probabilities.argmax(axis=1) == classifier.predict(images)) >= 0.99
    assert zipfile.ZipFile("digits.tflite").read("labels.txt").split() == [b"%d" % digit for digit in range(10)]


@needs_tensorflow
@pytest.mark.slow
def test_other_kinds_of_kernel_are_rounded_too_and_an_unfaithful_file_is_not_kept(monkeypatch, capsys):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv2D(48, (3, 5), (2, 1), activation="relu"),
        keras.layers.DepthwiseConv2D(5, padding="same", depth_multiplier=2),
        keras.layers.Conv2D(32, 2, groups=4),
        keras.layers.Reshape((3, 64)),
        keras.layers.EinsumDense("bki,kio->bko", (3, 40)),
        keras.layers.Flatten(),
        keras.layers.Dense(7, kernel_initializer=keras.initializers.RandomNormal(stddev=10)),
    ]
    classifier = ecoc_keras.Classifier(keras.Sequential([keras.Input((8, 8, 1)), *layers]))
    options = {"out": "odd.tflite", "quantize": "int8", "images": noise_images(100)[0], "overwrite": True}
    monkeypatch.setattr(exporting, "_MOST_MOVED_PROBABILITY", 0)
    exported = ecoc_keras.export(classifier, **options)
    assert "only stores its kernels in 8 bits" in capsys.readouterr().err
    assert 0 < exported.largest_difference < 0.05
    assert exported.size < 0.5 * 4 * classifier.network.count_params()

    kept = exported.path.read_bytes()
    monkeypatch.setattr("ecoc_keras.backend.quantising.compensated_rounding", lambda exact, _: -np.round(exact))
    with pytest.raises(EcocError, match="Drop --quantize"):
        ecoc_keras.export(classifier, **options)
    assert exported.path.read_bytes() == kept


@needs_tensorflow
@pytest.mark.slow
def test_what_cannot_be_quantised_is_refused(run, cli):
    assert "Only a TFLite file" in cli("export", run, "--quantize", "int8", "--out", "p.onnx", status=1).err
    with pytest.raises(EcocError, match="pass typical ones as `images`"):
        ecoc_keras.export(ecoc_keras.load(run), out="p.tflite", quantize="int8")
    with pytest.raises(EcocError, match="only serves to quantise"):
        ecoc_keras.export(run, out="p.tflite", images=noise_images(4)[0])
