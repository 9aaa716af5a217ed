"""Stored results. Each belongs to exactly the weights, data, settings and code that produced it.

A result is a few files in a run's `results/`, which are all named KIND-HASH:

- `.json` has its settings and figures.
- `.npz` has its outcome for each example.
- `.images.npz` has an attack's original and adversarial images. A shipped result has the smaller `.shown.npz` instead.
- `.partial/` has the batches that are finished, while the result is still being measured.
"""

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
from ecoc_keras.store.migrations import upgraded_result
from ecoc_keras.store.records import RESULT_FORMAT, Evidence, ResultRecord, RunRecord
from ecoc_keras.store.runs import Run
from ecoc_keras.user_code import code_digests

Arrays = dict[str, np.ndarray]
MODEL_PART = "model: "  # In a result's `user_code`, the names of the model's own layers and decoder start with this.
_IMAGE_ARRAYS = ("images", "adversarial")


def _read_arrays(path: Path) -> Arrays:
    try:
        return files.read_arrays(path)
    except files.UNREADABLE as error:
        raise files.damaged(path, error, "Delete it and its .json, and repeat the command that made it.") from error


@dataclass(frozen=True)
class ResultKey:
    """What was measured, and how. Together with a model's weights and data, this identifies a result.

    Attributes:
        kind: The name under which the measurement's results are stored, such as "pgd".
        revision: The version of the measurement's algorithm.
        settings: All of its settings.
        user_code: A hash of the measurement's code, if it is a user's own.
    """

    kind: str
    revision: int
    settings: dict[str, Any]
    user_code: dict[str, str] = field(default_factory=dict)

    def starts(self, other: ResultKey) -> bool:
        """Return whether `other` is the same measurement on a larger sample, which then begins with our examples."""
        larger = other.settings.get("examples", 0)
        grown = replace(self, settings=self.settings | {"examples": larger})
        return grown == other and self.settings["examples"] < larger


@dataclass(frozen=True)
class Result:
    """What one measurement found. `attack` and `certify` return one.

    Most callers need only `accuracy` and `interval`, and from an attack, `arrays`.

    Attributes:
        path: The result's JSON file.
        facts: The contents of that file, as a typed object. `record` has the same as a dictionary.
        store: The results of the same model. For a model in memory, this keeps their temporary folder from being
            deleted while the result is in use.
    """

    path: Path
    facts: ResultRecord = field(repr=False)
    store: ResultStore = field(repr=False)

    @cached_property
    def record(self) -> dict[str, Any]:
        """All of the stored settings and figures."""
        return self.facts.model_dump(mode="json", exclude=None if self.facts.user_code else {"user_code"})

    @property
    def key(self) -> ResultKey:
        """What was measured, and how."""
        own_code = {name: digest for name, digest in self.facts.user_code.items() if not name.startswith(MODEL_PART)}
        return ResultKey(self.kind, self.facts.revision, self.settings, own_code)

    @property
    def kind(self) -> str:
        """The name of the measurement, such as "pgd" or "certify"."""
        return self.facts.kind

    @property
    def settings(self) -> dict[str, Any]:
        """All settings of the measurement, including those that were left at their defaults."""
        return self.facts.settings

    @property
    def accuracy(self) -> float:
        """The share of the examples that are classified correctly, under the attack or by the proof if there is one."""
        return self.record["accuracy"]

    @property
    def interval(self) -> list[float]:
        """The lower and upper end of the 95% confidence interval of `accuracy`."""
        return self.record["interval"]

    @property
    def examples(self) -> int:
        """The number of examples that were measured."""
        return self.facts.examples

    @property
    def arrays_path(self) -> Path:
        """The file with all of an attack's images."""
        return self.path.with_suffix(".images.npz")

    @property
    def shown_path(self) -> Path:
        """The file with only the images that the figures show. A shipped result has this, to save space."""
        return self.path.with_suffix(".shown.npz")

    @property
    def has_pictures(self) -> bool:
        """Whether any adversarial images are stored."""
        return self.arrays_path.exists() or self.shown_path.exists()

    @cached_property
    def outcomes(self) -> Arrays:
        """Arrays with a row for each example, such as `correct`, and `indices` into the test set."""
        return _read_arrays(self.path.with_suffix(".npz"))

    @cached_property
    def arrays(self) -> Arrays:
        """An attack's `images` and `adversarial` images (examples, height, width, channels), `labels` and `indices`."""
        if not self.arrays_path.exists():
            raise EcocError(f"This {self.kind} result has no images. If it is an attack's, `attack` makes them again.")
        return _read_arrays(self.arrays_path)

    @cached_property
    def pictures(self) -> dict[int, np.ndarray]:
        """The adversarial images that are stored, by their row in `outcomes`."""
        if self.arrays_path.exists():
            return dict(enumerate(self.arrays["adversarial"]))
        shown = _read_arrays(self.shown_path)
        return dict(zip(shown["rows"].tolist(), shown["adversarial"], strict=True))


@dataclass(frozen=True)
class ResultStore:
    """The results of one model on one data set.

    Attributes:
        folders: Where results are looked for. New ones go into the first.
        weights: The hash of the model's weights.
        data: The fingerprint of the data.
        owner: An object to keep alive for as long as the store is, such as its `TemporaryDirectory`.
        run: The record of the model's run, or None for a model in memory.
        model_code: A hash of the code of each layer and decoder in the model that is a user's own.
    """

    folders: Sequence[Path]
    weights: str
    data: str
    owner: object = None
    run: RunRecord | None = None
    model_code: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> ResultStore:
        """Return the store of a run's results."""
        folders = dict.fromkeys([run.workspace / "results", run.path / "results"])
        users_classes = {} if run.facts.retired else users_parts(run.model_path)
        model_code = code_digests({f"{MODEL_PART}{name}": each for name, each in users_classes.items()})
        return cls(list(folders), run.weights_hash, run.facts.data.fingerprint, run=run.facts, model_code=model_code)

    def _path(self, key: ResultKey) -> Path:
        """Return the path of the JSON file for a result. Stored results have these names, so they must not change."""
        revision = [key.revision] if key.revision > 1 else []
        user_code = [key.user_code | self.model_code] if key.user_code or self.model_code else []
        identity = json.dumps([key.settings, self.weights, self.data, *revision, *user_code], sort_keys=True)
        return self.folders[0] / f"{key.kind}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}.json"

    def _open(self, path: Path) -> Result:
        try:
            record = json.loads(path.read_text(encoding="utf-8-sig"))
            if record["format"] <= RESULT_FORMAT:
                return Result(path, ResultRecord(**upgraded_result(record, self.run)), self)
        except (*files.UNREADABLE, TypeError) as error:
            raise files.damaged(path, error, "Delete it, and repeat the command that made it.") from error
        raise EcocError(f"{path} has the newer format {record['format']}. Upgrade ecoc-keras.")

    def find(self, key: ResultKey) -> Result | None:
        """Return the stored result of exactly this measurement, preferring one that still has its images."""
        found = [result for result in self.all(key.kind) if result.key == key and self.has_model_code(result)]
        return max(found, key=lambda result: result.arrays_path.exists(), default=None)

    def has_model_code(self, result: Result) -> bool:
        """Return whether a result was recorded with the current code of the user's own layers and decoder."""
        return self.model_code.items() <= result.facts.user_code.items()

    def all(self, kind: str = "[!.]*") -> list[Result]:
        """Return the results of one kind, or of all. Those of other weights, data or code stay on disk, unused."""
        pattern = f"{kind}-{'[0-9a-f]' * 12}.json"
        paths = {path.name: path for folder in reversed(self.folders) for path in folder.glob(pattern)}
        results = [self._open(paths[name]) for name in sorted(paths)]
        return [result for result in results if self._is_about_this_model(result.facts)]

    def _is_about_this_model(self, record: ResultRecord) -> bool:
        same_code = all(record.user_code.get(name, digest) == digest for name, digest in self.model_code.items())
        return same_code and (record.weights, record.data) == (self.weights, self.data)

    def save(self, key: ResultKey, evidence: Evidence | None, summary: dict[str, Any], arrays: Arrays) -> Result:
        """Store a result. Its JSON file is written last, so a result that has one is complete.

        `summary` holds its figures, and `arrays` its outcome for each example and an attack's images.
        """
        identity: dict[str, Any] = vars(key) | {"user_code": key.user_code | self.model_code}
        record = ResultRecord(**identity, evidence=evidence, weights=self.weights, data=self.data, **summary)
        result = Result(self._path(key), record, self)
        if "adversarial" in arrays:
            images = {name: arrays[name] for name in (*_IMAGE_ARRAYS, "labels", "indices")}
            files.write_arrays(result.arrays_path, images)
        outcomes = {name: array for name, array in arrays.items() if name not in _IMAGE_ARRAYS}
        files.write_arrays(result.path.with_suffix(".npz"), outcomes)
        files.write_json(result.path, result.record)
        files.remove(result.path.with_suffix(".partial"))
        return result

    def parts(self, key: ResultKey) -> dict[int, Arrays]:
        """Return the batches that an interrupted measurement had finished, by the index of their first example."""
        paths = self._path(key).with_suffix(".partial").glob("[0-9]*.npz")
        return {int(path.stem): _read_arrays(path) for path in paths}

    def save_part(self, key: ResultKey, start: int, arrays: Arrays) -> None:
        """Keep a finished batch, which begins at the example `start`, so that the measurement can resume from it."""
        files.write_arrays(self._path(key).with_suffix(".partial") / f"{start}.npz", arrays, compress=False)
