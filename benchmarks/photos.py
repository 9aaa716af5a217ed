"""Benchmarks of training on photographs: calibration, abstention, rare classes, time and memory. They use
`train`'s defaults and seed 0."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

import ecoc_keras
from baseline import ROOT, command, python
from ecoc_keras.data.images.cache import CACHE_VARIABLE
from memory import peak_megabytes
from recording import record

# A model declines this share of images like its own.
RATE = 0.05
PRETRAINED = ("mobilenetv3", "resnet18")
data_dir = click.option("--data-dir", type=os.path.abspath)


@click.group(help=__doc__)
@click.option("--out", type=os.path.abspath, default="results/benchmarks", show_default=True)
def main(out: str) -> None:
    pass


def recorded(measure: Callable[..., dict[str, Any]]) -> Callable[..., None]:
    """Make a benchmark run in an empty folder with an empty cache, and record the figures that it returns."""

    def run(**options: Any) -> None:
        out = Path(click.get_current_context().find_root().params["out"])
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ[CACHE_VARIABLE] = f"{folder}/cache"
            record(f"photos-{measure.__name__}", measure(**options) | {"seed": 0}, out)

    run.__name__, run.__doc__ = measure.__name__, measure.__doc__
    return run


@main.command()
@click.argument("others", type=os.path.abspath)
@data_dir
@recorded
def calibration(others: str, data_dir: str | None) -> dict[str, Any]:
    """`compact` on CIFAR-10, and its softmax control. OTHERS is a data set of other photographs."""
    rows = []
    for model in ("tanh16", "softmax"):
        run = ecoc_keras.train("cifar10", model, architecture="compact", data_dir=data_dir)
        row: Any = ecoc_keras.evaluate(run, ood=others, only="ood")
        rows.append({name: row[name] for name in ("model", "benign", "auroc", "paper_decoder", "coverage")})
    return {"rows": rows}


@main.command()
@data_dir
@recorded
def abstention(data_dir: str | None) -> dict[str, Any]:
    """A model of MNIST's 4 and 9, shown the other digits of the test set."""
    data, rows = ecoc_keras.load_dataset("mnist", data_dir=data_dir), []
    train, test = (each.take(np.flatnonzero(np.isin(each.labels, (4, 9)))) for each in (data.train, data.test))
    others = data.test.images[~np.isin(data.test.labels, (4, 9))]
    np.savez("pair.npz", x_train=train.images, y_train=train.labels, x_test=test.images, y_test=test.labels)
    for architecture, recipe in (("supplement", "quick"), ("compact", "fast")):
        classifier = ecoc_keras.load(ecoc_keras.train("pair.npz", "tanh", architecture=architecture, recipe=recipe))
        found: list[Any] = [classifier.decide(images) for images in (test.images, others)]
        rows.append(
            {
                "network": f"{architecture}, {recipe}",
                "declined": [float((each.typicality < RATE).mean()) for each in found],
                "by_confidence": float((found[1].confidence < np.quantile(found[0].confidence, RATE)).mean()),
                "highest_probability": float(found[1].confidence.max()),
            }
        )
    return {"rate": RATE, "examples": [len(test), len(others)], "rows": rows}


@main.command()
@data_dir
@recorded
def rare(data_dir: str | None) -> dict[str, Any]:
    """320 ships, 120 horses and 16 dogs from CIFAR-10, tested on 1,000 of each."""
    data, counts, rows = ecoc_keras.load_dataset("cifar10", data_dir=data_dir), {8: 320, 7: 120, 5: 16}, []
    train = data.train.take(np.concatenate([np.flatnonzero(data.train.labels == k)[:n] for k, n in counts.items()]))
    test = data.test.take(np.flatnonzero(np.isin(data.test.labels, list(counts))))
    np.savez("rare.npz", x_train=train.images, y_train=train.labels, x_test=test.images, y_test=test.labels)
    for architecture, recipe in (("supplement", "quick"), ("compact", "fast"), ("resnet18", "transfer")):
        for balance in (False, True):
            run = ecoc_keras.train("rare.npz", "tanh", architecture=architecture, recipe=recipe, balance=balance)
            classes: Any = ecoc_keras.evaluate(run, only="benign")["classes"]
            recalls = [classes[str(label)]["accuracy"] for label in counts]
            rows.append({"network": f"{architecture}, {recipe}", "balance": balance, "recalls": recalls})
    return {"counts": list(counts.values()), "rows": rows}


def _trained(dataset: str, network: str, recipe: str, *options: str) -> tuple[str, dict[str, Any]]:
    """Time the command `train`, and return the run's folder and a row with its test accuracy."""
    out = os.path.abspath(f"{network}-{recipe}")
    seconds, done = command("train", dataset, "tanh", "--recipe", recipe, *options, "--out", out)
    return out, {"network": network, "recipe": recipe, "seconds": seconds, "accuracy": done["accuracy"]}


def _by_keras_guide(*arguments: str) -> dict[str, Any]:
    seconds, printed = python(ROOT / "benchmarks/keras_transfer.py", PRETRAINED[0], *arguments)
    return {"network": PRETRAINED[0], "recipe": "Keras's guide", "seconds": seconds, "accuracy": float(printed)}


@main.command()
@click.argument("dataset", type=os.path.abspath)
@recorded
def pretrained(dataset: str) -> dict[str, Any]:
    """Each pretrained network and its TFLite files, beside Keras's own recipe, once the weights are downloaded."""
    trained = {each: _trained(dataset, each, "transfer", "--architecture", each) for each in PRETRAINED}
    rows, exports = [*(row for _, row in trained.values()), _by_keras_guide(dataset, "--flip")], []
    for network, options in product(PRETRAINED, ([], ["--quantize", "int8"])):
        _, done = command("export", trained[network][0], "--format", "tflite", *options)
        figures = {key: done[key] for key in ("size", "seconds_per_image", "agreement", "test")}
        exports.append({"network": network, "int8": bool(options), **figures})
    return {"rows": rows, "exports": exports, "examples": len(ecoc_keras.load_dataset(dataset).test)}


@main.command()
@click.argument("folder", type=os.path.abspath)
@click.argument("unseen", type=os.path.abspath)
@click.argument("unrelated", type=os.path.abspath)
@recorded
def signs(folder: str, unseen: str, unrelated: str) -> dict[str, Any]:
    """The pretrained networks on a FOLDER of traffic signs, tested on the UNSEEN signs and on an UNRELATED data set."""
    test, others = ecoc_keras.load_dataset(unseen, all_test=True).test, ecoc_keras.load_dataset(unrelated).test
    trained = [_trained(folder, each, "transfer", "--architecture", each) for each in PRETRAINED]
    peer = _by_keras_guide(folder, unseen)
    trained.append(_trained(folder, PRETRAINED[0], "fine-tune", "--start-from", trained[0][0]))
    for run, row in trained:
        classifier = ecoc_keras.load(run)
        typicality: Any = classifier.decide(others.images[:500]).typicality
        row["accuracy"] = float(np.mean(classifier.predict(test.images[:]) == test.labels))
        row["unrelated_declined"] = float(np.mean(typicality < RATE))
    return {"rows": [*(row for _, row in trained), peer], "examples": len(test)}


@main.command()
@click.argument("folder", type=os.path.abspath)
@recorded
def large(folder: str) -> dict[str, Any]:
    """One epoch of `compact` on FOLDER at 224 pixels, from the first decoded file to the test accuracy."""
    started = time.perf_counter()
    peaks = peak_megabytes([folder, "tanh", "--architecture", "compact", "--image-size", "224"], sys.maxsize)
    seconds = time.perf_counter() - started
    load = "import sys, ecoc_keras; data = ecoc_keras.load_dataset(sys.argv[1], image_size=224)"
    again, printed = python("-c", f"{load}; print(len(data.train) + len(data.test))", folder)
    return {"images": int(printed), "seconds": seconds, "peak_megabytes": peaks, "reading_again_seconds": again}


if __name__ == "__main__":
    main()
