"""The authors' published results, and the table that compares runs with them.

They are the MNIST results on the authors' NeurIPS 2019 poster. The poster's CIFAR-10 table only repeats these numbers,
so there is nothing to compare a CIFAR-10 run with.
"""

import math
from collections.abc import Sequence

from ecoc_keras.attacks.paper import BlindSpot, CarliniWagner, Noise, Pgd, RandomPixels
from ecoc_keras.measurement.base import Summary
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import find_model
from ecoc_keras.report.accuracy_tables import AnyRow, column_titles, percent
from ecoc_keras.report.formats import Cell, Table, one_line_cells

PUBLISHED_COLUMNS = tuple(each.name for each in (Benign, Pgd, CarliniWagner, BlindSpot, RandomPixels, Noise))
_POSTER_EPS = 0.3
# Each model's accuracies, in the order of `PUBLISHED_COLUMNS`.
_POSTER = {
    "Softmax": (0.9922, 0.043, 0.45, 0.0, 0.395, 0.35),
    "Logistic": (0.9938, 0.167, 0.75, 0.1, 0.612, 0.419),
    "Tanh16": (0.9931, 0.643, 0.9, 0.8, 0.877, 0.384),
    "LogisticEns10": (0.9932, 0.355, 0.88, 0.4, 0.966, 0.558),
    "TanhEns16": (0.9942, 0.933, 1.0, 1.0, 0.985, 0.644),
    "TanhEns32": (0.9946, 0.924, 1.0, 1.0, 0.991, 0.662),
    "Madry": (0.9853, 0.925, 0.85, 0.52, 0.351, 0.119),
}
# The poster has one more column, for the `daa` attack. We know only this figure of it.
POSTER_DAA = {"TanhEns16": 0.9173}
_LEGEND = (
    "Figures are in per cent. The published ones are from the authors' NeurIPS 2019 poster, and exist only for the "
    "paper's models on MNIST at L-inf 0.3, with the released networks and 150 epochs. "
    "PGD, CW and BSA overstate robustness; see Robust."
)


def published_for(row: AnyRow) -> dict[str, float]:
    """Return the authors' accuracies for a row's model, by column.

    The dictionary is empty unless the row has the authors' data set, budget, network and decoder.
    """
    same_task = row.get("dataset") == "mnist" and row["norm"] == "linf" and math.isclose(row["eps"], _POSTER_EPS)
    if not same_task or row["model"] not in _POSTER:
        return {}
    theirs, ours = find_model(row["model"]), row["settings"]
    # The paper's network has two versions, the supplement's and the released code's, and either one counts.
    network = Architecture.known().get(ours["architecture"], Architecture)
    both_the_papers = network.is_the_papers and Architecture.named(theirs.architecture).is_the_papers
    same_network = ours["architecture"] == theirs.architecture or both_the_papers
    if not same_network or ours["activation"] != theirs.activation:
        return {}
    return dict(zip(PUBLISHED_COLUMNS, _POSTER[row["model"]], strict=True))


def as_on_the_poster(column: str, accuracy: float) -> str:
    """Write a published accuracy in per cent, with as many decimals as the poster gives in that column."""
    return f"{100 * accuracy:.{2 if column in (Benign.name, 'daa') else 1}f}"


def published_table(rows: Sequence[AnyRow], compact: bool) -> Table:
    """Return a table with a line of published results for each model, and under it a line for each of its runs."""
    columns, titles = (*PUBLISHED_COLUMNS, "robust"), column_titles()
    cells = [one_line_cells(["Run", "", *(titles[key] for key in columns)])]
    rows_by_model: dict[str, list[AnyRow]] = {}
    for row in filter(published_for, rows):
        rows_by_model.setdefault(row["model"], []).append(row)
    for model, its_rows in rows_by_model.items():
        theirs = published_for(its_rows[0])
        published = [as_on_the_poster(key, accuracy) for key, accuracy in theirs.items()]
        cells.append([*one_line_cells([model, "published", *published]), []])  # The authors give no robust accuracy.
        for row in its_rows:
            cells.append([[row["run"]], ["measured"], *(_measured_cell(row[key], compact) for key in columns)])
    under_daa = [
        f"For {model}, the poster also gives {as_on_the_poster('daa', accuracy)} under the `daa` attack."
        for model, accuracy in POSTER_DAA.items()
        if model in rows_by_model
    ]
    return cells, [_LEGEND, *under_daa]


def _measured_cell(summary: Summary | None, compact: bool) -> Cell:
    if not summary:
        return []
    return [percent(summary) if compact else f"{percent(summary)} (n={summary['examples']})"]
