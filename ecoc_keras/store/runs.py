"""Run folders: a model, the record of how it was made, and its results."""

import json
import os
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import SkipValidation

from ecoc_keras import files
from ecoc_keras.coding.calibration import Choice, decoder_name
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.dataset import Dataset
from ecoc_keras.data.profiles import PROFILES, Profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.catalog import LISTED_MODELS
from ecoc_keras.models.keras_files import stored_calibration
from ecoc_keras.settings import PathLike, described
from ecoc_keras.store import migrations, run_data
from ecoc_keras.store.records import RUN_FORMAT, Parent, RunRecord
from ecoc_keras.store.writing import complete_replacement

RUNS = Path("runs")
SHIPPED = Path(__file__).parent.with_name("shipped")
RETIRED = SHIPPED.with_name("retired")
_REMEDY = "Restore it from a copy, or train again in a new folder."


@dataclass(frozen=True)
class Run:
    """A run's `path`, with its `run.json` as typed `facts` and as the plain dictionaries `record` and `settings`."""

    path: Path
    facts: RunRecord

    def __repr__(self) -> str:
        return f"<Run: {self.path}>"

    @property
    def record(self) -> dict[str, Any]:
        return self.facts.to_json()

    @property
    def settings(self) -> dict[str, Any]:
        return self.facts.settings.to_json()

    @property
    def shipped(self) -> bool:
        return _is_in_the_package(self.path)

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.path)).name

    @property
    def workspace(self) -> Path:
        """Where new results go: never into the installed package."""
        shipped_as = self.facts.retired.name if self.facts.retired else self.name
        return RUNS / "shipped" / shipped_as if self.shipped else self.path

    @property
    def model_path(self) -> Path:
        if retired := self.facts.retired:
            raise EcocError(
                f"{self.name} is only the record of the earlier {retired.name}, for `table` and `figures`. "
                f"Use {retired.name}, or take those weights from the first release, commit 85e2e23."
            )
        return self.path / "model.keras"

    @property
    def images_folder(self) -> Path:
        """The folder with the record of the run's images. A snapshot has that of the run that it is inside."""
        above = self.path.resolve().parent
        is_inside = self.facts.snapshot_of_epoch and above.name == "snapshots" and (above.parent / "run.json").exists()
        return above.parent if is_inside else self.path

    @property
    def class_names(self) -> list[str]:
        return self.facts.class_names

    @property
    def profile(self) -> Profile:
        return PROFILES[self.facts.settings.profile]

    @cached_property
    def code(self) -> Code:
        return Code.of(self.facts.code.to_json())

    @cached_property
    def weights_hash(self) -> str:
        if self.facts.retired:
            return self.facts.retired.weights
        digest = files.sha256(self.model_path)[:16]
        return (self.facts.recalibrated or {}).get(digest, digest)

    @property
    def calibration(self) -> Choice:
        own = self.facts.retired.calibration if self.facts.retired else stored_calibration(self.model_path)
        return own or self.facts.settings.decoder

    @property
    def decoder(self) -> str | None:
        return decoder_name(self.calibration, signed=-1 in map(min, self.facts.code.matrix))

    def snapshots(self) -> list[Run]:
        """The models that were kept along the way, from the earliest."""
        kept = map(open_run, run_folders(self.path / "snapshots"))
        return sorted(kept, key=lambda run: run.facts.snapshot_of_epoch or 0)

    def predecessors(self) -> list[Run]:
        """The retired models that were shipped under this one's name."""
        retired = map(read_run, run_folders(RETIRED) if self.shipped and not self.facts.retired else ())
        return [run for run in retired if run.workspace == self.workspace]

    def as_parent(self) -> Parent:
        return Parent(run=self.name, weights=self.weights_hash)

    def but(self, **changes: Any) -> Run:
        return Run(self.path, self.facts.but(**changes))

    def save(self) -> None:
        files.write_json(self.path / "run.json", self.record)

    def load_data(self, data_dir: PathLike | None = None) -> Dataset:
        """The data that the run was trained on, wherever it is now."""
        return run_data.load_data(self.facts, self.path, self.images_folder, data_dir)


RunLike = Annotated[Run | PathLike, SkipValidation]  # `open_run` checks it


def _is_in_the_package(folder: Path) -> bool:
    return folder.resolve().parent in (SHIPPED.resolve(), RETIRED.resolve())


def check_destination(folder: Path) -> None:
    """A run goes into a new folder, an empty one, or one that holds a run of ours."""
    if _is_in_the_package(folder):
        raise EcocError(f"{folder} is inside the installed package. Choose another folder with --out.")
    if (folder / "run.json").exists():
        try:
            read_run(folder)
        except EcocError as error:
            raise EcocError(
                f"{folder} is not a run that we can read, so it is never replaced. Choose another --out. {error}"
            ) from error
    elif folder.is_file() or (folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir())):
        raise EcocError(f"{folder} exists and is not a run. Choose a new or empty folder with --out.")


def read_run(path: Path) -> Run:
    """A run, finished or not."""
    complete_replacement(path)
    try:
        record = json.loads((path / "run.json").read_text(encoding="utf-8-sig"))
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise ValueError("no format version")
        if record["format"] <= RUN_FORMAT:
            facts = RunRecord(**migrations.upgraded_run(record, path))
            if len(facts.code.matrix) != len(facts.class_names):
                raise ValueError("its code and its class names don't agree")
            return Run(path, facts)
    except (*files.UNREADABLE, TypeError, AttributeError) as error:
        raise files.damaged(path / "run.json", error, _REMEDY) from error
    raise EcocError(
        f"{path} has the newer format {record['format']}; this version reads up to {RUN_FORMAT}. Upgrade ecoc-keras."
    )


def open_run(run: object) -> Run:
    """A finished run, from its folder or the name of a shipped model."""
    if isinstance(run, Run):
        return run
    if not isinstance(run, str | os.PathLike):
        raise EcocError(
            f"A run is a folder or the name of a shipped model; got {described(run)}. save_run makes one from a model."
        )
    path = Path(run).expanduser()
    if not (path / "run.json").exists():
        packaged = {folder.name: folder for root in (SHIPPED, RETIRED) for folder in run_folders(root)}
        if os.fspath(run) not in packaged:
            state = "has no run.json" if path.exists() else "doesn't exist"
            raise EcocError(f"{run} is not a run: it {state}. `ecoc-keras list` shows runs and shipped models.")
        path = packaged[os.fspath(run)]
    opened = read_run(path)
    if not opened.facts.finished:
        raise EcocError(f"{path} hasn't finished training. Repeat the command that started it, to resume.")
    if not opened.facts.retired and not zipfile.is_zipfile(opened.model_path):
        raise files.damaged(opened.model_path, "missing or cut short", _REMEDY)
    return opened


def describe_run(folder: Path) -> str:
    try:
        facts = read_run(folder).facts
    except EcocError as error:
        return str(error)
    state = "" if facts.finished else ", unfinished"
    return f"{facts.settings.model} on {facts.data.name}, recipe {facts.settings.recipe}{state}"


def run_folders(root: Path = RUNS) -> list[Path]:
    return sorted(record.parent for record in root.glob("*/run.json"))


def shipped_models() -> list[str]:
    """The names of the models inside the package, in the order of the paper's table.

    >>> "mnist-certified" in shipped_models()
    True
    """
    places = {model: place for place, model in enumerate(LISTED_MODELS)}
    runs = map(read_run, run_folders(SHIPPED))
    return [run.name for run in sorted(runs, key=lambda run: places.get(run.facts.settings.model.lower(), len(places)))]
