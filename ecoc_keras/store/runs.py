"""Run folders: a model, the record of how it was made, and its results."""

import json
import os
import shlex
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import SkipValidation

from ecoc_keras import files
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.probabilities import DecoderChoice, decoder_name
from ecoc_keras.data.dataset import Dataset
from ecoc_keras.data.profiles import PROFILES, Profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.catalog import LISTED_MODELS
from ecoc_keras.models.keras_files import stored_calibration
from ecoc_keras.settings import PathLike, described
from ecoc_keras.store import migrations, run_data
from ecoc_keras.store.records import RUN_FORMAT, Parent, RunRecord
from ecoc_keras.store.writing import complete_replacement

RUNS = Path("runs")  # New runs go here by default.
SHIPPED = Path(__file__).parent.with_name("shipped")  # These trained runs come with the package.
# If a shipped model's name passes to new weights, its record moves here, so that users' results on it still open.
RETIRED = SHIPPED.with_name("retired")
_REMEDY = "Restore it from a copy, or train again in a new folder."


@dataclass(frozen=True)
class Run:
    """A folder with a model, the record of how it was made, and its results. `train` returns one.

    Every function that takes a run accepts this object, the path of its folder, or the name of a shipped model.

    Attributes:
        path: The folder.
        facts: The contents of its `run.json`, as a typed object. `record` has the same as a dictionary.
    """

    path: Path
    facts: RunRecord

    def __repr__(self) -> str:
        return f"<Run: {self.path}>"

    @property
    def record(self) -> dict[str, Any]:
        """The contents of `run.json`, in the current format."""
        return self.facts.to_json()

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the model was trained with."""
        return self.facts.settings.to_json()

    @property
    def shipped(self) -> bool:
        """Whether the run is inside the installed package."""
        return _is_in_the_package(self.path)

    @property
    def name(self) -> str:
        """The name of the run's folder."""
        return Path(os.path.abspath(self.path)).name

    @property
    def workspace(self) -> Path:
        """The folder for new results. It is the run's own, unless the run is inside the installed package."""
        shipped_as = self.facts.retired.name if self.facts.retired else self.name
        return RUNS / "shipped" / shipped_as if self.shipped else self.path

    @property
    def model_path(self) -> Path:
        """The path of the run's `.keras` file."""
        if retired := self.facts.retired:
            raise EcocError(
                f"{self.name} is only the record of the earlier {retired.name}, for `table` and `figures`. "
                f"Use {retired.name}, or take those weights from the first release, commit 85e2e23."
            )
        return self.path / "model.keras"

    @property
    def images_folder(self) -> Path:
        """The folder with the record of the run's images. A snapshot uses the record of the run that it is inside."""
        above = self.path.resolve().parent
        is_inside = self.facts.snapshot_of_epoch and above.name == "snapshots" and (above.parent / "run.json").exists()
        return above.parent if is_inside else self.path

    @property
    def class_names(self) -> list[str]:
        """The name of each class, in the order of the model's outputs."""
        return self.facts.class_names

    @property
    def profile(self) -> Profile:
        """The defaults that suit the run's kind of images."""
        return PROFILES[self.facts.settings.profile]

    @cached_property
    def code(self) -> Code:
        """The model's output code."""
        return Code.of(self.facts.code.to_json())

    @cached_property
    def weights_hash(self) -> str:
        """The hash by which results name the model's weights. Calibrating the model doesn't change it."""
        if self.facts.retired:
            return self.facts.retired.weights
        digest = files.sha256(self.model_path)[:16]
        return (self.facts.recalibrated or {}).get(digest, digest)

    @property
    def calibration(self) -> DecoderChoice:
        """How the model turns logits into probabilities: a fitted calibration, "paper", or None if it has neither."""
        own = self.facts.retired.calibration if self.facts.retired else stored_calibration(self.model_path)
        return own or self.facts.settings.decoder

    @property
    def decoder(self) -> str | None:
        """The name that tables give to that way of turning logits into probabilities."""
        return decoder_name(self.calibration, signed=-1 in map(min, self.facts.code.matrix))

    def command(self, name: str) -> str:
        """Return the command line that applies the command `name` to this run, to show in a message."""
        return f"ecoc-keras {name} {shlex.quote(self.name if self.shipped else str(self.path))}"

    def snapshots(self) -> list[Run]:
        """Return the models that were kept during training, as runs, with the earliest first."""
        kept = map(open_run, run_folders(self.path / "snapshots"))
        return sorted(kept, key=lambda run: run.facts.snapshot_of_epoch or 0)

    def predecessors(self) -> list[Run]:
        """Return the retired models that were once shipped under this one's name."""
        retired = map(read_run, run_folders(RETIRED) if self.shipped and not self.facts.retired else ())
        return [run for run in retired if run.workspace == self.workspace]

    def as_parent(self) -> Parent:
        """Return the entry by which a run that is made from this one names it."""
        return Parent(run=self.name, weights=self.weights_hash)

    def but(self, **changes: Any) -> Run:
        """Return a copy with these changes to its record. Nothing is written until `save` is called."""
        return Run(self.path, self.facts.but(**changes))

    def save(self) -> None:
        """Write `run.json`."""
        files.write_json(self.path / "run.json", self.record)

    def load_data(self, data_dir: PathLike | None = None) -> Dataset:
        """Return the run's own training, validation and test images.

        Args:
            data_dir: Where the data is, if it has moved since the run was trained.
        """
        return run_data.load_data(self.facts, self.path, self.images_folder, data_dir)


RunLike = Annotated[Run | PathLike, SkipValidation]  # `open_run` checks such an argument, with better messages.


def _is_in_the_package(folder: Path) -> bool:
    return folder.resolve().parent in (SHIPPED.resolve(), RETIRED.resolve())


def check_destination(folder: Path) -> None:
    """Refuse to write a run into a folder, unless that is new, is empty, or holds a run that we can read."""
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
    """Return the run in a folder, whether or not it has finished training."""
    complete_replacement(path)
    try:
        record = json.loads((path / "run.json").read_text(encoding="utf-8-sig"))
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise ValueError("no format version")
        if record["format"] <= RUN_FORMAT:
            checked = RunRecord(**migrations.upgraded_run(record, path))
            if len(checked.code.matrix) != len(checked.class_names):
                raise ValueError("its code and its class names don't agree")
            return Run(path, checked)
    except (*files.UNREADABLE, TypeError, AttributeError) as error:
        raise files.damaged(path / "run.json", error, _REMEDY) from error
    raise EcocError(
        f"{path} has the newer format {record['format']}; this version reads up to {RUN_FORMAT}. Upgrade ecoc-keras."
    )


def open_run(run: object) -> Run:
    """Return a finished run, given a `Run`, its folder or the name of a shipped model."""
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
    """Return one line about a run for `ecoc-keras list`, or the reason why it can't be read."""
    try:
        record = read_run(folder).facts
    except EcocError as error:
        return str(error)
    state = "" if record.finished else ", unfinished"
    return f"{record.settings.model} on {record.data.name}, recipe {record.settings.recipe}{state}"


def run_folders(root: Path = RUNS) -> list[Path]:
    """Return the folders of the runs that are directly inside `root`."""
    return sorted(record.parent for record in root.glob("*/run.json"))


def shipped_models() -> list[str]:
    """Return the names of the trained models that come with the package, in the order of the paper's table.

    >>> "mnist-certified" in shipped_models()
    True
    """
    places = {model: place for place, model in enumerate(LISTED_MODELS)}
    runs = map(read_run, run_folders(SHIPPED))
    return [run.name for run in sorted(runs, key=lambda run: places.get(run.facts.settings.model.lower(), len(places)))]
