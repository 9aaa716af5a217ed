"""Tables of rows made by `evaluation.summary`. The worst case leads; what wasn't measured stays empty."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ecoc_keras.errors import listed, unknown
from ecoc_keras.evaluation.measuring import table_columns
from ecoc_keras.measurement.base import Summary
from ecoc_keras.report.formats import FORMATS, GRID_FORMATS, Cell, Table, as_tidy_csv
from ecoc_keras.report.published import PUBLISHED_COLUMNS, published_for
from ecoc_keras.report.quality import coverage_table, flat_quality, quality_table, run_name, separations

Row = Mapping[str, Any]
_NAMES = ("run", "dataset", "model", "recipe", "norm", "eps")
_RELEASED_LEGEND = (
    "Benign and the paper's columns follow the authors' attack script, which decodes without the tanh and, for their "
    "ensembles, with spare codewords. Robust and Certified are of the model as it is."
)
_PUBLISHED_LEGEND = (
    "Per cent. Published: the authors' NeurIPS 2019 poster, for the paper's models on MNIST at L-inf 0.3 only, with "
    "the released networks and 150 epochs. PGD, CW and BSA overstate robustness; see Robust."
)


def column_titles() -> dict[str, str]:
    """Return the title of each column that every table has, by its key in a row."""
    return {column.key: column.title for column in table_columns().values()}


def _cells(rows: Sequence[Row]) -> dict[str, list[Summary | None]]:
    """Return each row's figure by the column's title: first the usual columns, then any that some row adds."""
    cells = {title: [row[key] for row in rows] for key, title in column_titles().items()}
    added = dict.fromkeys(title for row in rows for title in row["other_measurements"])
    return cells | {title: [row["other_measurements"].get(title) for row in rows] for title in added}


def _legend() -> str:
    titles_by_meaning: dict[str, list[str]] = {}
    for column in table_columns().values():
        titles_by_meaning.setdefault(column.legend, []).append(column.title)
    return " ".join(f"{', '.join(titles)}: {meaning}." for meaning, titles in titles_by_meaning.items() if meaning)


def describe(figure: Mapping[str, Any] | None) -> str:
    if figure is None:
        return "not measured"
    low, high = figure["interval"]
    sample = f"{figure['examples']:,} examples" + (f" in {figure['groups']:,} groups" if "groups" in figure else "")
    return f"{figure['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}, {sample})"


def percent(figure: Summary) -> str:
    return (
        f"{100 * figure['accuracy']:.{2 if figure['examples'] > 1000 else 1}f}{'*' if figure.get('outdated') else ''}"
    )


def _accuracy(figure: Summary | None, compact: bool) -> Cell:
    if figure is None:
        return []
    low, high = (100 * end for end in figure["interval"])
    lines = [percent(figure), f"{low:.1f}-{high:.1f}", f"n={figure['examples']}"]
    lines += [f"{figure['groups']} groups"] if "groups" in figure else []
    return (
        lines[:1]
        if compact
        else lines
        if figure.get("median_l2") is None
        else [*lines, f"L2 {figure['median_l2']:.2f}"]
    )


def _title(row: Row, compact: bool) -> Cell:
    if compact or "run" not in row:
        return [run_name(row)]
    return [row["run"], f"{row['model']}, {row['recipe']}", row["dataset"] + (" (shipped)" if row["shipped"] else "")]


def sample_sizes(rows: Sequence[Row]) -> str:
    parts = []
    for title, figures in _cells(rows).items():
        sizes = {run_name(row): figure["examples"] for row, figure in zip(rows, figures, strict=True) if figure}
        if sizes:
            usual, *rare = (size for size, _ in Counter(sizes.values()).most_common())
            others = "; ".join(f"{size:,} for {listed(n for n in sizes if sizes[n] == size)}" for size in rare)
            parts.append(f"{title} {usual:,}{f' ({others})' if rare else ''}")
    return f"Per cent. Examples: {', '.join(parts) or 'none'}. `table --detailed` adds the 95% intervals."


def _notes(rows: Sequence[Row]) -> list[str]:
    notes = []
    for row in rows:
        own = [*row["hidden_gradients"], *row["notes"]]
        if others := [f"{name} {percent(f)} (n={f['examples']:,})" for name, f in row["other_attacks"].items()]:
            own.append(f"Accuracy under further attacks, whose mistakes count in Robust: {', '.join(others)}.")
        notes += [f"{run_name(row)}: {note}" for note in own]
    budgets: dict[str, list[str]] = {}
    for row in (row for row in rows if row["other_budgets"]):
        budgets.setdefault(listed(row["other_budgets"], 12), []).append(run_name(row))
    return notes + [
        f"{listed(names)}: Results at another budget exist too; see {each}." for each, names in budgets.items()
    ]


def _accuracy_table(rows: Sequence[Row], compact: bool) -> Table:
    def budget(row: Row) -> Cell:
        eps = f"{row['eps']:.3g}"
        return [eps if row["norm"] == "linf" else f"{eps} (L2)"] if compact else [eps, row["norm"]]

    cells = _cells(rows)
    grid: list[list[Cell]] = [[["Run"], ["Budget"], *([title] for title in cells)]]
    for index, row in enumerate(rows):
        grid.append([_title(row, compact), budget(row), *(_accuracy(each[index], compact) for each in cells.values())])
    units = (
        sample_sizes(rows) if compact else "Per cent, with 95% interval and sample size; L2 is the successes' median."
    )
    released = [_RELEASED_LEGEND] if any(row["protocol"] == "released" for row in rows) else []
    return grid, [units, _legend(), *released, *_notes(rows)]


def _published_table(rows: Sequence[Row], compact: bool) -> Table:
    def measured(figure: Summary | None) -> Cell:
        return [percent(figure) + ("" if compact else f" (n={figure['examples']})")] if figure else []

    columns = (*PUBLISHED_COLUMNS, "robust")
    grid: list[list[Cell]] = [[["Run"], [""], *([column_titles()[name]] for name in columns)]]
    comparable = [row for row in rows if published_for(row)]
    for model, theirs in {row["model"]: published_for(row) for row in comparable}.items():
        claimed = ([f"{100 * theirs[name]:.{2 if name == 'benign' else 1}f}"] for name in PUBLISHED_COLUMNS)
        grid.append([[model], ["published"], *claimed, []])
        for row in (row for row in comparable if row["model"] == model):
            grid.append([[row["run"]], ["measured"], *(measured(row[name]) for name in columns)])
    return grid, [_PUBLISHED_LEGEND]


def _flat(row: Row, against: Sequence[str], published: bool) -> dict[str, Any]:
    flat = {name: row.get(name) for name in _NAMES}
    extra_keys = {column.key: column.extra_keys for column in table_columns().values()}
    figures = {key: row[key] or {} for key in extra_keys} | row["other_measurements"]
    for name, figure in figures.items():
        low, high = figure.get("interval", (None, None))
        flat |= {
            name: figure.get("accuracy"),
            f"{name}_low": low,
            f"{name}_high": high,
            f"{name}_n": figure.get("examples"),
        }
        flat |= {f"{name}_{key}": figure.get(key) for key in extra_keys.get(name, ())}
    flat |= flat_quality(row, against)
    if published:
        flat |= {f"{name}_published": published_for(row).get(name) for name in PUBLISHED_COLUMNS}
    notes = " ".join([*row["hidden_gradients"], *row["notes"]])
    return (
        flat
        | {"notes": notes, "seed": row.get("seed")}
        | row.get("settings", {})
        | {name: row[name] for name in ("decoder", "protocol")}
    )


def render(
    rows: Sequence[Row],
    form: str = "text",
    *,
    quality: bool = False,
    published: bool = False,
    compact: bool | None = None,
) -> str:
    """`quality` and `published` add tables. CSV is one table, and always has the columns of `quality`."""
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if form == "csv":
        return as_tidy_csv([_flat(row, separations(rows), published) for row in rows])
    compact = form != "text" if compact is None else compact
    wanted = {_accuracy_table: True, quality_table: quality, coverage_table: quality, _published_table: published}
    return "\n\n".join(GRID_FORMATS[form](*make(rows, compact)) for make, shown in wanted.items() if shown)
