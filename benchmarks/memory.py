"""The peak memory of each process of `train ... tanhens16`, on MNIST and on ten times as many images."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import psutil

import ecoc_keras
from ecoc_keras.cli.failures import plain_errors
from recording import record


def peak_megabytes(arguments: list[str], seconds: float) -> list[int]:
    """Run `train` until it ends or the time is up. Return the peak memory of it and of each worker, largest first."""
    peaks: dict[int, int] = {}
    with tempfile.TemporaryDirectory() as folder:
        options = ["--epochs", "1", "--workers", "2", "--out", folder]
        command = psutil.Popen([sys.executable, "-m", "ecoc_keras", "train", *arguments, *options])
        deadline = time.monotonic() + seconds
        while command.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (command, *command.children(recursive=True)):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
            time.sleep(0.02)
        if status := command.poll():
            raise subprocess.CalledProcessError(status, arguments)
        with contextlib.suppress(psutil.NoSuchProcess):
            command.kill()
        command.wait()
    return sorted((round(peak / 1e6) for peak in peaks.values() if peak > 1e8), reverse=True)


@click.command(help=__doc__)
@click.option("--seconds", default=40, show_default=True, help="How long to watch each data set train.")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(seconds: int, data_dir: str | None, out: Path) -> None:
    mnist = peak_megabytes(["mnist", "tanhens16", *(["--data-dir", data_dir] if data_dir else [])], seconds)
    train = ecoc_keras.load_dataset("mnist", data_dir=data_dir).train
    with tempfile.TemporaryDirectory() as folder:
        images = np.concatenate([np.roll(train.images, shift, axis=2) for shift in range(-6, 6)])
        np.savez(f"{folder}/large.npz", images=images, labels=np.tile(train.labels, 12))
        large = peak_megabytes([f"{folder}/large.npz", "tanhens16", "--profile", "mnist"], seconds)
    figures = {
        "mnist": {"images": 70_000, "pixel_megabytes": round(70_000 * 784 / 1e6), "peak_megabytes": mnist},
        "large": {"images": len(images), "pixel_megabytes": round(images.nbytes / 1e6), "peak_megabytes": large},
    }
    record("memory", figures, out)


if __name__ == "__main__":
    main()
