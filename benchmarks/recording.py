"""Printing and keeping a benchmark's figures."""

import json
from pathlib import Path
from typing import Any

from ecoc_keras import backend, files


def record(name: str, figures: dict[str, Any], folder: Path) -> None:
    """Print the figures, and save them as NAME.json together with the software and hardware that gave them."""
    document = figures | {"versions": backend.environment()}
    files.write_json(folder / f"{name}.json", document)
    print(json.dumps(document, indent=1))
