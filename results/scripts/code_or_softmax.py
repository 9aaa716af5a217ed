"""The table that compares codes with softmaxes, alone and in ensembles, from the CSV that their experiment printed."""

import csv
from itertools import groupby

from cells import grid, spread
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
    """Return what the seeds of one configuration have in common, in the order by which the table is sorted."""
    return row["recipe"], int(row["members"]), row["model"], int(row["parameters"])


def code_or_softmax() -> str:
    rows, body = csv.DictReader(ROWS.read_text(encoding="utf-8").splitlines()), []
    for (recipe, members, model, parameters), group in groupby(sorted(rows, key=_setting), _setting):
        seeds = list(group)
        spreads = (spread(seeds, column) for column in COLUMNS)
        body.append([recipe, model, members, f"{parameters:,}", *spreads])
    return grid(["Recipe", "Model", "Networks", "Parameters", *COLUMNS.values()], body)
