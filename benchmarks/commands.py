"""Each command and its Python function, on small and large inputs. A function's time leaves out starting Keras."""

import os
import tempfile
from pathlib import Path

import click
import numpy as np
from PIL import Image

import ecoc_keras
from baseline import python
from ecoc_keras.data.images.cache import CACHE_VARIABLE
from recording import record

FAST = {"architecture": "compact", "epochs": 1}
# Each title has the arguments of a command, and the same work as a Python call. Either may be missing.
CASES: dict[str, tuple[list[object], str | None]] = {
    "Start-up (--version)": (["--version"], None),
    "table, 13 shipped models": (["table"], "e.table(e.shipped_models())"),
    "figures, one shipped model": (["figures", "mnist-tanhens16"], "e.figures('mnist-tanhens16')"),
    "predict, 1 file": (
        ["predict", "mnist-tanhens16", "digits/0/0.png"],
        "e.predict('mnist-tanhens16', 'digits/0/0.png')",
    ),
    "predict, 10,000 files": (
        ["predict", "mnist-tanhens16", "digits/0", "digits/1"],
        "e.predict('mnist-tanhens16', ['digits/0', 'digits/1'])",
    ),
    "Loading a folder of 50,000 files": ([], "e.load_dataset('digits')"),
    "Loading it again, from the cache": ([], "e.load_dataset('digits')"),
    "adopt, 2,000 test images": (
        ["adopt", "model.keras", "mnist-sample", "--out", "a"],
        "e.save_run('model.keras', 'mnist-sample', 'b')",
    ),
    "certify, 2,000 images": (["certify", "a"], "e.certify('b')"),
    "calibrate, 600 images": (["calibrate", "a"], "e.calibrate('b')"),
    "export to TFLite": (["export", "a", "--format", "tflite"], "e.export('b', 'tflite')"),
    "train compact, 100 classes, 1 epoch of 4,000 images at 32 pixels": (
        ["train", "many.npz", "tanh", "--architecture", "compact", "--epochs", 1, "--out", "c"],
        f"e.train('many.npz', 'tanh', out='d', **{FAST})",
    ),
    "train compact, 1 epoch of 500 images at 224 pixels": (
        ["train", "large.npz", "tanh", "--architecture", "compact", "--epochs", 1, "--image-size", 224, "--out", "e"],
        f"e.train('large.npz', 'tanh', image_size=224, out='f', **{FAST})",
    ),
    "demo": (["demo"], None),
}
TIMED = """
import time, ecoc_keras as e, ecoc_keras.backend
e.backend.start()
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""


def make_inputs(folder: Path) -> None:
    """Write the image folder, the two .npz files and the model that the cases read."""
    rng, digits = np.random.default_rng(0), ecoc_keras.load_dataset("mnist-sample").train
    for label in range(10):
        (folder / f"digits/{label}").mkdir(parents=True)
        own = digits.images[digits.labels == label][..., 0]
        for index in range(5000):
            shifted = np.roll(own[index % len(own)], divmod(index // len(own), 3), (0, 1))
            Image.fromarray(shifted).save(folder / f"digits/{label}/{index}.png", compress_level=1)
    for name, count, side, classes in (("many", 5000, 32, 100), ("large", 625, 224, 5)):
        labels, patterns = np.arange(count) % classes, rng.integers(0, 128, (classes, 4, 4, 3), np.uint8)
        images = patterns[labels].repeat(side // 4, 1).repeat(side // 4, 2) + rng.integers(
            0, 128, (count, side, side, 3), np.uint8
        )
        np.savez(folder / f"{name}.npz", images=images, labels=labels)
    (folder / "model.keras").write_bytes(
        (Path(ecoc_keras.__file__).with_name("shipped") / "mnist-softmaxsteps-certified/model.keras").read_bytes()
    )


@click.command(help=__doc__)
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
def main(out: Path) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ[CACHE_VARIABLE] = f"{folder}/cache"
        make_inputs(Path(folder))
        for title, (words, call) in CASES.items():
            by_command = python("-m", "ecoc_keras", *words, folder=folder)[0] if words else None
            in_python = float(python("-c", TIMED.format(call), folder=folder)[1]) if call else None
            rows.append({"work": title, "command_seconds": by_command, "function_seconds": in_python})
            click.echo(rows[-1], err=True)
    record("commands", {"rows": rows}, out)


if __name__ == "__main__":
    main()
