from pathlib import Path
from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.failures import stop
from ecoc_keras.cli.typed import NUMBER
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.experiments.grid import read_grid
from ecoc_keras.experiments.running import chosen_runs, experiment
from ecoc_keras.report.formats import as_text

_TRY_AGAIN = 75  # EX_TEMPFAIL


@click.command("experiment")
@click.argument("file", metavar="FILE.toml", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--only", metavar="NAME", multiple=True, help="Just this run. Repeat it for several.")
@click.option("--list", "only_list", is_flag=True, help="Check the file and name its runs, and run nothing.")
@click.option("--out", metavar="DIR", help="The folder for the runs. [default: the file's, or runs]")
@click.option("--minutes", type=NUMBER, help="Stop after about this long. The same command goes on from there.")
@options.form
@options.data_dir
@options.placement
@options.as_json
def command(file: Path, only: tuple[str, ...], only_list: bool, form: str, as_json: bool, **settings: Any) -> None:
    """Run a grid of models, settings, seeds and measurements, or resume it. Prints mean and spread over seeds."""
    if only_list:
        entries = chosen_runs(read_grid(file), only).entries
        runs = {entry.name: [f"{step.name}{step.suffix}" for step in entry.steps] for entry in entries}
        grid = [[["Run"], ["Measurements"]], *([[name], [", ".join(steps)]] for name, steps in runs.items())]
        return options.emit(as_json, runs, as_text(grid))
    outcome = experiment(file, only=only, **settings)
    if outcome.trials or (as_json and outcome.unfinished):
        document = {"runs": outcome.rows, "summary": outcome.summary, "failures": outcome.failures}
        document["unfinished"] = outcome.unfinished
        options.emit(as_json, document, outcome.table(form))
    if outcome.unfinished:
        stop(f"The time is up. The same command goes on with {listed(outcome.unfinished)}.", _TRY_AGAIN)
    if outcome.failures:
        raise EcocError(f"These failed, for the reasons above: {listed(outcome.failures)}. The same command resumes.")
    return None
