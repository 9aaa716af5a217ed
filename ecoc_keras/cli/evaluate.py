from typing import Any, get_args

import click

from ecoc_keras.attacks.adaptive.attack import Level
from ecoc_keras.cli import options
from ecoc_keras.cli.typed import with_settings_of
from ecoc_keras.evaluation.evaluating import evaluate
from ecoc_keras.measurement.base import Measurement
from ecoc_keras.report.classes import describe_classes
from ecoc_keras.report.table import render


@click.command("evaluate", cls=with_settings_of(Measurement))
@click.argument("run")
@options.examples("2000; cw, bsa at most 100")
@options.eps
@options.norm
@options.protocol
@options.seed
@click.option("--only", metavar="NAME,...", default="", help="Make only these measurements, such as pgd,weight-noise.")
@click.option("--skip", metavar="NAME,...", default="", help="Leave out these default measurements, such as cw,bsa.")
@click.option(
    "--effort",
    type=click.Choice(get_args(Level)),
    default="standard",
    show_default=True,
    help="Of the adaptive attack.",
)
@click.option("--sweep", is_flag=True, help="Attack 100 images at three more budgets too, for the figure of accuracy.")
@click.option("--ood", metavar="DATASET", help="Out-of-distribution images. [default: fashion_mnist or cifar100]")
@click.option("--ood-dir", metavar="DIR", help="Where that data set is kept. [default: --data-dir]")
@options.data_dir
@options.placement
@options.as_json
def command(run: str, as_json: bool, **settings: Any) -> None:
    """Measure RUN's whole row: the worst case, the paper's columns and probability quality."""
    row = evaluate(run, **settings)
    options.emit(as_json, row, f"{render([row], quality=True)}\n\n{describe_classes(row)}".rstrip())
