"""Adversarial images made on another model, which need none of this one's gradients."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.confident import Confident
from ecoc_keras.attacks.losses import nearness, one_hot
from ecoc_keras.attacks.search_loop import Goal
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Selection
from ecoc_keras.measurement.subject import SharedModel, Subject
from ecoc_keras.store.runs import RunLike, open_run


class Transfer(Confident):
    """Points that only just fool the source rarely fool another model, so each search runs to its last step."""

    name = "transfer"
    description = "images that fool another run, tried on this one"
    default_examples = 2000
    reads_probabilities = False
    is_slow = False

    source: RunLike = Field(exclude=True, description="The run to make the images on.")
    model: SharedModel | None = Field(default=None, exclude=True, repr=False)

    def suited(self, subject: Subject) -> Self:
        source = open_run(self.source)
        if source.facts.data.image_shape != subject.image_shape or set(source.class_names) != set(subject.class_names):
            raise EcocError(f"{source.path} has other classes or another image size. Give a --source of the same data.")
        return super().suited(subject).but(model=SharedModel.of_run(source))

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        selection, source = super().select(subject, examples, seed), open_run(self.source)
        return replace(selection, settings=selection.settings | {"source": source.name, "weights": source.weights_hash})

    def search(self, batch: Batch) -> np.ndarray:
        assert self.model is not None
        source = self.model.classifier
        places = np.array([source.class_names.index(name) for name in batch.classifier.class_names])
        theirs = replace(batch, classifier=source, labels=places[batch.labels])
        region, true = self.region(theirs), one_hot(theirs.labels, source.code)
        points, rows = batch.images.copy(), np.arange(len(batch.labels))
        for rival in self.aims(theirs):
            goal, left = Goal(nearness, true, one_hot(rival, source.code), LINEAR).take(rows), region.take(rows)
            points[rows] = apgd(source, goal, left, left.sample(batch.rng), self.steps).points
            rows = rows[batch.classifier.forward(points[rows]).correct(batch.labels[rows])]
            if not len(rows):
                break
        return points
