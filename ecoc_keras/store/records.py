"""What a run folder's JSON files hold, and how those of earlier formats are read."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict

from ecoc_keras.coding.calibration import Choice
from ecoc_keras.data.catalog import is_the_papers
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.data.reading import Reading
from ecoc_keras.models.architectures.supplement import SIZES
from ecoc_keras.settings import Count, Settings, Share, Whole

RUN_FORMAT = 2
RESULT_FORMAT = 1
# What a result says about robustness: images near a test image that are misclassified, or that none can be.
Evidence = Literal["mistakes", "proofs"]


class Record(Settings):
    """Keeps the fields that it doesn't know, so that nothing stored is lost."""

    model_config = ConfigDict(extra="allow")


class CodeRecord(Record):
    matrix: list[list[int]]
    activation: str


class DataRecord(Record):
    name: str
    source: str  # a data set's name, or a path
    fingerprint: str
    image_shape: tuple[int, int, int]
    train_examples: Whole
    test_examples: Count
    split: dict[str, Any]
    reading: Reading
    class_order: list[str] | None = None  # the data's names in the model's order, where that is another
    file_name: str | None = None
    relative_path: str | None = None
    data_dir: str | None = None


class RunSettings(Record):
    """What every run has. One that we trained also has the rest of its `Plan`."""

    model: str
    recipe: str
    profile: Annotated[str, AfterValidator(lambda name: find_profile(name).name)]
    eps: Share
    member_bits: tuple[Count, ...]
    averaged: Literal[True] | None = None  # each member has all of the bits
    decoder: Literal["paper"] | None = None  # otherwise it is calibrated, if any images are held out
    validation: Share | None = None
    validation_seed: Whole | None = None  # where it is a parent's, so that neither run has seen the held-out images


class Epoch(Record):
    epoch: Count
    loss: float
    seconds: float
    validation: float | None = None


class MemberHistory(Record):
    member: Whole
    kept_epoch: Count
    epochs: list[Epoch]
    collapsed: str | None = None


class Parent(Record):
    run: str
    weights: str
    bits: int | None = None


class Retired(Record):
    """A shipped model whose name has passed to other weights. This stands in for its file, so that results open."""

    name: str
    weights: str
    calibration: Choice = None


class RunRecord(Record):
    format: int = RUN_FORMAT
    finished: bool = False
    settings: RunSettings
    seed: Whole
    code: CodeRecord
    class_names: list[str]
    data: DataRecord
    history: list[MemberHistory] = []  # noqa: RUF012
    validation_accuracy: list[float | None] | None = None  # of the whole model, after each epoch
    versions: dict[str, str] = {}  # noqa: RUF012
    parameters: int | None = None
    extended_from: Parent | None = None
    started_from: Parent | None = None
    shrunk: bool | None = None
    snapshot_of_epoch: Count | None = None
    working_size: tuple[int, int] | None = None  # where the model enlarges its images
    # For each hash that `model.keras` has had with another decoder, the first one, which the results name.
    recalibrated: dict[str, str] | None = None
    retired: Retired | None = None

    @property
    def validation_seed(self) -> int:
        return self.seed if self.settings.validation_seed is None else self.settings.validation_seed

    @property
    def parent_saw_the_held_out(self) -> bool:
        return self.started_from is not None and self.settings.validation_seed is None

    def parted(self, train: Split) -> tuple[Split, Split | None]:
        """The images that the run learns from, and those that it holds out."""
        if not self.settings.validation:
            return train, None
        rest, held = train.hold_out(self.settings.validation, self.validation_seed)
        return rest, held if len(held) else None


class ResultRecord(Record):
    """Its figures are further fields, which depend on the kind."""

    format: int = RESULT_FORMAT
    kind: str
    revision: Count
    evidence: Evidence | None = None
    settings: dict[str, Any]
    weights: str
    data: str
    examples: Whole


def upgraded_run(record: dict[str, Any]) -> dict[str, Any]:
    if record["format"] > 1:
        return record
    data, settings = record["data"], dict(record["settings"])
    if "architecture" in settings:
        name, sizes = settings["architecture"], "cifar10" if settings.pop("deep") else "mnist"
        papers = name in ("standard", "ensemble")
        settings |= {
            "architecture": "supplement" if papers else name,
            "architecture_settings": SIZES[sizes, name == "ensemble"] if papers else {},
            "schedule": "cosine" if settings.pop("cosine") else "constant",
            "optimizer": "adam",
            "weight_decay": 0.0,
            "validation": 0.0 if settings["objective"] == "plain" else min(0.1, 1000 / data["train_examples"]),
            "decoder": "paper" if settings["recipe"] == "paper" and is_the_papers(data["source"]) else None,
        }
    reading = {"image_size": data["image_shape"][:2], "split_seed": data["split"].get("seed", 0), "first_format": True}
    return record | {"format": RUN_FORMAT, "settings": settings, "data": data | {"reading": reading}}


def upgraded_result(record: dict[str, Any]) -> dict[str, Any]:
    """One from before revisions can't show which algorithm made it, so it counts as made by the first."""
    if "revision" in record:
        return record
    kind = record["kind"]
    implied = {"certify": {"method": "interval"}, "adaptive": {"effort": "thorough"}}.get(kind, {})
    evidence = "proofs" if kind == "certify" else "mistakes" if kind in ("pgd", "cw", "adaptive", "confident") else None
    return record | {"revision": 1, "evidence": evidence, "settings": implied | record["settings"]}
