"""Measurements on images that nobody has tampered with: the model's own test set, and that of another data set."""

from typing import Any, Self

import numpy as np
from pydantic import Field

from ecoc_keras.data.dataset import Side, sample_indices
from ecoc_keras.data.loading import identify_source, read_source
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Measurement, Request, Selection, Summary, TableColumn
from ecoc_keras.measurement.protocols import (
    ProtocolSetting,
    ScriptDecoder,
    SpareCodewordsSetting,
    TanhSetting,
    apply_protocol,
)
from ecoc_keras.measurement.statistics import QUALITY, probability_quality, share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import PathLike
from ecoc_keras.store.results import Arrays, Result

_MOST_FOREIGN_EXAMPLES = 10_000


class Benign(Measurement):
    """The accuracy on the whole test set, which the paper calls benign, and how good the probabilities are."""

    name = "benign"
    description = "accuracy and probability quality on the whole test set"
    unstored = ("probabilities", "paper_probabilities")
    reads_probabilities = True
    evaluation_order = 0
    table_column = TableColumn("benign", "Benign", 30)

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Measurement:
        """The only options are those of the authors' decoder, so any option asks for `Redecoded`."""
        return Redecoded(**options) if options else cls()

    @classmethod
    def evaluation_requests(
        cls, subject: Subject, options: dict[str, Any], examples: int | None, seed: int
    ) -> list[Request]:
        """The authors' attack script has a decoder of its own, so its protocol needs a second benign accuracy."""
        redecoded = Redecoded(protocol=options.get("protocol")).suited(subject)
        requests = [Request(cls(), required=True)]
        if redecoded.redecodes:
            requests.append(Request(redecoded, required=True))
        return requests

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        return Selection(np.arange(subject.test_examples), {"examples": subject.test_examples})

    def run(self, batch: Batch) -> Arrays:
        """Classify the clean images, and return each one's prediction, probabilities and wrongly predicted bits."""
        decisions = batch.classifier.assess(batch.images)
        if not np.isfinite(decisions.probabilities).all():
            raise EcocError("The model outputs NaN on test images, so it can't be evaluated. Check its weights.")
        return self.confidences(batch, decisions) | {
            "correct": decisions.correct(batch.labels),
            "predicted": decisions.judged(batch.labels).astype(np.int16),
            "bit_errors": batch.classifier.code.wrong_bits(decisions.logits, batch.labels),
            "probabilities": decisions.probabilities,
            "paper_probabilities": decisions.paper_probabilities,
            "labels": batch.labels.astype(np.int16),
        }

    def inspect(self, batch: Batch) -> Summary:
        from ecoc_keras.models.checks import instability

        cause = instability(batch.classifier, batch.images)
        return {"unstable": cause} if cause else {}

    def summarise(self, outcomes: Arrays) -> Summary:
        labels, correct = outcomes["labels"], outcomes["correct"]
        summary = share_of(outcomes, correct) | probability_quality(outcomes["probabilities"], labels, correct)
        if "own_confidence" in outcomes:  # The model has another decoder than the paper's, so both are reported.
            summary["paper_decoder"] = probability_quality(outcomes["paper_probabilities"], labels, correct)
        return summary

    @classmethod
    def row_entries(cls, result: Result) -> dict[str, Any]:
        return super().row_entries(result) | {name: result.record.get(name) for name in QUALITY}


class Redecoded(Measurement):
    """The accuracy on the whole test set if the logits are decoded as the authors' attack script decodes them."""

    name = "redecoded"
    description = "accuracy on the whole test set, by the decoder of the authors' attack script"
    adds_a_column = False

    protocol: ProtocolSetting = None
    tanh: TanhSetting = None
    spare_codewords: SpareCodewordsSetting = None

    def suited(self, subject: Subject) -> Self:
        return apply_protocol(self, subject, released={})

    @property
    def redecodes(self) -> bool:
        """Whether these settings decode in another way than the model does. If not, `Benign` gives the same figure."""
        return ScriptDecoder.of(self.tanh, self.spare_codewords).differs_from_models_own

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        return Benign().select(subject, examples, seed)

    def run(self, batch: Batch) -> Arrays:
        classifier = ScriptDecoder.of(self.tanh, self.spare_codewords).applied_to(batch).classifier
        decisions = classifier.forward(batch.images)
        spare = decisions.predicted >= batch.classifier.code.classes
        return {"correct": decisions.correct(batch.labels), "spare": spare}

    def summarise(self, outcomes: Arrays) -> Summary:
        return share_of(outcomes, outcomes["correct"]) | {"spare": int(outcomes["spare"].sum())}


class OutOfDistribution(Measurement):
    """How sure the model is about images from another data set. A good model is less sure than on its own images.

    `dataset` is the other data set's name or path. If it is a name, `data_dir` is the folder that holds the data.
    """

    name = "ood"
    description = "top probabilities on another data set's test images, prepared like the model's own"
    measure = "top probability"
    reads_probabilities = True
    evaluation_order = 10
    missing_note = "No out-of-distribution figure (see --ood and --ood-dir)."
    adds_a_column = False

    dataset: PathLike = Field(exclude=True)
    data_dir: PathLike | None = Field(default=None, exclude=True)

    @classmethod
    def evaluation_requests(
        cls, subject: Subject, options: dict[str, Any], examples: int | None, seed: int
    ) -> list[Request]:
        """Use the data set that the user names, which must load, or else try the usual one for the run's data."""
        folder = options.get("ood_dir") or options.get("data_dir")
        if named := options.get("ood"):
            return [Request(cls(dataset=named, data_dir=folder), required=True)]
        data = subject.run.facts.data if subject.run else None
        customary = DATASETS[data.source].out_of_distribution if data and data.source in DATASETS else None
        is_stored = any(result.settings.get("decoder") == subject.decoder for result in subject.store.all(cls.name))
        if not data or not customary or is_stored:
            return []
        return [Request(cls(dataset=customary, data_dir=folder or data.data_dir))]

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        """Sample the other data set's test images, or else its training images, in the shape that the model takes."""
        name, source = identify_source(self.dataset)
        height, width, channels = subject.image_shape
        raw = read_source(source, self.data_dir, ReadOptions(image_size=(height, width), all_test=True))
        test_or_train = Side.TEST if Side.TEST in raw.sides else Side.TRAIN
        foreign = raw.examples.take(np.flatnonzero(raw.sides == test_or_train)).in_canonical_order()
        settings = {"dataset": name, "fingerprint": foreign.fingerprint()}
        return Selection(
            sample_indices(len(foreign), _MOST_FOREIGN_EXAMPLES, 0), settings, foreign.with_channels(channels)
        )

    def run(self, batch: Batch) -> Arrays:
        return self.confidences(batch, batch.classifier.assess(batch.images))

    def summarise(self, outcomes: Arrays) -> Summary:
        return {"examples": len(outcomes["confidence"])}
