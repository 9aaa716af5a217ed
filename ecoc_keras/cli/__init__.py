"""The `ecoc-keras` command: its subcommands parse options, call the library and print.

Nothing here starts Keras until there is work for it, so help, tables and complaints about options come quickly.
"""

import inspect
import sys
from pathlib import Path

import click
import cloup

from ecoc_keras.cli import deployment, measuring, reporting, training
from ecoc_keras.cli.failures import USAGE_STATUS, plain_errors, plain_interrupts, stop
from ecoc_keras.seams import load_plugin
from ecoc_keras.version import __version__


@cloup.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="ecoc-keras")
@click.option(
    "--plugin",
    "plugins",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run this Python file first, so that the architectures, attacks and other parts that it defines can be used.",
)
def cli(plugins: tuple[Path, ...]) -> None:
    """Train, attack and certify image classifiers with error-correcting output codes.

    Most commands take a RUN. That is a folder with a trained model and its results, or the name of a model that ships
    with the package. `ecoc-keras COMMAND --help` explains a command's options.
    """
    for plugin in plugins:
        load_plugin(plugin)


cli.section("Get started", reporting.demo_command, reporting.list_command)
cli.section(
    "Make a run", training.train_command, training.extend_command, training.adopt_command, training.experiment_command
)
cli.section(
    "Measure a run",
    measuring.evaluate_command,
    measuring.attack_command,
    measuring.certify_command,
    measuring.fool_command,
)
cli.section("Show results", reporting.table_command, reporting.figures_command, reporting.report_command)
cli.section(
    "Use a model",
    deployment.predict_command,
    deployment.calibrate_command,
    deployment.export_command,
    deployment.share_command,
)

# Click cuts a long summary short, unless it is given as `short_help`.
for command in cli.commands.values():
    command.short_help = inspect.cleandoc(command.help or "").partition("\n\n")[0]


@plain_errors()
@plain_interrupts()
def main() -> None:
    """Run the command line, and exit with its status."""
    try:
        # In its standalone mode, click would print several lines for a mistake, and its own message for Ctrl-C.
        sys.exit(cli.main(prog_name="ecoc-keras", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(USAGE_STATUS)
    except click.ClickException as error:
        one_line = " ".join(error.format_message().split())
        stop(f"Error: {one_line} See --help.", USAGE_STATUS)
    except click.Abort:
        raise KeyboardInterrupt from None
