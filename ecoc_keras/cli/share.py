import click

from ecoc_keras.cli import options
from ecoc_keras.deployment.sharing import share
from ecoc_keras.progress import printable


@click.command("share")
@click.argument("run")
@click.option("--out", metavar="DIR", required=True, help="A new folder for the copy.")
@options.as_json
def command(run: str, out: str, as_json: bool) -> None:
    """Copy RUN without its images and this machine's paths, to pass it on."""
    path = str(share(run, out).path)
    options.emit(
        as_json, {"run": path}, f"{printable(path)} has the model, class names and figures, and no images or paths."
    )
