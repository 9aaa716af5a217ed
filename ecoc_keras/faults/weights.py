"""Accuracy on the test set when the model itself is damaged."""

import numpy as np
from pydantic import Field

from ecoc_keras import limits
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.measurement.base import Batch, Measurement
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.settings import Positive
from ecoc_keras.store.results import Arrays


class LostMember(Measurement):
    name = "lost-member"
    description = "for each image, the logits of one random member are zero"

    def run(self, batch: Batch) -> Arrays:
        from ecoc_keras.models.building import split_members

        network, count = batch.classifier.network, len(batch.labels)
        if len(members := split_members(network)) == 1:
            raise UnsuitedModelError("A single network has no member to lose. Train it with --members, or drop this.")
        size, lost = limits.fit_batch(200, batch.classifier.working_size), batch.rng.integers(len(members), size=count)
        parts = [
            np.concatenate([member(batch.images[at : at + size], training=False) for at in range(0, count, size)])
            for member in members
        ]
        logits = np.asarray(network.layers[-1]([part * (lost != i)[:, None] for i, part in enumerate(parts)]))
        scores = np.asarray(batch.classifier.code.scores(logits))
        return {"correct": Decisions(logits, scores, scores).correct(batch.labels), "lost": lost}


class WeightNoise(Measurement):
    name = "weight-noise"
    description = "Gaussian noise on every kernel, drawn anew for each batch"
    batch_size = 250

    noise: Positive = Field(default=0.5, description="Its standard deviation, over the kernel's root mean square.")

    def run(self, batch: Batch) -> Arrays:
        kernels = [(each, each.numpy()) for each in batch.classifier.network.trainable_weights if len(each.shape) > 1]
        try:
            for kernel, value in kernels:
                spread = self.noise * np.sqrt(np.mean(value**2))
                kernel.assign(value + spread * batch.rng.standard_normal(value.shape, np.float32))
            return {"correct": batch.classifier.forward(batch.images).correct(batch.labels)}
        finally:
            for kernel, value in kernels:
                kernel.assign(value)
