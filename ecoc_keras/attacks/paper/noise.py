"""The paper's two attacks that don't look at the model."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ecoc_keras.attacks.paper.base import ALONE, PaperAttack
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.statistics import share
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount
from ecoc_keras.store.results import Arrays

CONFIDENT = 0.9


class RandomPixels(PaperAttack):
    name = "random"
    description = "uniformly random pixels"
    measure = f"share with top probability below {CONFIDENT}"
    reads_probabilities = True
    batch_size = 2000
    evaluation_order = 30
    table_column = TableColumn("random", "Rand", 70, f"share of random images with top probability below {CONFIDENT}")

    def search(self, batch: Batch) -> np.ndarray:
        return batch.rng.random(batch.images.shape, np.float32)

    def figures(self, outcomes: Arrays) -> Summary:
        return share(outcomes["confidence"] < CONFIDENT)  # Random images are independent, whatever the test set is.


class Noise(PaperAttack):
    name = "noise"
    description = "Gaussian or uniform noise on each pixel"
    batch_size = 2000
    evaluation_order = 40
    table_column = TableColumn("noise", "Noise", 80, ALONE)

    sigma: Amount | None = Field(default=None, description="The standard deviation. [default: 1]")
    uniform: Amount | None = Field(default=None, description="Add uniform noise of up to this size instead.")

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.sigma is not None and self.uniform is not None:
            raise EcocError("The noise is either Gaussian or uniform. Give sigma or uniform, not both.")
        return self

    def as_released(self, subject: Subject) -> dict[str, Any]:
        return super().as_released(subject) | ({"uniform": subject.profile.uniform_noise} if self.sigma is None else {})

    def suited(self, subject: Subject) -> Self:
        chosen = super().suited(subject)
        return chosen.filled(sigma=1.0) if chosen.uniform is None else chosen

    def search(self, batch: Batch) -> np.ndarray:
        if self.uniform is not None:
            return batch.images + self.uniform * (2 * batch.rng.random(batch.images.shape, np.float32) - 1)
        return batch.images + (self.sigma or 0) * batch.rng.standard_normal(batch.images.shape, np.float32)
