"""The `ecoc-keras` command. Each subcommand imports its work only when it runs, so `--help` is instant."""

import sys

import click

from ecoc_keras.cli import adopt, attack, certify, demo, evaluate, extend, figures, listing, predict, table, train
from ecoc_keras.errors import EcocError
from ecoc_keras.report.formats import printable
from ecoc_keras.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="ecoc-keras")
def cli() -> None:
    """Train, attack and certify classifiers with error-correcting output codes."""


for module in (demo, train, attack, evaluate, certify, extend, predict, adopt, table, figures, listing):
    cli.add_command(module.command)


def main() -> None:
    """Every failure that a user can mend is one line, with no traceback."""
    try:
        sys.exit(cli.main(prog_name="ecoc-keras", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(2)
    except click.ClickException as error:
        message, status = f"Error: {' '.join(error.format_message().split())} See --help.", 2
    except click.Abort:
        message, status = "Interrupted. Finished work is saved; the same command resumes.", 130
    except EcocError as error:
        message, status = f"Error: {error}", 1
    except OSError as error:
        message, status = f"Error: {error}. Check the path, its permissions and the free space.", 1
    except MemoryError:
        message, status = "Error: out of memory. Use a smaller --image-size, or fewer --examples or --workers.", 1
    click.echo(printable(message), err=True)
    sys.exit(status)
