"""Training speed on MNIST against the same networks written as plain Keras."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import click
import loky
import numpy as np

import ecoc_keras
from ecoc_keras import backend
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.training import members
from ecoc_keras.training.checkpoints import TrainingState
from ecoc_keras.training.recipes import Paper
from recording import record

BATCH = Paper().batch_size
# Each model has its number of bits, and whether it is an ensemble.
MODELS = {"tanh16": (16, False), "tanhens16": (16, True)}


def plain_model(bits: int, ensemble: bool) -> Any:
    """Return the paper's network as one ordinary Keras model, with a separate stack of layers for each branch."""
    keras = backend.start()
    layers = keras.layers
    images = keras.Input((28, 28, 1))

    def trunk(filters: int) -> Any:
        x = layers.Rescaling(1.0, -0.5)(images)
        for stride in (1, 2) * 3:
            x = layers.Conv2D(filters, 3, stride, "same", activation="elu")(x)
        return x

    def head(x: Any, first: int, second: int, outputs: int) -> Any:
        return layers.Dense(outputs)(layers.Dense(second, "elu")(layers.Dense(first, "elu")(layers.Flatten()(x))))

    if not ensemble:
        return keras.Model(images, head(trunk(64), 128, 64, bits))
    trunks = [trunk(32) for _ in range(4)]
    branches = [layers.Conv2D(4, 3, padding="same", activation="elu")(x) for x in trunks for _ in range(bits // 4)]
    return keras.Model(images, layers.Concatenate()([head(x, 16, 8, 1) for x in branches]))


def time_plain(name: str, data: Split) -> dict[str, float]:
    keras = backend.start()
    images, targets = as_floats(data.images), ecoc_keras.Code.hadamard(10, MODELS[name][0]).matrix[data.labels]
    model = plain_model(*MODELS[name])
    model.compile(keras.optimizers.Adam(3e-4), "hinge")
    marks = []
    timer = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter()))
    model.fit(images, targets, BATCH, verbose=0, callbacks=[timer])
    rate = (len(marks) - 3) * BATCH / (marks[-1] - marks[2])  # The first steps include tracing, and are left out.
    return {"images_per_second": rate}


def time_ours(name: str, data: Split) -> float:
    """Return the images per second in the second epoch of `train`, with augmentation and checkpoints included."""
    finished, save = {}, members.save_checkpoint

    def note(path: Path, state: TrainingState) -> None:
        save(path, state)
        finished[len(state.history)] = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(members, "save_checkpoint", note):
        np.savez(
            f"{folder}/d.npz",
            x_train=data.images,
            y_train=data.labels,
            x_test=data.images[:9] // 2,
            y_test=data.labels[:9],
        )
        ecoc_keras.train(f"{folder}/d.npz", name, epochs=2, profile="mnist", out=f"{folder}/run")
    return len(data) / (finished[2] - finished[1])


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@click.command(help=__doc__)
@click.option("--images", type=click.IntRange(10_000, 60_000), default=10_000, show_default=True, help="In an epoch.")
@click.option("--model", "names", type=click.Choice(list(MODELS)), multiple=True, default=list(MODELS))
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(images: int, names: tuple[str, ...], data_dir: str | None, out: Path) -> None:
    data = ecoc_keras.load_dataset("mnist", data_dir=data_dir).train.take(np.arange(images))
    softmax_rate = time_ours("softmax", data)
    for name in names:
        plain, rate = in_new_process(time_plain, name, data), time_ours(name, data)
        figures = {"model": name, "images": images, "batch": BATCH, "images_per_second": rate, "plain": plain}
        figures["time_against_softmax"] = softmax_rate / rate
        record(f"training-{name}", figures, out)


if __name__ == "__main__":
    main()
