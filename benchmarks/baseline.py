"""Timing Python code and commands in a new process, with this checkout or with the first release."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RELEASE = "85e2e23"


@cache
def _released_source() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.run(["git", "archive", RELEASE, "ecoc_keras"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(folder.name, filter="data")
    return folder


def python(
    *arguments: object, released: bool = False, one_core: bool = False, folder: str | None = None
) -> tuple[float, str]:
    """Run Python with these arguments, by default in an empty folder. Return the seconds taken and what it printed."""
    source = _released_source().name if released else str(ROOT)
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    with tempfile.TemporaryDirectory() as empty:
        command, started = [*pinned, sys.executable, *map(str, arguments)], time.perf_counter()
        done = subprocess.run(
            command, cwd=folder or empty, env=os.environ | {"PYTHONPATH": source}, capture_output=True, text=True
        )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, done.stdout


def command(*arguments: object, **where: Any) -> tuple[float, Any]:
    """Run an ecoc-keras command. Return the seconds taken and the JSON that it printed."""
    seconds, printed = python("-m", "ecoc_keras", *arguments, "--json", **where)
    return seconds, json.loads(printed)


def data_options(data_dir: str | None) -> list[str]:
    return ["--data-dir", os.path.abspath(data_dir)] if data_dir else []
