"""What training costs besides the network: CIFAR-10's `paper` recipe on a single dense layer, on one core."""

from pathlib import Path

import click

from baseline import python
from recording import record

# The script runs on this version and on the first release. That had no option for the network, so the script replaces
# its built-in one. It prints the images per second, and the seconds that the host takes to prepare a task's steps.
SCRIPT = """
import time, numpy as np, ecoc_keras, keras
images = np.random.default_rng(0).integers(0, 256, (50_010, 32, 32, 3), np.uint8)
labels = np.arange(len(images)) % 10
np.savez("d.npz", x_train=images[10:], y_train=labels[10:], x_test=images[:10], y_test=labels[:10])
options = {}
if hasattr(ecoc_keras, "Architecture"):
    options["architecture"] = lambda: keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Flatten()])
else:
    from ecoc_keras.models.architectures import ARCHITECTURES
    ARCHITECTURES["standard"] = lambda make, x, bits: make.dense(keras.layers.Flatten()(x), bits)
calls = []
if options:
    from ecoc_keras.training.inputs import TrainingInputs
    feed = TrainingInputs.feed
    def timed(*given):
        started = time.perf_counter()
        parts = feed(*given)
        calls.append(time.perf_counter() - started)
        return parts
    TrainingInputs.feed = timed
run = ecoc_keras.train("d.npz", "softmax", recipe="paper", profile="cifar10", epochs=3, workers=1, **options)
print(50_000 / run.record["history"][0]["epochs"][-1]["seconds"], calls[-1] if calls else 0)
"""


@click.command(help=__doc__)
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
def main(out: Path) -> None:
    before, _ = map(float, python("-c", SCRIPT, released=True, one_core=True)[1].split())
    after, host = map(float, python("-c", SCRIPT, one_core=True)[1].split())
    figures = {"released_images_per_second": before, "images_per_second": after, "host_seconds_per_call": host}
    record("loop", figures, out)


if __name__ == "__main__":
    main()
