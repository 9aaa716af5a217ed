from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.trained import report_trained
from ecoc_keras.training.extend import extend


@click.command("extend")
@click.argument("run")
@click.option("--bits", type=options.COUNT, required=True, help="The length of the new code.")
@click.option("--out", metavar="RUN", required=True, help="The new run.")
@options.data_dir
@options.placement
@click.option("--overwrite", is_flag=True, help="Replace the run that is there, once the new one is finished.")
@options.as_json
def command(run: str, as_json: bool, **settings: Any) -> None:
    """Lengthen RUN's code, training only the new members."""
    report_trained(extend(run, **settings), as_json)
