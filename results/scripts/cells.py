"""Helpers that several of the generated tables use."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ecoc_keras.measurement.statistics import paired_difference
from ecoc_keras.report.formats import as_markdown
from kept import ROOT


def grid(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a Markdown table."""
    return as_markdown([[[str(cell)] for cell in row] for row in (header, *rows)])


def gain_in_points(ours: np.ndarray, theirs: np.ndarray, digits: int) -> str:
    """Return by how many points one accuracy exceeds another on the same examples, with the 95% interval."""
    gain = paired_difference(ours, theirs)
    difference, low, high = (f"{100 * share:+.{digits}f}" for share in (gain["difference"], *gain["interval"]))
    return f"{difference} ({low} to {high})"


def benchmark_records(kind: str) -> list[dict[str, Any]]:
    """Return the stored records of the benchmarks whose file names start with `kind`."""
    return [json.loads(path.read_text()) for path in sorted(ROOT.glob(f"results/benchmarks/{kind}*.json"))]
