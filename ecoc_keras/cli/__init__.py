"""The `ecoc-keras` command. Each subcommand imports its work only when it runs, so `--help` is instant."""

import sys

import click

from ecoc_keras.cli import adopt, attack, certify, demo, evaluate, extend, figures, listing, predict, table, train
from ecoc_keras.cli.failures import plain_errors, stop
from ecoc_keras.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="ecoc-keras")
def cli() -> None:
    """Train, attack and certify classifiers with error-correcting output codes."""


for module in (demo, train, attack, evaluate, certify, extend, predict, adopt, table, figures, listing):
    cli.add_command(module.command)


@plain_errors()
def main() -> None:
    try:
        sys.exit(cli.main(prog_name="ecoc-keras", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(2)
    except click.ClickException as error:
        stop(f"Error: {' '.join(error.format_message().split())} See --help.", 2)
    except click.Abort:
        stop("Interrupted. Finished work is saved; the same command resumes.", 130)
