"""From an experiment file to the runs and measurements that it asks for."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import pydantic

from ecoc_keras import files
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.errors import EcocError, require_whole, unknown
from ecoc_keras.experiments.steps import Step
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import find_model
from ecoc_keras.settings import Count, explain
from ecoc_keras.training.naming import tag
from ecoc_keras.training.optimizers import Optimizer
from ecoc_keras.training.options import DataOptions, ModelOptions
from ecoc_keras.training.recipes import Recipe

Table = dict[str, Any]
_OWN_KEYS = ("dataset", "model", "name", "extend", "bits", "shrink")
_PATH_KEYS = (
    "dataset",
    "data_dir",
    "labels",
    "weights",
    "code",
    "architecture",
    "start_from",
    "extend",
    "from",
    "source",
    "ood",
    "ood_dir",
)
_NAMED = {"recipe": Recipe, "activation": Decoding, "loss": Criterion, "optimizer": Optimizer}


class _Options(DataOptions, ModelOptions, total=False):
    snapshots: Count


@dataclass(frozen=True)
class Entry:
    """One run. `written` is its part of the file; `options` is the same, checked and with paths made whole."""

    name: str
    written: Table
    options: Table
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Grid:
    out: Path
    entries: tuple[Entry, ...]


def read_grid(path: Path, out: Path | None = None) -> Grid:
    """Everything that can be checked without the data is checked now."""
    try:
        document = _plain_keys(tomllib.loads(files.read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise EcocError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in eps = "8/255".'
        ) from error
    try:
        folder = Path(_text(document.pop("out", "runs"), "out")).expanduser()
        blocks, measures = (
            _tables(document.pop("train", [{}]), "train"),
            _tables(document.pop("measure", []), "measure"),
        )
        entries = [entry for block in blocks for entry in _entries(document, block, measures, path.parent)]
        for name in (name for name, count in Counter(entry.name for entry in entries).items() if count > 1):
            raise EcocError(f"Several runs would be called {name}. Remove the repeat, or put what differs in its name.")
    except EcocError as error:
        raise EcocError(f"{path}: {error}") from error
    return Grid(out or folder, tuple(entries))


def _plain_keys(value: Any) -> Any:
    """Options may be spelt as on the command line."""
    if isinstance(value, list):
        return list(map(_plain_keys, value))
    if not isinstance(value, dict):
        return value
    plain = {key.replace("-", "_"): _plain_keys(each) for key, each in value.items()}
    if len(plain) < len(value):
        raise EcocError(f"A setting is given twice among {', '.join(value)}. Keep one spelling.")
    return plain


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise EcocError(f"{key} must be text in quotes; got {value!r}.")
    return value


def _tables(value: Any, key: str) -> list[Table]:
    items = value if isinstance(value, list) else [value]
    tables = [{"name": item} if isinstance(item, str) and key == "measure" else item for item in items]
    if not all(isinstance(table, dict) for table in tables) or (key == "train" and not tables):
        raise EcocError(f"{key} must be one or more tables, each headed [[{key}]].")
    return tables


def _combinations(table: Table) -> Iterator[Table]:
    """A list stands for each of its values in turn, except in `only` and `skip`."""
    choices = [
        value if isinstance(value, list) and key not in ("only", "skip") else [value] for key, value in table.items()
    ]
    for key in (key for key, values in zip(table, choices, strict=True) if not values):
        raise EcocError(f"{key} is an empty list, so there would be nothing to run. Give it a value, or remove it.")
    return (dict(zip(table, values, strict=True)) for values in product(*choices))


def _located(table: Table, beside: Path) -> Table:
    """A path is relative to the file, where there is something of that name."""
    paths = {
        key: beside / Path(value).expanduser()
        for key, value in table.items()
        if key in _PATH_KEYS and isinstance(value, str)
    }
    named = ("dataset", "ood", "architecture")
    found = {k: p for k, p in paths.items() if p.exists() and not (k in named and _is_name(k, table[k]))}
    return table | {key: str(path.absolute()) for key, path in found.items()}


def _is_name(key: str, value: str) -> bool:
    return value in (Architecture.known() if key == "architecture" else DATASETS)


def _entries(shared: Table, block: Table, measures: list[Table], beside: Path) -> Iterator[Entry]:
    own = _tables(block.get("measure", []), "measure")
    tables = [each for table in (*own, *measures) for each in _combinations(table)]
    steps = tuple(Step.of(each, _located(each, beside), tables) for each in tables)
    block = {key: value for key, value in block.items() if key != "measure"}
    # An extended run has its parent's settings.
    merged = {k: v for k, v in shared.items() if k == "data_dir"} | block if "extend" in block else shared | block
    for written in _combinations(merged):
        yield Entry(_name(written), written, _checked(_located(written, beside)), steps)


@cache
def _adapter() -> pydantic.TypeAdapter[_Options]:
    return pydantic.TypeAdapter(_Options)


def _checked(table: Table) -> Table:
    extending = "extend" in table
    known = ("extend", "bits", "name", "shrink", "data_dir") if extending else (*_OWN_KEYS, *_Options.__annotations__)
    for key in (key for key in table if key not in known or (key == "bits" and not extending)):
        raise unknown("setting", key, known)
    for key in (key for key in (("extend", "bits") if extending else ("dataset", "model")) if key not in table):
        raise EcocError(f"Each run needs a {key}. Add it at the top of the file, or to its [[train]] table.")
    if not isinstance(table.get("shrink", False), bool):
        raise EcocError(f"shrink must be true or false; got {table['shrink']!r}.")
    if extending:
        require_whole("bits", table["bits"])
    else:
        find_model(_text(table["model"], "model"))
    for key in (key for key in _NAMED if key in table):
        _NAMED[key].of(table[key])  # type: ignore[attr-defined]
    if (network := _text(table.get("architecture", "supplement"), "architecture")) and not Path(network).suffix:
        Architecture.of(network)
    try:
        return table | dict(_adapter().validate_python({k: v for k, v in table.items() if k not in _OWN_KEYS}))
    except pydantic.ValidationError as error:
        raise explain(error, "A run") from None


def _name(written: Table) -> str:
    """From all that the file says about the run, so that adding to a list renames nothing."""
    shown = {
        k: Path(_text(v, k)).name.removesuffix(".keras").removesuffix(".npz") if k in _PATH_KEYS else v
        for k, v in written.items()
    }
    if "name" in written:
        try:
            name = re.sub(r"\{(\w+)\}", lambda match: str(shown[match[1]]), _text(written["name"], "name"))
        except KeyError as error:
            raise unknown("setting in the name", error.args[0], shown) from error
        if not name.strip(". ") or re.search(r"[/\\\0]", name):
            raise EcocError(f"The name {name!r} is no folder's name. Leave out slashes; `out` says where runs go.")
        return name
    first = [
        str(shown[key]).lower() if key == "model" else str(shown[key])
        for key in ("extend", "dataset", "model", "recipe")
        if key in shown
    ]
    rest = sorted(set(shown) - {"extend", "dataset", "model", "recipe", "seed", "data_dir", "snapshots"})
    last = [] if "extend" in shown else [tag("seed", shown.get("seed", 0))]
    return re.sub(r"[/\\:\0]", "-", "-".join([*first, *(tag(key, shown[key]) for key in rest), *last]))
