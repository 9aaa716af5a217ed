"""The model on images that nobody has tampered with: its own test set, and a foreign one."""

from typing import Any

import numpy as np
from pydantic import Field

from ecoc_keras.data.dataset import Side, draw
from ecoc_keras.data.loading import identify, read_source
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Measurement, Request, Selection, Summary, TableColumn
from ecoc_keras.measurement.protocols import Conventional
from ecoc_keras.measurement.statistics import probability_quality, share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import PathLike
from ecoc_keras.store.results import Arrays

_FOREIGN_EXAMPLES = 10_000


class Benign(Measurement):
    name = "benign"
    description = "accuracy and probability quality on the whole test set"
    unstored = ("probabilities", "paper_probabilities")
    reads_probabilities = True
    evaluation_order = 0
    table_column = TableColumn("benign", "Benign", 30)

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Measurement:
        return Redecoded(**options) if options else cls()

    @classmethod
    def evaluation_requests(
        cls, subject: Subject, options: dict[str, Any], examples: int | None, seed: int
    ) -> list[Request]:
        """The authors' attack script has a decoder of its own, so its protocol needs a second benign accuracy."""
        redecoded = Redecoded(protocol=options.get("protocol")).suited(subject)
        return [Request(each, required=True) for each in ([cls(), redecoded] if redecoded.redecodes else [cls()])]

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        return Selection(np.arange(subject.test_examples), {"examples": subject.test_examples})

    def run(self, batch: Batch) -> Arrays:
        code, decisions = batch.classifier.code, batch.classifier.assess(batch.images)
        if not np.isfinite(decisions.probabilities).all():
            raise EcocError("The model outputs NaN on test images, so it can't be evaluated. Check its weights.")
        return self.confidences(batch, decisions) | {
            "correct": decisions.correct(batch.labels),
            "predicted": decisions.judged(batch.labels).astype(np.int16),
            "bit_errors": np.asarray(code.decoding.bits_on(decisions.logits)) != (code.signs > 0)[batch.labels],
            "probabilities": decisions.probabilities,
            "paper_probabilities": decisions.paper_probabilities,
            "labels": batch.labels.astype(np.int16),
        }

    def inspect(self, batch: Batch) -> Summary:
        from ecoc_keras.models.checks import instability

        return {"unstable": cause} if (cause := instability(batch.classifier, batch.images)) else {}

    def summarise(self, outcomes: Arrays) -> Summary:
        own, papers = (probability_quality(outcomes[n], outcomes["labels"], outcomes["correct"]) for n in self.unstored)
        return (
            share_of(outcomes, outcomes["correct"])
            | own
            | ({"paper_decoder": papers} if "own_confidence" in outcomes else {})
        )


class Redecoded(Conventional):
    name = "redecoded"
    description = "accuracy on the whole test set, by the decoder of the authors' attack script"
    adds_a_column = False

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        return Benign().select(subject, examples, seed)

    def run(self, batch: Batch) -> Arrays:
        decisions = self.as_decoded(batch).classifier.forward(batch.images)
        spare = decisions.predicted >= batch.classifier.code.classes
        return {"correct": decisions.correct(batch.labels), "spare": spare}

    def summarise(self, outcomes: Arrays) -> Summary:
        return share_of(outcomes, outcomes["correct"]) | {"spare": int(outcomes["spare"].sum())}


class OutOfDistribution(Measurement):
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
        """A data set that the user names must be there. The customary one is used only if it can be had."""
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
        name, source = identify(self.dataset)
        height, width, channels = subject.image_shape
        raw = read_source(source, self.data_dir, Reading(image_size=(height, width), all_test=True))
        side = Side.TEST if Side.TEST in raw.sides else Side.TRAIN
        foreign = raw.examples.take(np.flatnonzero(raw.sides == side)).in_canonical_order()
        settings = {"dataset": name, "fingerprint": foreign.fingerprint()}
        return Selection(draw(len(foreign), _FOREIGN_EXAMPLES, 0), settings, foreign.with_channels(channels))

    def run(self, batch: Batch) -> Arrays:
        return self.confidences(batch, batch.classifier.assess(batch.images))

    def summarise(self, outcomes: Arrays) -> Summary:
        return {"examples": len(outcomes["confidence"])}
