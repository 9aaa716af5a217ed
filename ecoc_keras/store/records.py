"""What a run folder's JSON files hold."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict

from ecoc_keras.coding.calibration import Choice
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.data.reading import Reading
from ecoc_keras.settings import Count, Settings, Share, Whole

RUN_FORMAT = 3
RESULT_FORMAT = 1
# These entries of a run's `split` say that its model has learnt from images that nobody recorded, and that a shared
# copy lacks the record of images that only its ancestors used.
UNKNOWN_HISTORY, UNKNOWN_TO_DESCENDANTS = "unknown_history", "unknown_to_descendants"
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
    user_code: dict[str, str] | None = None  # A hash of each part of a user's own that the training used.

    @property
    def data_class_names(self) -> list[str]:
        """What the data calls the classes, in the model's order. An adopted model may have other names for them."""
        return self.data.class_order or self.class_names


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
    user_code: dict[str, str] = {}  # A hash of each part of a user's own that made the result.  # noqa: RUF012
