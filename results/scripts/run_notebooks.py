"""Run the notebooks at full size and save their outputs. NAMES picks some of the notebooks' files."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import click
import nbclient
import nbformat

from kept import NOT_SHIPPED, ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def executed(notebook: Any) -> Any:
    """Run a notebook in a temporary folder, beside a copy of the project's runs, and return it.

    Progress messages and warnings are removed from its outputs, because they describe only this machine.
    """
    with tempfile.TemporaryDirectory() as checkout:
        shutil.copytree(NOT_SHIPPED, Path(checkout, NOT_SHIPPED.relative_to(ROOT)))
        folder = Path(checkout, "notebooks")
        folder.mkdir()
        nbclient.NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(names: tuple[Path, ...]) -> None:
    for path in names or NOTEBOOKS:
        nbformat.write(executed(nbformat.read(path, 4)), path)


if __name__ == "__main__":
    main()
