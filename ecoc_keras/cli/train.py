from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.trained import report_trained
from ecoc_keras.cli.typed import options_of
from ecoc_keras.settings import without_none
from ecoc_keras.training.options import TrainOptions
from ecoc_keras.training.train import train


@click.command("train")
@click.argument("dataset")
@click.argument("model")
@options_of(TrainOptions)
@options.as_json
def command(dataset: str, model: str, as_json: bool, **settings: Any) -> None:
    """Train MODEL on DATASET, or resume doing so.

    DATASET is a name, an image folder, an .npz or a CSV. `ecoc-keras list` shows the names of both.
    """
    report_trained(train(dataset, model, **without_none(settings)), as_json)
