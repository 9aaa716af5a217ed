"""The paper's two attacks that never look at the model: images of random pixels, and test images with added noise."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ecoc_keras.attacks.paper.base import COLUMN_LEGEND, PaperAttack
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.statistics import share
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount
from ecoc_keras.store.results import Arrays

CONFIDENT = 0.9  # The paper calls a prediction confident if its probability is at least this.


class RandomPixels(PaperAttack):
    """The paper's Rand column: the share of meaningless images about which the model is rightly unsure."""

    name = "random"
    description = "images of uniformly random pixels"
    measure = f"share with top probability below {CONFIDENT}"
    reads_probabilities = True
    seeks_mistakes = False
    evidence = None
    needs_fixed_answers = False
    batch_size = 2000
    evaluation_order = 30
    table_column = TableColumn("random", "Rand", 70, f"share of random images with top probability below {CONFIDENT}")

    def search(self, batch: Batch) -> np.ndarray:
        return batch.rng.random(batch.images.shape, np.float32)

    def column_figures(self, outcomes: Arrays) -> Summary:
        # Random images are independent of each other, so any groups in the test set don't widen the interval.
        return share(outcomes["confidence"] < CONFIDENT)


class Noise(PaperAttack):
    """The paper's Noise column: the accuracy when independent noise is added to each pixel."""

    name = "noise"
    description = "Gaussian or uniform noise on each pixel"
    seeks_mistakes = False
    evidence = None
    needs_fixed_answers = False
    batch_size = 2000
    evaluation_order = 40
    table_column = TableColumn("noise", "Noise", 80, COLUMN_LEGEND)

    sigma: Amount | None = Field(default=None, description="The standard deviation of Gaussian noise. Default: 1.")
    uniform: Amount | None = Field(default=None, description="Add uniform noise of up to this size, not Gaussian.")

    @model_validator(mode="after")
    def _check_noise_is_of_one_kind(self) -> Self:
        if self.sigma is not None and self.uniform is not None:
            raise EcocError("The noise is either Gaussian or uniform. Give sigma or uniform, not both.")
        return self

    def released_settings(self, subject: Subject) -> dict[str, Any]:
        return {"uniform": subject.profile.uniform_noise} if self.sigma is None else {}

    def suited(self, subject: Subject) -> Self:
        attack = super().suited(subject)
        return attack.filled(sigma=1.0) if attack.uniform is None else attack

    def search(self, batch: Batch) -> np.ndarray:
        if self.uniform is not None:
            return batch.images + self.uniform * (2 * batch.rng.random(batch.images.shape, np.float32) - 1)
        return batch.images + (self.sigma or 0) * batch.rng.standard_normal(batch.images.shape, np.float32)
