"""The table of what a code adds, alone and in an ensemble, from the rows that its experiment printed."""

import csv
import statistics
from itertools import groupby

from cells import grid
from kept import ROOT

ROWS = ROOT / "results/code-or-softmax.csv"
COLUMNS = {
    "benign": "Benign",
    "robust": "Robust",
    "certified": "Certified",
    "lost-member": "A member lost",
    "weight-noise noise=0.5": "Weight noise 0.5",
    "weight-noise noise=1": "Weight noise 1",
}


def _setting(row: dict[str, str]) -> tuple[str, int, str, int]:
    return row["recipe"], int(row["members"]), row["model"], int(row["parameters"])


def _spread(cells: list[str]) -> str:
    values = [100 * float(cell) for cell in cells if cell]
    return f"{statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}" if values else ""


def code_or_softmax() -> str:
    rows, body = csv.DictReader(ROWS.read_text(encoding="utf-8").splitlines()), []
    for (recipe, members, model, parameters), group in groupby(sorted(rows, key=_setting), _setting):
        seeds = list(group)
        spreads = (_spread([row[column] for row in seeds]) for column in COLUMNS)
        body.append([recipe, model, members, f"{parameters:,}", *spreads])
    return grid(["Recipe", "Model", "Networks", "Parameters", *COLUMNS.values()], body)
