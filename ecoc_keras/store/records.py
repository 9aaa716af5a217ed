"""What a run folder's JSON files hold. `RunRecord` is `run.json`, and `ResultRecord` is a file under `results/`.

The names of the fields are stored, so renaming one needs a migration.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict

from ecoc_keras.coding.probabilities import DecoderChoice
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.settings import Count, Settings, Share, Whole

RUN_FORMAT = 3
RESULT_FORMAT = 1
# This entry of a run's `split` says that its model has learnt from images that nobody recorded.
UNKNOWN_HISTORY = "unknown_history"
# This entry says that the run is a shared copy, which lacks the record of the images that only its ancestors used.
UNKNOWN_TO_DESCENDANTS = "unknown_to_descendants"
# A result can show that some image near a test image is misclassified ("mistakes"), or that none is ("proofs").
Evidence = Literal["mistakes", "proofs"]


class Record(Settings):
    """The base class of all records. It keeps the fields that it doesn't know, so that nothing stored is lost."""

    model_config = ConfigDict(extra="allow")


class CodeRecord(Record):
    """A code: its matrix, with a row for each class, and the name of its decoder's activation."""

    matrix: list[list[int]]
    activation: str


class DataRecord(Record):
    """The data that a run was made with: enough to find it again, and to notice if it has changed.

    Attributes:
        name: The short name that tables show.
        source: The name of a known data set, or a path.
        fingerprint: A hash of the images and their labels.
        split: How the images were divided into training and test images.
        reading: The settings with which the images were read.
        class_order: The data's class names in the model's order, if the model has other names or another order.
        file_name: The last part of the path, by which the data is looked for under `--data-dir`.
        relative_path: The path from the run's folder, which still holds when both are moved together.
        data_dir: The `--data-dir` that the run was made with.
    """

    name: str
    source: str
    fingerprint: str
    image_shape: tuple[int, int, int]
    train_examples: Whole
    test_examples: Count
    split: dict[str, Any]
    reading: ReadOptions
    class_order: list[str] | None = None
    file_name: str | None = None
    relative_path: str | None = None
    data_dir: str | None = None


class SettingsRecord(Record):
    """The stored settings that every run has. A run that `train` made also stores the rest of its `TrainingConfig`.

    Attributes:
        model: The model's name, such as "TanhEns16".
        recipe: The recipe's name, which is "external" for a model that was trained elsewhere.
        profile: The name of the profile that gave the defaults.
        eps: The L-inf budget at which the run is evaluated by default.
        member_bits: The number of bits that each member outputs.
        averaged: Whether each member outputs all of the bits, so that their logits are averaged.
        decoder: "paper" for the paper's decoder. Otherwise the decoder is calibrated, if any images are held out.
        validation: The share of the training images that is held out.
    """

    model: str
    recipe: str
    profile: Annotated[str, AfterValidator(lambda name: find_profile(name).name)]
    eps: Share
    member_bits: tuple[Count, ...]
    averaged: Literal[True] | None = None
    decoder: Literal["paper"] | None = None
    validation: Share | None = None


class Epoch(Record):
    """One epoch of one member: its number, mean loss and duration, and its score on any held-out images."""

    epoch: Count
    loss: float
    seconds: float
    validation: float | None = None


class MemberHistory(Record):
    """A member's epochs, the one whose weights were kept, and the reason if robust training stopped working.

    A `kept_epoch` of 0 stands for the weights of the run that it started from.
    """

    member: Whole
    kept_epoch: Whole
    epochs: list[Epoch]
    collapsed: str | None = None


class Parent(Record):
    """The run that another was made from: its name, a hash of its weights, and its bits if it was extended.

    `comparison` has the accuracy of the "parent" and the new run's "own", on the new run's test images of the parent's
    classes.
    """

    run: str
    weights: str
    bits: int | None = None
    comparison: dict[str, Any] | None = None


class Retired(Record):
    """What remains of a shipped model that newer weights have replaced under the same `name`.

    Its `model.keras` is not shipped. This has the hash of its weights and its decoder, so that its results still open.
    """

    name: str
    weights: str
    calibration: DecoderChoice = None


class RunRecord(Record):
    """The contents of `run.json`.

    Attributes:
        validation_accuracy: The whole model's accuracy on the held-out images after each epoch.
        versions: The software and hardware that made the model.
        parameters: The number of weights in the model.
        extended_from: The run whose code `extend` lengthened to make this one.
        started_from: The run whose weights `--start-from` trained further.
        shrunk: Whether the kernels were rounded to 16 bits to make the file smaller.
        snapshot_of_epoch: The epoch after which the model was kept, if this run is a snapshot inside another.
        working_size: The height and width that the model enlarges its images to, if it does.
        recalibrated: Changing the decoder changes the hash of `model.keras`, but results name the first hash. This
            maps each later hash to the first.
        user_code: A hash of each of the user's own classes that the training used.
    """

    format: int = RUN_FORMAT
    finished: bool = False
    settings: SettingsRecord
    seed: Whole
    code: CodeRecord
    class_names: list[str]
    data: DataRecord
    history: list[MemberHistory] = []  # noqa: RUF012
    validation_accuracy: list[float | None] | None = None
    versions: dict[str, str] = {}  # noqa: RUF012
    parameters: int | None = None
    extended_from: Parent | None = None
    started_from: Parent | None = None
    shrunk: bool | None = None
    snapshot_of_epoch: Count | None = None
    working_size: tuple[int, int] | None = None
    recalibrated: dict[str, str] | None = None
    retired: Retired | None = None
    user_code: dict[str, str] | None = None

    @property
    def data_class_names(self) -> list[str]:
        """What the data calls the classes, in the model's order. An adopted model may have other names for them."""
        return self.data.class_order or self.class_names


class ResultRecord(Record):
    """What a measurement found. Its figures, such as `accuracy`, are further fields that depend on the measurement.

    Attributes:
        kind: The name under which the measurement stores its results.
        revision: The version of the measurement's algorithm.
        evidence: What the result shows about robustness, if anything.
        settings: The settings of the measurement and of its sample.
        weights: The hash of the model that was measured.
        data: The fingerprint of the data that it was measured on.
        examples: The size of the sample.
        user_code: A hash of each of the user's own classes that made the result.
    """

    format: int = RESULT_FORMAT
    kind: str
    revision: Count
    evidence: Evidence | None = None
    settings: dict[str, Any]
    weights: str
    data: str
    examples: Whole
    user_code: dict[str, str] = {}  # noqa: RUF012
