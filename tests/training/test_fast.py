"""The fast recipe, with the Muon optimiser and the compact architecture."""

import pickle

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ecoc_keras
from ecoc_keras.models.architecture import Member
from ecoc_keras.models.architectures.compact import Compact
from ecoc_keras.training.checkpoints import TrainingState
from ecoc_keras.training.muon import ConvolutionMuon, orthogonalised
from support import bar_images, config_for, inputs_for, save_bars


@settings(max_examples=10)
@given(st.integers(1, 12), st.integers(1, 40), st.integers(0, 99))
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_their_values(inputs, filters, seed):
    kernel = np.random.default_rng(seed).normal(0, 1e-3, (2, 2, inputs, filters)).astype(np.float32)
    left, values, right = np.linalg.svd(kernel.reshape(-1, filters), full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(np.reshape(orthogonalised(kernel), (-1, filters)), left * values @ right, atol=1e-3)


def test_muon_moves_hidden_convolutions_and_leaves_the_rest_to_adam():
    first, hidden, normalised = (keras.layers.Conv2D(8, 1, use_bias=False) for _ in range(3))
    after = [keras.layers.MaxPooling2D(1), keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input((2, 2, 1)), first, hidden, normalised, *after])
    kernels = [layer.kernel for layer in (first, hidden, normalised)]
    before = [kernel.numpy() for kernel in kernels]
    gradients = [np.random.default_rng(0).normal(size=kernel.shape).astype(np.float32) for kernel in kernels]
    ConvolutionMuon(model, 5, 20, 0.8, learning_rate=1e-3).apply(list(map(keras.ops.array, gradients)), kernels)
    steps = [1e-3 * np.sign(gradients[0]), *(rate * np.asarray(orthogonalised(gradients[1])) for rate in (5e-3, 2e-2))]
    before[2] *= np.sqrt(8) / np.linalg.norm(before[2])
    for kernel, start, step in zip(kernels, before, steps, strict=True):
        np.testing.assert_allclose(kernel.numpy(), start - step, atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 4, 1), (28, 20, 3), (100, 5, 1), (224, 224, 3)])
def test_compact_fits_any_image_and_its_first_layer_whitens(shape):
    noise = np.random.default_rng(0).normal(0, 12, (20_000 // (shape[0] * shape[1]) + 4, *shape))
    images = (128 + noise + np.roll(noise, 1, axis=1)).clip(0, 255).astype(np.uint8)
    network = Compact(widths=(4, 6, 8)).build(Member(shape, 5, 0, 0, images))
    assert network(images[:2] / 255).shape == (2, 5)
    plus, minus = np.split(np.asarray(network.layers[1](images / np.float32(255))), 2, axis=-1)
    whitened = (plus - minus).reshape(-1, plus.shape[-1])
    np.testing.assert_allclose(np.cov(whitened, rowvar=False), np.eye(plus.shape[-1]), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tanhens4", "softmax"])
def test_compact_learns_with_the_fast_recipe_by_default(model):
    options = {"architecture": Compact(widths=(8, 8)), "epochs": 1, "members": 2 if "ens" in model else None}
    run = ecoc_keras.train(save_bars("colour.npz", channels=3), model, **options)
    images, labels = bar_images(30, 1, channels=3)
    assert run.settings["recipe"] == "fast"
    assert (ecoc_keras.load(run).predict(images) == labels).all()
    assert {layer.compute_dtype for layer in ecoc_keras.load(run).network.layers} == {"float32"}


def test_a_small_data_set_gets_enough_fast_steps():
    assert config_for(recipe="fast", examples=200, epochs=None).steps >= 600


@pytest.mark.parametrize(("epochs", "shift_pixels", "erased_pixels"), [(6, 2, 0), (40, 4, 8)])
def test_a_long_fast_run_gets_more_augmentation(epochs, shift_pixels, erased_pixels):
    augmentation = config_for(recipe="fast", profile="cifar10", epochs=epochs).augmentation
    assert augmentation.shift * 32 == shift_pixels
    assert augmentation.erase * 32 == erased_pixels
    assert augmentation.noise == 0


def test_data_too_large_to_stay_on_the_device_gives_the_same_batches(monkeypatch):
    def batches_by_task(step, last):
        """The images of each step, as a worker that is sent its inputs and its tasks would get them."""
        inputs, tasks = inputs_for(config_for(examples=200)), []
        while step < last:
            sent = (inputs, inputs.step_range(0, TrainingState(step=step), last))
            workers_inputs, steps = pickle.loads(pickle.dumps(sent))
            data, schedule = workers_inputs.feed(steps)
            tasks.append(np.asarray(data["images"])[schedule["rows"]])
            step = steps.until
        return tasks

    [whole] = batches_by_task(50, 100)
    monkeypatch.setattr("ecoc_keras.training.inputs._RESIDENT_BYTES", 0)
    monkeypatch.setattr("ecoc_keras.training.inputs._BLOCK_BYTES", 7 * 16 * 64)  # A block has 7 steps.
    first, second = batches_by_task(50, 61), batches_by_task(61, 100)
    np.testing.assert_array_equal(np.concatenate(first + second), whole)
    assert len(first) == 2
    assert pickle.loads(pickle.dumps(inputs_for(config_for()))).train is None


def test_the_clipped_recipe_is_the_fast_one_with_clipping():
    clipped, by_option = config_for("tanh", "clipped"), config_for("tanh", "fast", weight_clipping=1.3)
    assert clipped.stored_settings() == by_option.stored_settings() | {"recipe": "clipped"}
