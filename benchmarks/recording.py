"""Printing and keeping a benchmark's figures."""

import json
from pathlib import Path
from typing import Any

from ecoc_keras import backend, files


def record(name: str, figures: dict[str, Any], folder: Path) -> None:
    document = figures | {"versions": backend.environment()}
    files.write_json(folder / f"{name}.json", document)
    print(json.dumps(document, indent=1))
