"""A transfer attack: adversarial images are made on another model, so this one's gradients are never needed."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.base import Attack, StepsSetting, TargetsSetting
from ecoc_keras.attacks.losses import codeword_nearness, nearest_rivals, one_hot
from ecoc_keras.attacks.search_loop import Goal
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Selection
from ecoc_keras.measurement.subject import SharedModel, Subject
from ecoc_keras.store.runs import RunLike, open_run


class TransferAttack(Attack):
    """Runs APGD on the `source` run towards each nearest wrong class, until an image fools the measured model too.

    An image that only just fools the source rarely fools another model, so each search runs to its last step.
    """

    name = "transfer"
    description = "images that fool another run, tried on this one"
    batch_size = 200

    steps: StepsSetting = 30
    targets: TargetsSetting = 3
    source: RunLike = Field(exclude=True, description="The run to make the adversarial images on.")
    # `suited` fills this in from `source`, so that the model can travel to a worker that can't reach the run.
    model: SharedModel | None = Field(default=None, exclude=True, repr=False)

    @property
    def passes(self) -> int:
        return 2 * self.steps * self.targets

    def suited(self, subject: Subject) -> Self:
        source = open_run(self.source)
        if source.facts.data.image_shape != subject.image_shape or set(source.class_names) != set(subject.class_names):
            raise EcocError(f"{source.path} has other classes or another image size. Give a --source of the same data.")
        return super().suited(subject).but(model=SharedModel.of_run(source))

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        """Add the source's weights to the settings, so that the result isn't reused once the source has changed."""
        selection, source = super().select(subject, examples, seed), open_run(self.source)
        return replace(selection, settings=selection.settings | {"source": source.name, "weights": source.weights_hash})

    def search(self, batch: Batch) -> np.ndarray:
        """Attack the source model towards one wrong class after another, until an image fools the measured one too."""
        assert self.model is not None
        source = self.model.classifier
        # The two models may number the same classes differently.
        source_numbers = np.array([source.class_names.index(name) for name in batch.classifier.class_names])
        source_batch = replace(batch, classifier=source, labels=source_numbers[batch.labels])
        whole_region, true_classes = self.region(source_batch), one_hot(source_batch.labels, source.code)
        target_labels = self.target_labels(source_batch)

        points, survivors = batch.images.copy(), np.arange(len(batch.labels))
        for target in nearest_rivals(source_batch, self.targets).T if target_labels is None else [target_labels]:
            goal = Goal(codeword_nearness, true_classes, one_hot(target, source.code), LINEAR).take(survivors)
            region = whole_region.take(survivors)
            points[survivors] = apgd(source, goal, region, region.sample(batch.rng), self.steps).points
            survivors = survivors[batch.classifier.forward(points[survivors]).correct(batch.labels[survivors])]
            if not len(survivors):
                break
        return points
