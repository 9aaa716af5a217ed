import re
from typing import Any

import click
import numpy as np

from ecoc_keras.cli import options
from ecoc_keras.cli.trained import report_trained
from ecoc_keras.data.profiles import PROFILES
from ecoc_keras.training.recipes import RECIPES


def _image_size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]+)(?:[xX,]([0-9]+))?", text)
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 64 or 48x64.")
    return int(match[1]), int(match[2] or match[1])


def _code(_context: click.Context, _option: click.Parameter, path: str | None) -> Any:
    if path is None:
        return None
    try:
        if path.lower().endswith(".npy"):
            return np.load(path, allow_pickle=False)
        with open(path, encoding="utf-8-sig") as file:
            return [[float(entry) for entry in row] for line in file if (row := re.findall(r"[^\s,;\"]+", line))]
    except (OSError, ValueError, EOFError) as error:
        raise click.BadParameter(
            f"can't read {path} ({error}). Give one row of numbers per class, and no header."
        ) from error


@click.command("train")
@click.argument("dataset")
@click.argument("model")
@click.option(
    "--recipe", type=click.Choice(list(RECIPES), case_sensitive=False), help="[default: the model's; mostly paper]"
)
@click.option("--epochs", type=options.COUNT, help="[default: the recipe's]")
@options.seed
@click.option("--out", metavar="RUN", help="[default: runs/DATASET-MODEL, plus -RECIPE unless it is paper]")
@options.data_dir
@click.option(
    "--image-size", metavar="SIDE|HxW", callback=_image_size, help="[default: the commonest, at most 64 a side]"
)
@click.option(
    "--profile", type=click.Choice(list(PROFILES)), help="Network size, augmentation and budget. [default: by data]"
)
@click.option("--eps", type=options.NUMBER, help="The L-inf budget to train and evaluate for. [default: the profile's]")
@click.option("--members", type=options.COUNT, help="Networks that share out the bits, up to one each.")
@click.option("--code", metavar="FILE", callback=_code, help="Your own code matrix, as .npy or CSV: a row per class.")
@options.workers
@options.scheduler
@options.overwrite
@options.as_json
def command(dataset: str, model: str, as_json: bool, **settings: Any) -> None:
    """Train MODEL on DATASET, or resume doing so.

    DATASET is a name, an image folder or an .npz file. `ecoc-keras list` shows the names of both.
    """
    from ecoc_keras.training.train import train

    report_trained(train(dataset, model, **settings), settings["data_dir"], as_json)
