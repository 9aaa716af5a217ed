"""Tables of rows made by `evaluation.summary`. The worst case leads; what wasn't measured stays empty."""

from collections.abc import Sequence
from typing import Any

from ecoc_keras.errors import unknown
from ecoc_keras.report.formats import FORMATS, GRID_FORMATS, Cell, as_csv
from ecoc_keras.report.published import PUBLISHED_COLUMNS, published_for

Row = dict[str, Any]
ACCURACY_TITLES = {
    "robust": "Robust",
    "certified": "Certified",
    "benign": "Benign",
    "pgd": "PGD",
    "cw": "CW",
    "bsa": "BSA",
    "random": "Rand",
    "noise": "Noise",
}
_QUALITY = {"calibration_error": "Calibration error", "log_loss": "Log loss", "brier": "Brier"}
_NAMES = ("run", "dataset", "model", "recipe", "norm", "eps")
_LEGEND = (
    "Per cent, with 95% interval and sample size. Robust: survives every attack at this budget, PGD included. "
    "Certified: proved by interval bounds. PGD, CW, BSA, Noise: accuracy under this attack alone, as in the paper "
    "(L2: median over its successes). Rand: share of random images with top probability below 0.9."
)
_QUALITY_LEGEND = (
    "On the whole test set; lower is better. AUROC: how well the top probability separates test images from "
    "random pixels, PGD's mistakes, the most confident mistakes found (adversarial) and other data (ood); "
    "1 is perfect, 0.5 is chance, and below that the model is surer of those than of test images."
)
_PUBLISHED_LEGEND = (
    "Per cent. Published: the authors' NeurIPS 2019 poster, for the paper's models on MNIST at L-inf 0.3 only, with "
    "larger networks than their supplement describes and 150 epochs. PGD, CW and BSA overstate robustness; see Robust."
)


def describe(figure: dict[str, Any]) -> str:
    low, high = figure["interval"]
    return f"{figure['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}, {figure['examples']:,} examples)"


def _accuracy(figure: dict[str, Any] | None) -> Cell:
    if figure is None:
        return []
    low, high = (100 * end for end in figure["interval"])
    digits = 2 if figure["examples"] > 1000 else 1
    lines = [f"{100 * figure['accuracy']:.{digits}f}", f"{low:.1f}-{high:.1f}", f"n={figure['examples']}"]
    return lines if figure.get("median_l2") is None else [*lines, f"L2 {figure['median_l2']:.2f}"]


def _title(row: Row) -> Cell:
    if "run" not in row:
        return ["model in memory"]
    return [row["run"], f"{row['model']}, {row['recipe']}", row["dataset"] + (" (shipped)" if row["shipped"] else "")]


def _accuracy_table(rows: Sequence[Row], form: str) -> str:
    header = [["Run"], ["Budget"], *([title] for title in ACCURACY_TITLES.values())]
    body = [
        [_title(row), [f"{row['eps']:.3g}", row["norm"]], *(_accuracy(row[name]) for name in ACCURACY_TITLES)]
        for row in rows
    ]
    notes = [f"{_title(row)[0]}: {note}" for row in rows for note in (*row["hidden_gradients"], *row["notes"])]
    return GRID_FORMATS[form]([header, *body], [_LEGEND, *notes])


def _separations(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["auroc"]))


def _quality_table(rows: Sequence[Row], form: str) -> str:
    against = _separations(rows)
    grid: list[list[Cell]] = [
        [["Run"], *([title] for title in _QUALITY.values()), *(["AUROC", name] for name in against)]
    ]
    for row in rows:
        scores = [[f"{row['benign'][name]:.4f}"] if row["benign"] else [] for name in _QUALITY]
        aurocs = [row["auroc"].get(name) for name in against]
        grid.append(
            [_title(row)[:1], *scores, *([f"{a['auroc']:.3f}", f"n={a['examples']}"] if a else [] for a in aurocs)]
        )
    return GRID_FORMATS[form](grid, [_QUALITY_LEGEND])


def _published_table(rows: Sequence[Row], form: str) -> str:
    columns = (*PUBLISHED_COLUMNS, "robust")
    grid: list[list[Cell]] = [[["Run"], [""], *([ACCURACY_TITLES[name]] for name in columns)]]
    listed = [row for row in rows if published_for(row)]
    for model, theirs in {row["model"]: published_for(row) for row in listed}.items():
        claimed = ([f"{100 * theirs[name]:.{2 if name == 'benign' else 1}f}"] for name in PUBLISHED_COLUMNS)
        grid.append([[model], ["published"], *claimed, []])
        for row in (row for row in listed if row["model"] == model):
            grid.append([[row["run"]], ["measured"], *(_brief(row[name]) for name in columns)])
    return GRID_FORMATS[form](grid, [_PUBLISHED_LEGEND])


def _brief(figure: dict[str, Any] | None) -> Cell:
    return ["{0} ({2})".format(*_accuracy(figure))] if figure else []


def _flat(row: Row, against: Sequence[str], published: bool) -> dict[str, Any]:
    flat = {name: row.get(name) for name in _NAMES}
    for name in ACCURACY_TITLES:
        figure = row[name] or {}
        low, high = figure.get("interval", (None, None))
        flat |= {
            name: figure.get("accuracy"),
            f"{name}_low": low,
            f"{name}_high": high,
            f"{name}_n": figure.get("examples"),
        }
        if name in ("cw", "bsa"):
            flat[f"{name}_median_l2"] = figure.get("median_l2")
    flat |= {name: (row["benign"] or {}).get(name) for name in _QUALITY}
    flat |= {f"auroc_{name}".replace(" ", "_"): row["auroc"].get(name, {}).get("auroc") for name in against}
    if published:
        flat |= {f"{name}_published": published_for(row).get(name) for name in PUBLISHED_COLUMNS}
    return flat | {"notes": " ".join([*row["hidden_gradients"], *row["notes"]])}


def render(rows: Sequence[Row], form: str = "text", *, quality: bool = False, published: bool = False) -> str:
    """`quality` and `published` each add a table. CSV is one table, and always has the columns of `quality`."""
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if form == "csv":
        flat = [_flat(row, _separations(rows), published) for row in rows]
        return as_csv([list(flat[0]), *(list(each.values()) for each in flat)])
    wanted = {_accuracy_table: True, _quality_table: quality, _published_table: published}
    return "\n\n".join(make(rows, form) for make, shown in wanted.items() if shown)
