from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.report.formats import printable


@click.command("figures")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@options.examples("the stored PGD result's, else 2000")
@click.option("--out", metavar="DIR", default="figures", show_default=True)
@options.data_dir
@options.as_json
def command(runs: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Draw each RUN as PNG and PDF: by default all under runs/, or else the shipped TanhEns16.

    Runs PGD if it has no stored result.
    """
    from ecoc_keras import workflows

    paths = [str(path) for path in workflows.figures(runs, **settings)]
    options.emit(as_json, {"figures": paths}, "\n".join(map(printable, paths)))
