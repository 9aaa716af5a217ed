"""Stored results. Each belongs to the exact weights, data, settings and algorithm that produced it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import files
from ecoc_keras.errors import EcocError
from ecoc_keras.models.keras_files import users_parts
from ecoc_keras.store.migrations import upgraded_certificate, upgraded_result
from ecoc_keras.store.records import RESULT_FORMAT, Evidence, ResultRecord, RunRecord
from ecoc_keras.store.runs import Run
from ecoc_keras.user_code import code_digests

Arrays = dict[str, np.ndarray]
MODEL_PART = "model: "
_PICTURES = ("images", "adversarial")


def _read(path: Path) -> Arrays:
    try:
        return files.read_arrays(path)
    except files.UNREADABLE as error:
        raise files.damaged(path, error, "Delete it and its .json, and repeat the command that made it.") from error


@dataclass(frozen=True)
class Key:
    """What was measured, with which settings, and by which code. `Store` adds the weights and the data."""

    kind: str
    revision: int
    settings: dict[str, Any]
    user_code: dict[str, str] = field(default_factory=dict)  # A hash of the measurement, if it is a user's own.

    def starts(self, other: Key) -> bool:
        """Whether this is that measurement on a smaller sample, which is the start of the larger."""
        larger = other.settings.get("examples", 0)
        grown = replace(self, settings=self.settings | {"examples": larger})
        return grown == other and self.settings["examples"] < larger


@dataclass(frozen=True)
class Result:
    """One measurement.

    Attributes:
        accuracy: The share of its `examples` that held, with its 95% `interval`.
        settings: All of them, as a dictionary. `record` is the whole stored summary, and `facts` its typed form.
        outcomes: Arrays of shape (examples,), such as `indices` into the test set and `correct`.
        arrays: From an attack, `images` and `adversarial` (examples, height, width, channels), `labels` and `indices`.
    """

    path: Path
    facts: ResultRecord = field(repr=False)
    store: Store = field(repr=False)  # keeps a temporary folder alive

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.facts.model_dump(mode="json", exclude=None if self.facts.user_code else {"user_code"})

    @property
    def key(self) -> Key:
        own_code = {part: digest for part, digest in self.facts.user_code.items() if not part.startswith(MODEL_PART)}
        return Key(self.kind, self.facts.revision, self.settings, own_code)

    @property
    def kind(self) -> str:
        return self.facts.kind

    @property
    def settings(self) -> dict[str, Any]:
        return self.facts.settings

    @property
    def accuracy(self) -> float:
        return self.record["accuracy"]

    @property
    def interval(self) -> list[float]:
        return self.record["interval"]

    @property
    def examples(self) -> int:
        return self.facts.examples

    @property
    def arrays_path(self) -> Path:
        return self.path.with_suffix(".images.npz")

    @property
    def shown_path(self) -> Path:
        """A shipped result has no room for all of its images, and keeps those that the figures show."""
        return self.path.with_suffix(".shown.npz")

    @property
    def has_pictures(self) -> bool:
        return self.arrays_path.exists() or self.shown_path.exists()

    @cached_property
    def outcomes(self) -> Arrays:
        return _read(self.path.with_suffix(".npz"))

    @cached_property
    def arrays(self) -> Arrays:
        if not self.arrays_path.exists():
            raise EcocError(f"This {self.kind} result has no images. `attack` makes an attack's again.")
        return _read(self.arrays_path)

    @cached_property
    def pictures(self) -> dict[int, np.ndarray]:
        """The adversarial images that are at hand, by their row in `outcomes`."""
        if self.arrays_path.exists():
            return dict(enumerate(self.arrays["adversarial"]))
        shown = _read(self.shown_path)
        return dict(zip(shown["rows"].tolist(), shown["adversarial"], strict=True))


@dataclass(frozen=True)
class Store:
    """Results of one model on one data set. New ones go into the first folder."""

    folders: Sequence[Path]
    weights: str
    data: str
    owner: object = None
    run: RunRecord | None = None  # A model in memory has no run.
    model_code: dict[str, str] = field(default_factory=dict)  # A hash of each layer and decoder of a user's own.

    @classmethod
    def of(cls, run: Run) -> Store:
        folders = dict.fromkeys([run.workspace / "results", run.path / "results"])
        parts = {} if run.facts.retired else users_parts(run.model_path)
        model_code = code_digests({f"{MODEL_PART}{name}": part for name, part in parts.items()})
        return cls(list(folders), run.weights_hash, run.facts.data.fingerprint, run=run.facts, model_code=model_code)

    def _path(self, key: Key) -> Path:
        # The first revision is left out, as it was from the names of what is stored already.
        revision = [key.revision] if key.revision > 1 else []
        user_code = [key.user_code | self.model_code] if key.user_code or self.model_code else []
        identity = json.dumps([key.settings, self.weights, self.data, *revision, *user_code], sort_keys=True)
        return self.folders[0] / f"{key.kind}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}.json"

    def _open(self, path: Path) -> Result:
        try:
            record = json.loads(path.read_text(encoding="utf-8-sig"))
            if record["format"] <= RESULT_FORMAT:
                return Result(path, ResultRecord(**upgraded_certificate(upgraded_result(record), self.run)), self)
        except (*files.UNREADABLE, TypeError) as error:
            raise files.damaged(path, error, "Delete it, and repeat the command that made it.") from error
        raise EcocError(f"{path} has the newer format {record['format']}. Upgrade ecoc-keras.")

    def find(self, key: Key) -> Result | None:
        """Return the stored result of exactly this measurement, preferring one that still has its images."""
        found = [result for result in self.all(key.kind) if result.key == key and self.has_model_code(result)]
        return max(found, key=lambda result: result.arrays_path.exists(), default=None)

    def has_model_code(self, result: Result) -> bool:
        """Return whether a result shows that it was made with the user's layers and decoder as they are now."""
        return self.model_code.items() <= result.facts.user_code.items()

    def all(self, kind: str = "[!.]*") -> list[Result]:
        """Return this model's results. Those of other weights, data or model code stay on disk, unused."""
        pattern = f"{kind}-{'[0-9a-f]' * 12}.json"
        paths = {path.name: path for folder in reversed(self.folders) for path in folder.glob(pattern)}
        return [result for result in (self._open(paths[name]) for name in sorted(paths)) if self._owns(result.facts)]

    def _owns(self, facts: ResultRecord) -> bool:
        same_code = all(facts.user_code.get(part, digest) == digest for part, digest in self.model_code.items())
        return same_code and (facts.weights, facts.data) == (self.weights, self.data)

    def save(self, key: Key, evidence: Evidence | None, summary: dict[str, Any], arrays: Arrays) -> Result:
        """The record is written last, so a result that has one is whole."""
        identity: dict[str, Any] = vars(key) | {"user_code": key.user_code | self.model_code}
        facts = ResultRecord(**identity, evidence=evidence, weights=self.weights, data=self.data, **summary)
        result = Result(self._path(key), facts, self)
        if "adversarial" in arrays:
            files.write_arrays(result.arrays_path, {name: arrays[name] for name in (*_PICTURES, "labels", "indices")})
        files.write_arrays(result.path.with_suffix(".npz"), {k: v for k, v in arrays.items() if k not in _PICTURES})
        files.write_json(result.path, result.record)
        files.remove(result.path.with_suffix(".partial"))
        return result

    def parts(self, key: Key) -> dict[int, Arrays]:
        """The batches that an interrupted attempt finished, by their first example."""
        return {int(path.stem): _read(path) for path in self._path(key).with_suffix(".partial").glob("[0-9]*.npz")}

    def save_part(self, key: Key, start: int, arrays: Arrays) -> None:
        files.write_arrays(self._path(key).with_suffix(".partial") / f"{start}.npz", arrays, compress=False)
