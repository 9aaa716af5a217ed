"""The `ecoc-keras` command. Nothing here imports TensorFlow until there is work for it."""

import sys
from pathlib import Path

import click

from ecoc_keras.cli import (
    adopt,
    attack,
    calibrate,
    certify,
    demo,
    evaluate,
    experiment,
    export,
    extend,
    figures,
    listing,
    predict,
    share,
    table,
    train,
)
from ecoc_keras.cli.failures import plain_errors, plain_interrupts, stop
from ecoc_keras.seams import load_plugin
from ecoc_keras.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="ecoc-keras")
@click.option(
    "--plugin",
    "plugins",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run this file first, for your own architectures, attacks or layers.",
)
def cli(plugins: tuple[Path, ...]) -> None:
    """Train, attack and certify classifiers with error-correcting output codes."""
    for plugin in plugins:
        load_plugin(plugin)


for module in (
    demo,
    train,
    attack,
    evaluate,
    certify,
    extend,
    calibrate,
    predict,
    export,
    adopt,
    experiment,
    share,
    table,
    figures,
    listing,
):
    cli.add_command(module.command)


@plain_errors()
@plain_interrupts()
def main() -> None:
    try:
        sys.exit(cli.main(prog_name="ecoc-keras", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(2)
    except click.ClickException as error:
        stop(f"Error: {' '.join(error.format_message().split())} See --help.", 2)
    except click.Abort:
        raise KeyboardInterrupt from None
