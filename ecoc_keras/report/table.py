"""`table`, which shows the stored results of some runs in any of the formats."""

from collections.abc import Sequence
from typing import Any

from ecoc_keras.attacks.region import Norm
from ecoc_keras.errors import unknown
from ecoc_keras.evaluation.catalog import table_columns
from ecoc_keras.evaluation.evaluating import checked_budget
from ecoc_keras.evaluation.rows import TableRow, summarise
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.progress import say
from ecoc_keras.report.accuracy_tables import AnyRow, accuracy_table
from ecoc_keras.report.formats import FORMATS, GRID_FORMATS, as_tidy_csv
from ecoc_keras.report.probability_tables import abstention_table, auroc_labels, quality_csv_columns, quality_table
from ecoc_keras.report.published import PUBLISHED_COLUMNS, published_for, published_table
from ecoc_keras.report.runs import Runs, runs_by_name
from ecoc_keras.settings import Amount, check_arguments
from ecoc_keras.store.runs import RUNS, SHIPPED, shipped_models


@check_arguments
def table(
    runs: Runs = (),
    format: str = "text",
    *,
    eps: Amount | None = None,
    norm: Norm = "linf",
    protocol: PaperProtocol = "supplement",
    quality: bool = False,
    published: bool = False,
    compact: bool | None = None,
) -> str:
    """Return the stored results of some runs as a table, with a row for each run.

    Nothing is measured, so a cell stays empty until `evaluate`, `attack` or `certify` has made its result.

    Args:
        runs: One run or several. By default these are the runs under `runs/`, or the shipped models if there are none.
        format: "text", "markdown", "csv" or "latex".
        eps: The attacker's budget whose results are shown. By default it is each run's own.
        norm: The norm in which the budget is measured.
        protocol: With "released", the table shows what `evaluate` measured with `protocol="released"`.
        quality: Whether to add the tables of probability quality and of abstention.
        published: Whether to add a table that compares MNIST runs with the authors' published results.
        compact: Whether each run gets one line, without intervals. That is the default for Markdown and LaTeX.

    >>> print(table("mnist-certified", "markdown").splitlines()[2][:41])
    | mnist-certified | 0.3 | 92.36 | 91.82 |
    """
    rows = table_rows(runs, eps=eps, norm=norm, protocol=protocol)
    return render(rows, format, quality=quality, published=published, compact=compact)


def table_rows(
    runs: Runs = (), *, eps: float | None = None, norm: Norm = "linf", protocol: PaperProtocol = "supplement"
) -> list[TableRow]:
    """Return the rows that `table` shows for the same arguments, as dictionaries."""
    named = runs_by_name(runs)
    if not named:
        say(f"No runs under {RUNS}/, so these are the shipped models. --published adds the authors' figures.")
        named = runs_by_name([SHIPPED / name for name in shipped_models()])
    rows = []
    for name, run in named.items():
        subject = as_subject(run)
        row = summarise(subject, norm, checked_budget(subject, norm, eps), protocol)
        row["run"] = name
        rows.append(row)
    return rows


def render(
    rows: Sequence[AnyRow],
    form: str = "text",
    *,
    quality: bool = False,
    published: bool = False,
    compact: bool | None = None,
) -> str:
    """Write rows in one of the `FORMATS`. The options are those of `table`.

    CSV is always a single table, which includes the columns of probability quality.
    """
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if form == "csv":
        labels = auroc_labels(rows)
        return as_tidy_csv([_csv_row(row, labels, published) for row in rows])
    if compact is None:
        compact = form != "text"
    tables = [accuracy_table(rows, compact)]
    if quality:
        tables += [quality_table(rows, compact), abstention_table(rows)]
    if published:
        tables.append(published_table(rows, compact))
    return "\n\n".join(GRID_FORMATS[form](cells, notes) for cells, notes in tables)


def _csv_row(row: AnyRow, labels: Sequence[str], published: bool) -> dict[str, Any]:
    """Flatten a row into one plain value for each column. `labels` are the inputs that get a column of AUROCs."""
    flat = {name: row.get(name) for name in ("run", "dataset", "model", "recipe", "norm", "eps")}
    extra_keys = {column.key: column.extra_keys for column in table_columns().values()}
    summaries = {key: row[key] or {} for key in extra_keys} | row["other_measurements"]
    for name, summary in summaries.items():
        flat[name] = summary.get("accuracy")
        flat[f"{name}_low"], flat[f"{name}_high"] = summary.get("interval", (None, None))
        flat[f"{name}_n"] = summary.get("examples")
        flat |= {f"{name}_{key}": summary.get(key) for key in extra_keys.get(name, ())}
    flat |= quality_csv_columns(row, labels)
    if published:
        theirs = published_for(row)
        flat |= {f"{name}_published": theirs.get(name) for name in PUBLISHED_COLUMNS}
    flat |= {"notes": " ".join([*row["hidden_gradients"], *row["notes"]]), "seed": row.get("seed")}
    return flat | row.get("settings", {}) | {"decoder": row["decoder"], "protocol": row["protocol"]}
