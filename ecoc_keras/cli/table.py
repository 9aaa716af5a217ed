from typing import Any

import click

from ecoc_keras import workflows
from ecoc_keras.attacks.region import Norm
from ecoc_keras.cli import options
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.report.table import render


@click.command("table")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@options.form
@click.option(
    "--compact/--detailed",
    default=None,
    help="One line to a model, or intervals and sample sizes too. [default: compact for markdown and latex]",
)
@click.option("--quality", is_flag=True, help="Add the table of probability quality.")
@click.option("--published", is_flag=True, help="Add the authors' MNIST figures, beside those measured here.")
@options.eps
@options.norm
@options.protocol
@options.as_json
def command(
    runs: tuple[str, ...], form: str, eps: float | None, norm: Norm, protocol: Protocol, as_json: bool, **looks: Any
) -> None:
    """Print the stored results of each RUN: by default of all under runs/, or else of the shipped models."""
    rows = workflows.rows(runs, eps=eps, norm=norm, protocol=protocol)
    options.emit(as_json, rows, render(rows, form, **looks))
