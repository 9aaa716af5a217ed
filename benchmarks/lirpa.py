"""`certify` against auto_LiRPA's CROWN and alpha-CROWN, on the same network and examples. Pin it to one core."""

import json
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

import ecoc_keras
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.cli.typed_options import NUMBER
from ecoc_keras.data.dataset import sample_indices
from ecoc_keras.data.pixels import as_floats
from recording import record
from reference_models import dataset_of, reference_model

METHODS: dict[str, dict[str, Any]] = {"plain": {"method": "linear", "steps": 0}, "auto": {}}


def run_auto_lirpa(python: str, model: Path, **task: Any) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "task.npz"), **task)
        printed = subprocess.check_output([python, Path(__file__).with_name("lirpa_peer.py"), model, file], text=True)
    return json.loads(printed.splitlines()[-1])


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--python", required=True, help="The path of a Python interpreter that has auto_LiRPA and tqdm.")
@click.option("--eps", type=NUMBER, required=True)
@click.option("--examples", default=100, show_default=True)
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(model: Path, python: str, eps: float, examples: int, data_dir: str | None, out: Path) -> None:
    classifier = reference_model(model)
    test = ecoc_keras.load_dataset(dataset_of(classifier), data_dir=data_dir).test
    sample = test.take(sample_indices(len(test), examples, 0))
    images, labels = as_floats(sample.images), sample.labels
    ours, seconds = {}, {}
    for name, options in METHODS.items():
        started = time.perf_counter()
        outcomes = ecoc_keras.certify(classifier, images, labels, eps=eps, workers=1, **options).outcomes
        seconds[name] = time.perf_counter() - started
        ours[name] = outcomes["indices"][outcomes["correct"]]
    # auto_LiRPA has no attack of its own. To be fair to its time, it isn't given the examples that our attack broke.
    unbroken = ~np.isin(np.arange(len(labels)), outcomes["indices"][outcomes["verdict"] == "broken"])
    right = classifier.predict(images) == labels
    theirs = run_auto_lirpa(python, model, images=images, labels=labels, eps=eps, right=right, unbroken=unbroken)
    theirs["auto"] = {key: theirs["plain"][key] + theirs["optimised"][key] for key in ("proved", "seconds")}
    figures = {"model": model.stem, "eps": eps, "examples": len(labels), "seed": 0, "peer": theirs["name"]}
    for name, proved in ours.items():
        figures[name] = {
            "we_prove": len(proved),
            "peer_proves": len(theirs[name]["proved"]),
            "only_peer_proves": len(np.setdiff1d(theirs[name]["proved"], proved)),
            "our_seconds": seconds[name],
            "peer_seconds": theirs[name]["seconds"],
        }
    record(f"lirpa-{model.stem}", figures, out)


if __name__ == "__main__":
    main()
