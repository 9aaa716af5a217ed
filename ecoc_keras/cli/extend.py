from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.trained import report_trained


@click.command("extend")
@click.argument("run")
@click.option("--bits", type=options.COUNT, required=True, help="The length of the new code.")
@click.option("--out", metavar="RUN", required=True, help="The new run.")
@options.data_dir
@options.workers
@options.scheduler
@options.overwrite
@options.as_json
def command(run: str, as_json: bool, **settings: Any) -> None:
    """Lengthen RUN's code, training only the new members."""
    from ecoc_keras.training.extend import extend

    report_trained(extend(run, **settings), settings["data_dir"], as_json)
