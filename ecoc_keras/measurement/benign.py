"""The model on images that nobody has tampered with: its own test set, and a foreign one."""

import numpy as np
from pydantic import Field

from ecoc_keras.data.dataset import Side, draw
from ecoc_keras.data.loading import identify, read_source
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Figures, Measurement, Selection
from ecoc_keras.measurement.protocols import Conventional
from ecoc_keras.measurement.statistics import probability_quality, share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import PathLike
from ecoc_keras.store.results import Arrays

_FOREIGN_EXAMPLES = 10_000


class Unattacked(Measurement):
    kind = "measurement"
    home = __name__
    reads_probabilities = True


class Benign(Unattacked):
    name = "benign"
    description = "accuracy and probability quality on the whole test set"
    unstored = ("probabilities", "paper_probabilities")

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

    def inspect(self, batch: Batch) -> Figures:
        from ecoc_keras.models.checks import instability

        return {"unstable": cause} if (cause := instability(batch.classifier, batch.images)) else {}

    def summarise(self, outcomes: Arrays) -> Figures:
        own, papers = (probability_quality(outcomes[n], outcomes["labels"], outcomes["correct"]) for n in self.unstored)
        return (
            share_of(outcomes, outcomes["correct"])
            | own
            | ({"paper_decoder": papers} if "own_confidence" in outcomes else {})
        )


class Redecoded(Conventional, Unattacked):
    name = "redecoded"
    description = "accuracy on the whole test set, by the decoder of the authors' attack script"
    reads_probabilities = False

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        return Benign().select(subject, examples, seed)

    def run(self, batch: Batch) -> Arrays:
        decisions = self.as_decoded(batch).classifier.forward(batch.images)
        spare = decisions.predicted >= batch.classifier.code.classes
        return {"correct": decisions.correct(batch.labels), "spare": spare}

    def summarise(self, outcomes: Arrays) -> Figures:
        return share_of(outcomes, outcomes["correct"]) | {"spare": int(outcomes["spare"].sum())}


class OutOfDistribution(Unattacked):
    name = "ood"
    description = "top probabilities on another data set's test images, prepared like the model's own"
    measure = "top probability"

    dataset: PathLike = Field(exclude=True)
    data_dir: PathLike | None = Field(default=None, exclude=True)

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

    def summarise(self, outcomes: Arrays) -> Figures:
        return {"examples": len(outcomes["confidence"])}
