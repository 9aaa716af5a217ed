"""Copy a finished run into the repository, without its attack images or the paths of the machine it was made on."""

import shutil
from pathlib import Path

import click

from ecoc_keras.results import Store
from ecoc_keras.runs import Run, open_run


@click.command(help=__doc__)
@click.argument("run")
@click.argument("destination", type=Path)
def main(run: str, destination: Path) -> None:
    source = open_run(run)
    if destination.exists():
        open_run(destination)  # only ever replace a run
        shutil.rmtree(destination)
    (destination / "results").mkdir(parents=True)
    shutil.copy(source.model_path, destination)
    for result in Store.of(source).all():
        for suffix in (".json", ".npz"):
            shutil.copy(result.path.with_suffix(suffix), destination / "results")
    data = {key: value for key, value in source.record["data"].items() if key != "data_dir"}
    if "file_name" in data:
        data |= {"source": data["file_name"], "relative_path": data["file_name"]}
    Run(destination, source.record | {"data": data}).save()


if __name__ == "__main__":
    main()
