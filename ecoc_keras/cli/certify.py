from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.typed import Named, with_settings_of
from ecoc_keras.evaluation.measuring import certify
from ecoc_keras.proofs.base import DEFAULT_METHOD, Certifier
from ecoc_keras.report.table import describe


@click.command("certify", cls=with_settings_of(Certifier))
@click.argument("run")
@click.option("--method", type=Named(Certifier), default=DEFAULT_METHOD, show_default=True)
@options.examples("all; smoothing: 500")
@options.eps
@options.seed
@options.data_dir
@options.placement
@options.as_json
def command(run: str, method: str, as_json: bool, **settings: Any) -> None:
    """Prove RUN's predictions against every attack within the budget."""
    record = certify(run, method=method, **settings).record
    figure = f"{record['measure'].capitalize()} at eps {record['settings']['eps']:.3g}: {describe(record)}"
    options.emit(as_json, record, "\n".join([figure, *Certifier.named(method).details(record)]))
