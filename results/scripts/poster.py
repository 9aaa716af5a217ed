"""The poster's MNIST table beside our figures for the same networks, and the cells in which the two differ."""

from functools import cache
from typing import Any

from cells import grid
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.accuracy_tables import column_titles, examples_by_column, percent
from ecoc_keras.report.published import POSTER_DAA, PUBLISHED_COLUMNS, as_on_the_poster, published_for
from ecoc_keras.report.table import table_rows
from kept import MADRY, PLAIN, kept_runs

# These are the runs that have the network and the training of a row on the poster, as far as we know them.
POSTER_RUNS = {model: f"mnist-{model.lower()}-released" for model in PLAIN if model != "TanhEns64"} | {"Madry": MADRY}
_TITLES = {column: column_titles()[column] for column in PUBLISHED_COLUMNS} | {"daa": "DAA", "robust": "Robust"}
_ATTACKS: dict[PaperProtocol, str] = {"released": "the scripts' attacks", "supplement": "the supplement's attacks"}


@cache
def _rows(model: str) -> dict[PaperProtocol, Any]:
    """Return our rows for a model, by the protocol that they were measured under. The scripts' protocol comes first."""
    if POSTER_RUNS[model] not in kept_runs():
        return {}
    folder = kept_runs()[POSTER_RUNS[model]]
    rows: dict[PaperProtocol, Any] = {}
    for protocol in _ATTACKS:
        [row] = table_rows(folder, protocol=protocol)
        results = RunResults(as_subject(folder), protocol)
        daa = results.representative(results.at("daa", row["norm"], row["eps"]))
        # A run that has a Noise figure under a protocol was measured under it. Benign and Rand can't tell, because for
        # a model without a tanh both protocols share those results.
        if row["noise"]:
            rows[protocol] = {**row, "certified": None, "daa": daa and daa.record}
    return rows


@cache
def _published(model: str) -> dict[str, float]:
    """Return the poster's accuracies for a model, by column."""
    [row] = table_rows(kept_runs()[MADRY if model == "Madry" else f"mnist-{model.lower()}-quick"])
    return published_for(row) | ({"daa": POSTER_DAA[model]} if model in POSTER_DAA else {})


def poster_table() -> str:
    body = []
    for model in POSTER_RUNS:
        theirs = {column: as_on_the_poster(column, accuracy) for column, accuracy in _published(model).items()}
        body.append([model, "the poster", *(theirs.get(column, "") for column in _TITLES)])
        for protocol, row in _rows(model).items():
            body.append(["", _ATTACKS[protocol], *(percent(row[column]) if row[column] else "" for column in _TITLES)])
    notes = [f"Examples under {attacks}: {_examples(protocol)}." for protocol, attacks in _ATTACKS.items()]
    return "\n\n".join([grid(["Model", "Figures of", *_TITLES.values()], body), *notes])


def _examples(protocol: PaperProtocol) -> str:
    rows = [by_protocol[protocol] for by_protocol in map(_rows, POSTER_RUNS) if protocol in by_protocol]
    return examples_by_column([row | {"other_measurements": {"DAA": row["daa"]}} for row in rows])


def _comparison(summary: Any, published: float) -> str:
    """Say where our figure's interval lies, seen from the published figure: "below", "above" or "around" it."""
    low, high = summary["interval"]
    return "below" if high < published else "above" if low > published else "around"


def poster_differences() -> str:
    """Return a sentence for each cell of a model's first row in which the poster's figure is outside our interval."""
    lines = []
    for model in POSTER_RUNS:
        if not _rows(model):
            continue
        first, *others = _rows(model).values()
        for column, theirs in _published(model).items():
            if not first[column] or (side := _comparison(first[column], theirs)) == "around":
                continue
            low, high = (f"{100 * end:.{2 if column == 'benign' else 1}f}" for end in first[column]["interval"])
            line = (
                f"- **{model}, {_TITLES[column]}:** our {percent(first[column])} ({low} to {high}) is {side} the "
                f"poster's {as_on_the_poster(column, theirs)}"
            )
            for other in (row[column] for row in others if row[column] and row[column] != first[column]):
                verdicts = {"around": "agrees with the poster", side: f"is {side} it too"}
                verdict = verdicts.get(_comparison(other, theirs), f"is {_comparison(other, theirs)} it")
                line += f". Measured as the supplement says, it is {percent(other)}, which {verdict}"
            lines.append(f"{line}.")
    return "\n".join(lines)


TABLES = (poster_table, poster_differences)
