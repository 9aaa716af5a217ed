"""Reading an experiment file, and listing the runs and measurements that it asks for."""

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
from ecoc_keras.experiments.measurements import PlannedMeasurement, TomlTable
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import find_model
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Count, explain
from ecoc_keras.training.code_kinds import code_setting_names, names_a_kind, with_code_settings
from ecoc_keras.training.optimizers import Optimizer
from ecoc_keras.training.options import DataOptions, ModelOptions
from ecoc_keras.training.recipes import Recipe
from ecoc_keras.training.run_folder import option_in_name

# A [[train]] table may have these keys besides the options of `train`.
_OWN_KEYS = ("dataset", "model", "name", "extend", "bits", "shrink")
# A table with the key `extend` may have only these.
_EXTENSION_KEYS = ("extend", "bits", "name", "shrink", "data_dir")
# The value of these keys may be a path: first those of a run, and then those of a measurement.
_PATH_KEYS = (
    *("dataset", "data_dir", "labels", "weights", "code", "architecture", "start_from", "extend"),
    "similarity_from",
    *("from", "source", "ood", "ood_dir"),
)
# The value of these keys is the name of a class of this kind.
_SEAMS: dict[str, type[Seam]] = {"recipe": Recipe, "activation": Decoding, "loss": Criterion, "optimizer": Optimizer}


class _RunOptions(DataOptions, ModelOptions, total=False):
    """The options of `train` that an experiment file may give."""

    snapshots: Count


@dataclass(frozen=True)
class PlannedRun:
    """One run that an experiment file asks for.

    Attributes:
        name: The name of its folder.
        written: Its settings as the file has them.
        options: The same settings, checked, and with absolute paths.
        measurements: What is to be measured on it.
    """

    name: str
    written: TomlTable
    options: TomlTable
    measurements: tuple[PlannedMeasurement, ...]


@dataclass(frozen=True)
class ExperimentFile:
    """What an experiment file asks for: its runs in order, and the folder `out` that they go into."""

    out: Path
    planned_runs: tuple[PlannedRun, ...]


def read_experiment(path: Path, out: Path | None = None) -> ExperimentFile:
    """Read an experiment file, and check everything that can be checked without the data.

    `out` is a folder for the runs, in place of the one that the file gives.
    """
    try:
        document = _with_underscores(tomllib.loads(files.read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise EcocError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in eps = "8/255".'
        ) from error
    try:
        folder = Path(_require_text(document.pop("out", "runs"), "out")).expanduser()
        train_tables = _tables(document.pop("train", [{}]), "train")
        measure_tables = _tables(document.pop("measure", []), "measure")
        runs = [run for table in train_tables for run in _runs_of(table, document, measure_tables, path.parent)]
        for name, count in Counter(run.name for run in runs).items():
            if count > 1:
                raise EcocError(
                    f"Several runs would be called {name}. Remove the repeat, or put what differs in its name."
                )
    except EcocError as error:
        raise EcocError(f"{path}: {error}") from error
    return ExperimentFile(out or folder, tuple(runs))


def _runs_of(table: TomlTable, shared: TomlTable, shared_measures: list[TomlTable], base: Path) -> Iterator[PlannedRun]:
    """Yield the runs of one [[train]] table.

    `shared` has the settings at the top of the experiment file, and `shared_measures` its [[measure]] tables. Both
    apply to every run. Paths are relative to the folder `base`.
    """
    own_measures = _tables(table.get("measure", []), "measure")
    measures = [each for measure in (*own_measures, *shared_measures) for each in _combinations(measure)]
    planned = tuple(PlannedMeasurement.of(each, _with_absolute_paths(each, base), measures) for each in measures)
    if "extend" in table:  # An extended run has the settings of its parent, and not those at the top of the file.
        shared = {key: value for key, value in shared.items() if key == "data_dir"}
    settings = shared | {key: value for key, value in table.items() if key != "measure"}
    for written in _combinations(settings):
        yield PlannedRun(_run_name(written), written, _checked(_with_absolute_paths(written, base)), planned)


def _with_underscores(value: Any) -> Any:
    """Replace the hyphens in all keys, so that options may be spelt as on the command line."""
    if isinstance(value, list):
        return list(map(_with_underscores, value))
    if not isinstance(value, dict):
        return value
    table = {key.replace("-", "_"): _with_underscores(each) for key, each in value.items()}
    if len(table) < len(value):
        raise EcocError(f"A setting is given twice among {', '.join(value)}. Keep one spelling.")
    return table


def _require_text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise EcocError(f"{key} must be text in quotes; got {value!r}.")
    return value


def _tables(value: Any, key: str) -> list[TomlTable]:
    """Return the value of `train` or `measure` as a list of tables. A measurement may be given by its name alone."""
    items = value if isinstance(value, list) else [value]
    tables = [{"name": item} if isinstance(item, str) and key == "measure" else item for item in items]
    if not all(isinstance(table, dict) for table in tables) or (key == "train" and not tables):
        raise EcocError(f"{key} must be one or more tables, each headed [[{key}]].")
    return tables


def _combinations(table: TomlTable) -> list[TomlTable]:
    """Return a table for each combination of the values in its lists. `only` and `skip` take a list as one value."""
    choices = []
    for key, value in table.items():
        values = value if isinstance(value, list) and key not in ("only", "skip") else [value]
        if not values:
            raise EcocError(f"{key} is an empty list, so there would be nothing to run. Give it a value, or remove it.")
        choices.append(values)
    return [dict(zip(table, values, strict=True)) for values in product(*choices)]


def _with_absolute_paths(table: TomlTable, base: Path) -> TomlTable:
    """Return a copy of the table in which each setting that names a file or folder has that one's absolute path.

    A relative path is looked up from `base`, and is left as it is if nothing is there. The name of a known data set or
    architecture also stays as it is, even if a file has that name.
    """
    table = dict(table)
    for key, value in table.items():
        if key in _PATH_KEYS and isinstance(value, str):
            path = base / Path(value).expanduser()
            if path.exists() and not _is_a_known_name(key, value):
                table[key] = str(path.absolute())
    return table


def _is_a_known_name(key: str, value: str) -> bool:
    if key in ("architecture", "similarity_from"):
        return value in Architecture.known()
    if key == "code":
        return names_a_kind(value)
    return key in ("dataset", "ood") and value in DATASETS


@cache
def _options_validator() -> pydantic.TypeAdapter[_RunOptions]:
    return pydantic.TypeAdapter(_RunOptions)


def _checked(table: TomlTable) -> TomlTable:
    """Check one run's settings, and return them with their values converted, such as "8/255" to a number."""
    is_extension = "extend" in table
    known = _EXTENSION_KEYS if is_extension else (*_OWN_KEYS, *_RunOptions.__annotations__, *code_setting_names())
    for key in table:
        if key not in known or (key == "bits" and not is_extension):
            raise unknown("setting", key, known)
    for key in ("extend", "bits") if is_extension else ("dataset", "model"):
        if key not in table:
            raise EcocError(f"Each run needs a {key}. Add it at the top of the file, or to its [[train]] table.")
    if not isinstance(table.get("shrink", False), bool):
        raise EcocError(f"shrink must be true or false; got {table['shrink']!r}.")
    if is_extension:
        require_whole("bits", table["bits"])
    else:
        find_model(_require_text(table["model"], "model"))

    # Looking a name up raises an error if it is unknown.
    for key, seam in _SEAMS.items():
        if key in table:
            seam.of(table[key])
    architecture = _require_text(table.get("architecture", ""), "architecture")
    if architecture and not Path(architecture).suffix:
        Architecture.of(architecture)

    # This raises an error if a kind of code is given a setting that it lacks, or a wrong value.
    with_code_settings(table, {*_OWN_KEYS, *_RunOptions.__annotations__})

    options = {key: value for key, value in table.items() if key in _RunOptions.__annotations__}
    try:
        return table | dict(_options_validator().validate_python(options))
    except pydantic.ValidationError as error:
        raise explain(error, "A run") from None


def _run_name(written: TomlTable) -> str:
    """Return the name of a run's folder: the file's `name` with its fields filled in, or else one made of the settings.

    The latter shows every setting and not only those that vary, so that adding a value to a list renames no run.
    """
    shown = dict(written)
    for key in _PATH_KEYS:
        if key in shown:
            shown[key] = Path(_require_text(shown[key], key)).name.removesuffix(".keras").removesuffix(".npz")
    if "name" in written:
        return _filled_in(_require_text(written["name"], "name"), shown)
    if "model" in shown:
        shown["model"] = str(shown["model"]).lower()
    leading = ("extend", "dataset", "model", "recipe")
    parts = [str(shown[key]) for key in leading if key in shown]
    others = sorted(shown.keys() - {*leading, "seed", "data_dir", "snapshots"})
    parts += [option_in_name(key, shown[key]) for key in others]
    if "extend" not in shown:
        parts.append(option_in_name("seed", shown.get("seed", 0)))
    return re.sub(r"[/\\:\0]", "-", "-".join(parts))


def _filled_in(pattern: str, settings: TomlTable) -> str:
    """Return a name such as "{model}-seed{seed}" with the run's settings in place of its fields."""
    try:
        name = re.sub(r"\{(\w+)\}", lambda match: str(settings[match[1]]), pattern)
    except KeyError as error:
        raise unknown("setting in the name", error.args[0], settings) from error
    if not name.strip(". ") or re.search(r"[/\\\0]", name):
        raise EcocError(f"The name {name!r} can't be a folder's name. Leave out slashes; `out` says where runs go.")
    return name
