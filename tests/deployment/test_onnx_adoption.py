"""Adopting ONNX files, through the command."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ecoc_keras

pytestmark = pytest.mark.slow
COLOURS = np.array([[0.8, 0.2, 0.3], [0.3, 0.7, 0.3], [0.4, 0.3, 0.9]], np.float32)
MEAN, STD = np.array([0.9, 0.1, 0.5], np.float32), np.array([0.1, 0.5, 0.2], np.float32)
PREPARATION = ["--mean", "0.9,0.1,0.5", "--std", "0.1,0.5,0.2"]


@pytest.fixture(autouse=True)
def nearest_colour():
    """Write patches of three colours, and a model that names the nearest colour to a standardised image's mean."""
    rng, labels = np.random.default_rng(0), np.arange(150) % 3
    np.savez("patches.npz", images=COLOURS[labels, None, None] + rng.normal(0, 0.02, (150, 5, 6, 3)), labels=labels)
    centres = (COLOURS - MEAN) / STD
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
            helper.make_node("Gemm", ["mean", "kernel", "bias"], ["logits"], transB=1),
            helper.make_node("Softmax", ["logits"], ["y"]),
        ],
        "nearest colour",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 3, "height", "width"))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, 3))],
        [numpy_helper.from_array(centres, "kernel"), numpy_helper.from_array(-(centres**2).sum(1) / 2, "bias")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=10), "model.onnx")


def test_the_budget_stays_in_real_pixels(cli):
    cli("adopt", "model.onnx", "patches.npz", *PREPARATION, "--eps", 0.2, "--all-test", "--out", "run")
    # The model is linear in the pixels, so an image is robust if each margin exceeds eps times its weights' L1 norm.
    test = ecoc_keras.load_dataset("patches.npz").test
    images, centres = np.asarray(test.images) / np.float32(255), (COLOURS - MEAN) / STD
    weights = centres / STD
    worst_margins = []
    for image, label in zip(images, test.labels, strict=True):
        for rival in {0, 1, 2} - {label}:
            worst = np.clip(image - 0.2 * np.sign(weights[label] - weights[rival]), 0, 1)
            logits = centres @ ((worst.mean((0, 1)) - MEAN) / STD) - (centres**2).sum(1) / 2
            worst_margins.append(logits[label] - logits[rival])
    # A proof allows for rounding, and so can't cover the one margin that is barely above zero.
    expected = np.reshape(worst_margins, (-1, 2)).min(axis=1) > 1e-3
    assert 0 < expected.mean() < 1
    assert json.loads(cli("certify", "run", "--json").out)["settings"]["eps"] == 0.2
    proved = ecoc_keras.certify(ecoc_keras.load("run"), images, test.labels, eps=0.2)
    assert proved.accuracy == pytest.approx(expected.mean())


def test_a_model_near_chance_is_told_the_likely_causes(cli):
    printed = cli("adopt", "model.onnx", "patches.npz", "--mean", 0, "--std", 100, "--out", "run")
    assert "near chance" in printed.err
    assert "--class-names" in printed.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mean", "123,116,103"], "--pixel-scale 255"),
        (["--mean", "0.5,0.5"], "one for each channel"),
        (["--std", "0"], "above zero"),
    ],
)
def test_a_preparation_that_cannot_be_meant_is_refused(cli, options, message):
    assert message in cli("adopt", "model.onnx", "patches.npz", *options, "--out", "run", status=1).err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.pt", "torch.onnx.export"), ("a.PTH", "PyTorch"), ("a.tflite", "TensorFlow Lite"), ("a.onnx", "can't be read")],
)
def test_other_files_are_named_for_what_they_are(cli, name, message):
    Path(name).write_bytes(b"\x80\x04 not a model")
    assert message in cli("adopt", name, "patches.npz", "--out", "run", status=1).err


@pytest.mark.parametrize(
    ("name", "dataset", "preparation", "accuracy"),
    [
        ("resnet_2b", "cifar10", {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}, 0.6925),
        ("cifar10_small", "cifar10", {}, 0.6314),
        ("Convnet_maxpool", "mnist", {}, 0.9792),
        ("mnist-net_256x2", "mnist", {}, 0.9808),
    ],
)
def test_other_peoples_files_have_their_known_accuracy(request, name, dataset, preparation, accuracy):
    if "ECOC_KERAS_TEST_ONNX" not in os.environ:
        pytest.skip("set ECOC_KERAS_TEST_ONNX to a folder with these models of the 2021 verification competition")
    path = Path(os.environ["ECOC_KERAS_TEST_ONNX"], f"{name}.onnx")
    data_dir = request.getfixturevalue(f"{dataset}_dir")
    run = ecoc_keras.save_run(path, dataset, "run", data_dir=data_dir, **preparation)
    assert ecoc_keras.evaluate(run, only=["benign"])["benign"]["accuracy"] == pytest.approx(accuracy)
