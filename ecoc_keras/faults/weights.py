"""The accuracy on the test set when the model itself is damaged, as by faulty hardware."""

import numpy as np
from pydantic import Field

from ecoc_keras import limits
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.measurement.base import Batch, Measurement, Summary
from ecoc_keras.measurement.statistics import share
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.settings import Positive, Share
from ecoc_keras.store.results import Arrays


class LostMember(Measurement):
    """The accuracy of an ensemble when one member gives no answer. The code's other bits must make up for it."""

    name = "lost-member"
    description = "accuracy when one random member's logits are set to zero for each image"

    def run(self, batch: Batch) -> Arrays:
        """Classify each image with the logits of one randomly chosen member of the ensemble set to zero."""
        from ecoc_keras.models.building import split_members

        network, count = batch.classifier.network, len(batch.labels)
        members = split_members(network)
        if len(members) == 1:
            raise UnsuitedModelError(
                "A single network has no member to lose. Train it with --members, or leave out lost-member."
            )
        lost = batch.rng.integers(len(members), size=count)
        size = limits.fit_batch(200, batch.classifier.working_size)
        member_logits = []
        for index, member in enumerate(members):
            batches = [member(batch.images[start : start + size], training=False) for start in range(0, count, size)]
            member_logits.append(np.concatenate(batches) * (lost != index)[:, None])
        logits = np.asarray(network.layers[-1](member_logits))  # The last layer joins the members' logits.
        return {"correct": Decisions.of_logits(logits, batch.classifier.code).correct(batch.labels), "lost": lost}


class WeightNoise(Measurement):
    """The accuracy when Gaussian noise is added to every kernel. The weights are restored after each batch."""

    name = "weight-noise"
    description = "accuracy with Gaussian noise on every kernel, drawn anew for each batch"
    batch_size = 250

    noise: Positive = Field(
        default=0.5, description="The noise's standard deviation, as a share of each kernel's root mean square."
    )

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


class RandomFlips(Measurement):
    """The accuracy when the kernels are held in 8 bits, and each of those bits may flip by chance."""

    name = "random-flips"
    description = "accuracy with 8-bit kernels in which random bits are flipped, drawn anew for each batch"
    # One draw of the flips can be far worse than the next, so many small batches tell more than a few large ones.
    batch_size = 25

    rate: Share = Field(
        default=1e-3, description="The chance that each bit is flipped. With 0, the kernels are only rounded to 8 bits."
    )

    def run(self, batch: Batch) -> Arrays:
        from ecoc_keras.graphs.quantised import BITS_PER_WEIGHT, flip_bits

        network = batch.classifier.quantised()
        levels, bits = network.levels.copy(), BITS_PER_WEIGHT * len(network.levels)
        flip_bits(levels, batch.rng.choice(bits, batch.rng.binomial(bits, self.rate), replace=False))
        decisions = Decisions.of_logits(network.logits(levels, batch.images), batch.classifier.code)
        return {"correct": decisions.correct(batch.labels), "starts_a_draw": np.arange(len(batch.labels)) == 0}

    def summarise(self, outcomes: Arrays) -> Summary:
        # The images of a batch share their faults, so the interval counts the draws and not the images.
        return share(outcomes["correct"], outcomes["starts_a_draw"].cumsum() if self.rate else outcomes.get("groups"))
