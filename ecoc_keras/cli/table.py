import click

from ecoc_keras.cli import options
from ecoc_keras.report.formats import FORMATS


@click.command("table")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--format", "form", type=click.Choice(FORMATS, case_sensitive=False), default="text", show_default=True)
@click.option("--quality", is_flag=True, help="Add the table of probability quality.")
@click.option("--published", is_flag=True, help="Add the authors' MNIST figures, beside those measured here.")
@options.eps
@options.norm
@options.as_json
def command(
    runs: tuple[str, ...], form: str, quality: bool, published: bool, eps: float | None, norm: str, as_json: bool
) -> None:
    """Print the stored results of each RUN: by default of all under runs/, or else of the shipped models."""
    from ecoc_keras import workflows
    from ecoc_keras.report.table import render

    rows = workflows.rows(runs, eps=eps, norm=norm)
    options.emit(as_json, rows, render(rows, form, quality=quality, published=published))
