"""Each way of certifying, on another author's model or a shipped one, with the adaptive attack as the upper limit."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

import ecoc_keras
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.cli.typed_options import NUMBER
from ecoc_keras.store.runs import Run
from recording import record

METHODS: dict[str, dict[str, Any]] = {
    "interval": {"method": "interval"},
    "plain": {"method": "linear", "steps": 0},
    "auto": {},
}


def without_results(model: str, data_dir: str | None, folder: Path) -> Run:
    """Save a shipped or reference model as a new run, so that no stored result is reused."""
    if not model.endswith(".npz"):
        return ecoc_keras.save_run(ecoc_keras.load(model), model.split("-")[0], folder, data_dir=data_dir)
    from reference_models import dataset_of, reference_model

    classifier = reference_model(Path(model))
    return ecoc_keras.save_run(classifier, dataset_of(classifier), folder, data_dir=data_dir)


@click.command(help=__doc__)
@click.argument("model")
@click.option("--eps", type=NUMBER, required=True)
@click.option("--examples", default=1000, show_default=True)
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(model: str, eps: float, examples: int, data_dir: str | None, out: Path) -> None:
    figures: dict[str, Any] = {"model": Path(model).stem, "eps": eps, "examples": examples, "seed": 0}
    with TemporaryDirectory() as folder:
        run = without_results(model, data_dir, Path(folder, "run"))
        for name, options in METHODS.items():
            started = time.perf_counter()
            result = ecoc_keras.certify(run, eps=eps, examples=examples, **options)
            counts = {key: result.record[key] for key in ("proved", "proved_by", "broken") if key in result.record}
            figures[name] = counts | {"seconds": time.perf_counter() - started}
        survived = ecoc_keras.attack(run, "adaptive", eps=eps, examples=examples).outcomes["correct"]
        figures["survive"] = int((survived & (result.outcomes["verdict"] != "broken")).sum())
        figures["proved_and_broken"] = int((result.outcomes["correct"] & ~survived).sum())
    record(f"proofs-{figures['model']}", figures, out)


if __name__ == "__main__":
    main()
