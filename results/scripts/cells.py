"""Helpers that several of the generated tables use."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from ecoc_keras.measurement.statistics import paired_difference
from ecoc_keras.report.formats import as_markdown
from kept import ROOT


def grid(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a Markdown table."""
    return as_markdown([[[str(cell)] for cell in row] for row in (header, *rows)])


def spread(seeds: Sequence[dict[str, str]], column: str, scale: float = 100, digits: int = 1) -> str:
    """Return a column's mean over the rows of an experiment's CSV and, with several rows, its standard deviation.

    By default shares are given in per cent. If the column wasn't measured, the text is empty.
    """
    values = [scale * float(row[column]) for row in seeds if row[column]]
    if not values:
        return ""
    mean = f"{statistics.fmean(values):.{digits}f}"
    return f"{mean} ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else mean


def gain_in_points(ours: np.ndarray, theirs: np.ndarray, digits: int) -> str:
    """Return by how many points one accuracy exceeds another on the same examples, with the 95% interval."""
    gain = paired_difference(ours, theirs)
    difference, low, high = (f"{100 * share:+.{digits}f}" for share in (gain["difference"], *gain["interval"]))
    return f"{difference} ({low} to {high})"


def benchmark_records(kind: str) -> list[dict[str, Any]]:
    """Return the stored records of the benchmarks whose file names start with `kind`."""
    return [json.loads(path.read_text()) for path in sorted(ROOT.glob(f"results/benchmarks/{kind}*.json"))]
