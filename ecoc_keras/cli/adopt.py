from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.trained import report_trained
from ecoc_keras.cli.typed import NUMBER
from ecoc_keras.deployment.adoption import save_run
from ecoc_keras.settings import without_none


@click.command("adopt")
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.argument("dataset")
@click.option("--out", metavar="RUN", required=True, help="The new run.")
@click.option(
    "--pixel-scale",
    type=NUMBER,
    help="The value that the model expects for white. [default: 255 if the model divides by that itself, otherwise 1]",
)
@click.option("--class-names", metavar="FILE", help="The model's classes in its own order, one on each line.")
@click.option("--all-test", is_flag=True, help="The model saw none of DATASET, so all of it is the test set.")
@options.reading
@options.as_json
def command(model: str, dataset: str, as_json: bool, **settings: Any) -> None:
    """Make a run from your own .keras file, to be tested on DATASET."""
    report_trained(save_run(model, dataset, **without_none(settings)), as_json)
