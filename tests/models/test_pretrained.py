"""The pretrained networks compute what PyTorch's do, and train, enlarge and refuse as they should."""

import json
import os
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
from matplotlib import cbook
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_sample_image

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.models.architectures.mobilenet import MobileNetV3
from ecoc_keras.models.architectures.resnet import ResNet18
from support import COMMAND, python, save_bars

# Each residual block's name, its filters, and whether it halves the image.
BLOCKS = [
    (f"layer{stage + 1}.{index}", 64 << stage, stage > 0 and index == 0) for stage in range(4) for index in (0, 1)
]


def random_weights():
    rng, weights = np.random.default_rng(0), {}

    def add(conv, norm, filters, inputs, size):
        weights[f"{conv}.weight"] = rng.standard_normal((filters, inputs, size, size), "f") / (size * inputs**0.5)
        for part, mean in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{part}"] = mean + 0.1 * rng.standard_normal(filters, "f")

    add("conv1", "bn1", 64, 3, 7)
    for name, filters, halves in BLOCKS:
        add(f"{name}.conv1", f"{name}.bn1", filters, filters >> halves, 3)
        add(f"{name}.conv2", f"{name}.bn2", filters, filters, 3)
        if halves:
            add(f"{name}.downsample.0", f"{name}.downsample.1", filters, filters // 2, 1)
    return weights


def reference_features(weights, image):
    """Return ResNet-18's features for one image, computed in plain NumPy and in PyTorch's layout."""

    def windows(x, size, stride, fill=0.0):
        padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2], constant_values=fill)
        return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = np.tensordot(kernel, windows(x, kernel.shape[-1], stride), ((1, 2, 3), (0, 3, 4))).T
        gain, bias, mean, variance = (weights[f"{norm}.{p}"] for p in ("weight", "bias", "running_mean", "running_var"))
        return ((x - mean) / np.sqrt(variance + 1e-5) * gain + bias).T

    x = ((image - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)
    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for name, _, halves in BLOCKS:
        inner = unit(unit(x, f"{name}.conv1", f"{name}.bn1", 1 + halves).clip(0), f"{name}.conv2", f"{name}.bn2")
        x = (inner + (unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if halves else x)).clip(0)
    return x.mean(axis=(1, 2))


def features_of(network, images):
    return np.asarray(keras.Model(network.input, network.layers[-2].output)(images))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    save_file(random_weights(), folder / "model.safetensors")
    return folder


@pytest.mark.slow
@pytest.mark.skipif("ECOC_KERAS_TEST_PRETRAINED" not in os.environ, reason="set ECOC_KERAS_TEST_PRETRAINED to download")
def test_the_real_weights_give_the_references_features_and_name_two_photographs():
    script = "from ecoc_keras import Architecture\nfor name in ('resnet18', 'mobilenetv3'):\n"
    script += "    print(Architecture.named(name).download())"
    real, mobile = map(load_file, python(script, **json.loads(os.environ["ECOC_KERAS_TEST_PROXIES"])).splitlines())
    photos = (Image.open(cbook.get_sample_data("grace_hopper.jpg")), Image.fromarray(load_sample_image("flower.jpg")))
    images = np.stack([np.asarray(photo.resize((224, 224))) for photo in photos]) / 255
    features = features_of(ecoc_keras.build_model("tanh", (224, 224, 3), architecture="resnet18").network, images)
    np.testing.assert_allclose(features[0], reference_features(real, images[0]), atol=1e-4)
    portrait, flower = np.argsort(-(features @ real["fc.weight"].T + real["fc.bias"]))[:, :5]
    assert 652 in portrait  # This is ImageNet's class "military uniform".
    assert 985 in flower  # This is "daisy".

    rows, columns = np.mgrid[:96, :128]
    pattern = np.stack([np.sin(columns / 7 + rows / 11), np.cos(columns * rows / 900), np.sin(rows / 5)], -1) / 2 + 0.5
    network = ecoc_keras.build_model("tanh", pattern.shape, architecture=MobileNetV3(least_side=0)).network
    hidden = mobile["conv_head.weight"][..., 0, 0] @ features_of(network, pattern[None])[0] + mobile["conv_head.bias"]
    logits = mobile["classifier.weight"] @ (hidden * np.clip(hidden + 3, 0, 6) / 6) + mobile["classifier.bias"]
    # These are the first eight outputs of timm 1.1.0 for the same pattern.
    np.testing.assert_allclose(
        logits[:8], [0.0884, 3.889, -1.8223, -2.3004, 0.9658, 2.1352, -1.1919, 0.0302], atol=5e-4
    )


@pytest.mark.slow
def test_the_trunk_stays_as_it_was_and_the_head_learns(weights, cli):
    data = save_bars("colour.npz", channels=3)
    options = ["--architecture", "resnet18", "--weights", weights, "--image-size", "18x13", "--views", 2, "--epochs", 3]
    assert json.loads(cli("train", data, "tanh", *options, "--out", "run", "--json").out)["accuracy"] == 1
    image = np.random.default_rng(0).random((18, 13, 3))
    features = features_of(ecoc_keras.load("run").network, image[None])[0]
    np.testing.assert_allclose(features[:512], reference_features(random_weights(), image), rtol=1e-3, atol=1e-4)
    # The two earlier stages have maps of 2x1 and 3x2 pixels, which is less than their grids.
    assert len(features) == 512 + 256 * 2 + 128 * 6
    assert "--recipe fine-tune" in cli("train", data, "tanh", *options, "--smoothing", 1, status=1).err


@pytest.mark.slow
def test_small_grey_images_are_enlarged_inside_and_attacked_at_their_own_size(weights, bars):
    run = ecoc_keras.train(
        bars, "tanhens8", architecture=ResNet18(least_side=16), weights=weights, members=2, epochs=2, views=1
    )
    result = ecoc_keras.attack(run, "confident", eps=0.5, steps=5, targets=1, examples=6)
    assert result.outcomes["clean_correct"].all()
    assert result.accuracy == 0
    assert run.facts.working_size == (16, 16)


@pytest.mark.slow
def test_offline_it_says_what_to_do_before_it_reads_the_data(tmp_path):
    Path("empty").mkdir()
    environment = os.environ | {
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_ENDPOINT": "http://127.0.0.1:9",
    }
    command = [*COMMAND, "train", "empty", "tanh", "--architecture", "resnet18"]
    [line] = subprocess.run(command, env=environment, capture_output=True, text=True).stderr.splitlines()
    assert "Can't download timm/resnet18.a1_in1k" in line
    assert "--weights" in line
    assert not Path("runs").exists()


def test_other_weights_are_refused(bars):
    Path("text.safetensors").write_text("version https://git-lfs")
    save_file({name: np.zeros(1) for name in ("layer4.1.conv2.weight", "layer1.2.conv1.weight")}, "deeper.safetensors")
    for given, words in (
        ("text.safetensors", "Can't read"),
        ("deeper.safetensors", "not the weights"),
        (".", "doesn't exist"),
    ):
        with pytest.raises(EcocError, match=words):
            ecoc_keras.train(bars, "tanh", architecture="resnet18", weights=given)
    with pytest.raises(EcocError, match="takes no --weights"):
        ecoc_keras.train(bars, "tanh", weights=".")


@pytest.mark.slow
def test_a_keras_application_takes_a_head_and_is_attacked():
    keras.utils.set_random_seed(0)
    backbone = keras.applications.VGG16(include_top=False, weights=None, input_shape=(32, 32, 3))
    keras.Model(backbone.input, backbone.get_layer("block2_pool").output).save("vgg.keras")
    run = ecoc_keras.train(save_bars("colour.npz", 3), "tanh", architecture="vgg.keras", recipe="transfer", epochs=4)
    result = ecoc_keras.attack(run, "confident", eps=0.5, steps=10, targets=1, examples=6)
    assert result.outcomes["clean_correct"].all()
    assert result.accuracy == 0
