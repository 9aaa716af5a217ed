"""Copy finished runs into the project: into results/runs, or into the package."""

import shutil
from pathlib import Path

import click
import numpy as np

import ecoc_keras
from ecoc_keras import files
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.figures.examples import CONFIDENCE_RANGES, pick_examples
from ecoc_keras.store.runs import SHIPPED, Run, open_run
from kept import NOT_SHIPPED


def keep_shown_images(run: Run, destination: Path) -> None:
    """Copy only those of the run's adversarial images that Figures S3 and S4 show, to keep the package small."""
    pgd = RunResults(as_subject(run)).chosen("linf", run.facts.settings.eps)["pgd"]
    if pgd and pgd.has_pictures:
        rows = sorted(row for grid in CONFIDENCE_RANGES.values() for row in pick_examples(pgd, grid).values())
        shown = {"rows": np.array(rows, int), "adversarial": np.array([pgd.pictures[row] for row in rows])}
        files.write_arrays(destination / "results" / pgd.shown_path.name, shown)


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False))
@click.option("--ship", is_flag=True, help="Put the runs into the package. Runs that ship already always go there.")
@plain_errors()
def main(runs: tuple[str, ...], ship: bool) -> None:
    for run in map(open_run, runs):
        shipped = ship or (SHIPPED / run.name).exists()
        destination = (SHIPPED if shipped else NOT_SHIPPED) / run.name
        if destination.resolve() == run.path.resolve():
            raise click.ClickException(f"{run.path} is the published copy. Give the folder that it was trained in.")
        if destination.exists():
            shutil.rmtree(open_run(destination).path)  # `open_run` refuses a folder that isn't a run.
        ecoc_keras.share(run, destination)
        if shipped:
            keep_shown_images(run, destination)


if __name__ == "__main__":
    main()
