"""The tables of accuracy: the main one with a row for each run, and one with a row for each class of a run."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecoc_keras.errors import listed
from ecoc_keras.evaluation.catalog import table_columns
from ecoc_keras.measurement.base import Summary
from ecoc_keras.report.formats import Cell, Table, as_text, one_line_cells

# A `TableRow`. Its keys are looked up by each measurement's column, which a TypedDict doesn't allow.
type AnyRow = Mapping[str, Any]

# With more classes than this, the table of classes shows only this many of the worst.
_MOST_CLASSES = 12
_DETAILED_LEGEND = (
    "Each cell has the accuracy in per cent, its 95% interval and the number of examples. "
    "L2 is the median size of the perturbations that succeeded."
)
_RELEASED_LEGEND = (
    "Benign and the paper's columns follow the authors' attack script, which decodes without the tanh and, for their "
    "ensembles, with spare codewords. Robust and Certified are measured with the model's own decoder."
)


def run_name(row: AnyRow) -> str:
    return row.get("run", "model in memory")


def column_titles() -> dict[str, str]:
    """Return the title of each column that every table has, by its key in a row."""
    return {column.key: column.title for column in table_columns().values()}


def percent(summary: Summary) -> str:
    """Write an accuracy in per cent, with a second decimal for a large sample, and a star if it is outdated."""
    decimals = 2 if summary["examples"] > 1000 else 1
    star = "*" if summary.get("outdated") else ""
    return f"{100 * summary['accuracy']:.{decimals}f}{star}"


def describe(summary: Mapping[str, Any] | None) -> str:
    """Write an accuracy for use in a sentence, as "99.10% (95% interval 98.9% to 99.3%, 10,000 examples)"."""
    if summary is None:
        return "not measured"
    low, high = summary["interval"]
    groups = f" in {summary['groups']:,} groups" if "groups" in summary else ""
    return f"{summary['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}, {summary['examples']:,} examples{groups})"


def accuracy_table(rows: Sequence[AnyRow], compact: bool) -> Table:
    """Return the main table. If it is `compact`, each run has one line, without intervals or sample sizes."""
    columns = _summaries_by_title(rows)
    cells = [one_line_cells(["Run", "Budget", *columns])]
    for index, row in enumerate(rows):
        accuracies = [_accuracy_cell(summaries[index], compact) for summaries in columns.values()]
        cells.append([_run_cell(row, compact), _budget_cell(row, compact), *accuracies])
    notes = [sample_sizes(rows) if compact else _DETAILED_LEGEND, _columns_legend()]
    if any(row["protocol"] == "released" for row in rows):
        notes.append(_RELEASED_LEGEND)
    return cells, notes + _notes_on_runs(rows) + _notes_on_other_budgets(rows)


def _summaries_by_title(rows: Sequence[AnyRow]) -> dict[str, list[Summary | None]]:
    """Return each column's summaries, one for each row. The usual columns come first, then those that a row adds."""
    usual = {title: [row[key] for row in rows] for key, title in column_titles().items()}
    added = dict.fromkeys(title for row in rows for title in row["other_measurements"])
    return usual | {title: [row["other_measurements"].get(title) for row in rows] for title in added}


def _run_cell(row: AnyRow, compact: bool) -> Cell:
    if compact or "run" not in row:
        return [run_name(row)]
    return [row["run"], f"{row['model']}, {row['recipe']}", row["dataset"] + (" (shipped)" if row["shipped"] else "")]


def _budget_cell(row: AnyRow, compact: bool) -> Cell:
    eps = f"{row['eps']:.3g}"
    if not compact:
        return [eps, row["norm"]]
    return [eps if row["norm"] == "linf" else f"{eps} (L2)"]


def _accuracy_cell(summary: Summary | None, compact: bool) -> Cell:
    """Return the lines of a table cell: the accuracy and, unless `compact`, its interval and sample size."""
    if summary is None:
        return []
    if compact:
        return [percent(summary)]
    low, high = summary["interval"]
    lines = [percent(summary), f"{100 * low:.1f}-{100 * high:.1f}", f"n={summary['examples']}"]
    if "groups" in summary:
        lines.append(f"{summary['groups']} groups")
    if summary.get("median_l2") is not None:
        lines.append(f"L2 {summary['median_l2']:.2f}")
    return lines


def sample_sizes(rows: Sequence[AnyRow]) -> str:
    """Return the note under a compact table."""
    return f"Figures are in per cent. Examples: {examples_by_column(rows)}. `table --detailed` adds the 95% intervals."


def examples_by_column(rows: Sequence[AnyRow]) -> str:
    """Return a list, in words, of each column's usual sample size and of the runs that have another."""
    phrases = []
    for title, summaries in _summaries_by_title(rows).items():
        sizes = {run_name(row): summary["examples"] for row, summary in zip(rows, summaries, strict=True) if summary}
        if not sizes:
            continue
        usual, *rare = (size for size, _ in Counter(sizes.values()).most_common())
        exceptions = [f"{size:,} for {listed(name for name in sizes if sizes[name] == size)}" for size in rare]
        phrases.append(f"{title} {usual:,}" + (f" ({'; '.join(exceptions)})" if exceptions else ""))
    return ", ".join(phrases) or "none"


def _columns_legend() -> str:
    """Say what each column means, naming together the columns that mean the same."""
    titles_by_meaning: dict[str, list[str]] = {}
    for column in table_columns().values():
        titles_by_meaning.setdefault(column.legend, []).append(column.title)
    return " ".join(f"{', '.join(titles)}: {meaning}." for meaning, titles in titles_by_meaning.items() if meaning)


def _notes_on_runs(rows: Sequence[AnyRow]) -> list[str]:
    """Return the notes under the table that concern a single run, each starting with that run's name."""
    notes = []
    for row in rows:
        own = [*row["hidden_gradients"], *row["notes"]]
        attacks = [f"{name} {percent(each)} (n={each['examples']:,})" for name, each in row["other_attacks"].items()]
        if attacks:
            own.append(f"Accuracy under further attacks, whose mistakes count in Robust: {', '.join(attacks)}.")
        notes += [f"{run_name(row)}: {note}" for note in own]
    return notes


def _notes_on_other_budgets(rows: Sequence[AnyRow]) -> list[str]:
    """Say which options show the results at other budgets. Runs with the same other budgets share a note."""
    runs_by_options: dict[str, list[str]] = {}
    for row in rows:
        if row["other_budgets"]:
            runs_by_options.setdefault(listed(row["other_budgets"], 12), []).append(run_name(row))
    return [
        f"{listed(names)}: Results at another budget exist too; see {options}."
        for options, names in runs_by_options.items()
    ]


def describe_classes(row: AnyRow) -> str:
    """Return a text table of each class's accuracy, so that an average can't hide a class that fails.

    With few classes it includes the confusion matrix. With many, it has only the worst classes, and says which other
    class each is most often taken for. It is empty if the test images haven't been measured.
    """
    summaries = row["classes"]
    if not summaries:
        return ""
    names, counts = row["confusion"]["class_names"], np.array(row["confusion"]["counts"])
    shows_all = len(names) <= _MOST_CLASSES
    mean = statistics.fmean(summary["accuracy"] for summary in summaries.values())
    note = f"Mean over classes: {mean:.1%}. Precision is the share of the predictions of a class that are right."
    if shows_all:
        shown = list(summaries)
        confusion_titles = [f"as {name}" for name in names]
    else:
        shown = sorted(summaries, key=lambda name: summaries[name]["accuracy"])[:_MOST_CLASSES]
        confusion_titles = ["Most often taken for"]
        note += f" These are the worst {len(shown)} of {len(summaries)}; --json has all, and the confusion matrix."

    cells = [one_line_cells(["Class", "Images", "Right", "95% interval", "Precision", *confusion_titles])]
    for name in shown:
        summary, predictions = summaries[name], counts[names.index(name)]
        low, high = summary["interval"]
        precision = "" if summary["precision"] is None else f"{summary['precision']:.1%}"
        texts = [name, f"{summary['examples']:,}", f"{summary['accuracy']:.1%}", f"{low:.0%} to {high:.0%}", precision]
        texts += map(str, predictions) if shows_all else [_commonest_mistake(name, names, predictions)]
        cells.append(one_line_cells(texts))
    return as_text(cells, [note])


def _commonest_mistake(name: str, names: Sequence[str], predictions: np.ndarray) -> str:
    """Return the class that images of class `name` are most often taken for, given their row of the matrix."""
    wrong = np.where(np.array(names) == name, 0, predictions)
    return f"{names[int(wrong.argmax())]} ({wrong.max()})" if wrong.any() else ""
