"""The methods `linear` and `branch`, which give every example the same budget."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.limits import MOST_NEURONS
from ecoc_keras.measures.measurement import Batch
from ecoc_keras.proofs.certifier import Certifier
from ecoc_keras.proofs.interval import Intervals
from ecoc_keras.settings import Count, Whole
from ecoc_keras.store.results import Arrays


class LinearCertifier(Certifier):
    name = "linear"
    strength = 2
    description = "linear bounds with optimised slopes (CROWN), where intervals fail"
    revision = 2
    batch_size = 250

    steps: Whole = Field(
        default=30,
        description="How often to improve the slopes. With 0, the bounds are plain CROWN. [default: 30]",
    )
    neurons: Annotated[Count, Field(le=MOST_NEURONS)] | None = Field(
        default=None,
        description="The most neurons to bound tightly in each example. [default: by the network's size]",
    )

    @property
    def passes(self) -> int:
        return 200

    @property
    def budget(self) -> int:
        """The most parts that branching may cut one example into."""
        return 0

    def proofs(self, batch: Batch, rows: np.ndarray) -> Iterator[tuple[int, str]]:
        """Try these rows of the batch in turn. Yield each with the method that proved it, or with "" if none did."""
        if not self.eps:
            return
        verifier = Verifier.of(batch.classifier)
        for place, row in enumerate(rows):
            batch.report(f"linear bounds, {len(rows) - place} left")
            image, label = batch.images[row], batch.labels[row]
            method = verifier.prove_by_linear_bounds(
                image, label, self.eps, steps=self.steps, subproblems=self.budget, neurons=self.neurons
            )
            yield row, method

    def prove(self, batch: Batch) -> Arrays:
        proved = Intervals(eps=self.eps).prove(batch)["correct"]
        left = np.flatnonzero(~proved & batch.classifier.forward(batch.images).correct(batch.labels))
        proved[[row for row, method in self.proofs(batch, left) if method]] = True
        return {"correct": proved}


class BranchCertifier(LinearCertifier):
    name = "branch"
    strength = 3
    description = "branch and bound, where linear bounds fail too"

    subproblems: Whole = Field(
        default=2000, description="The most parts that branching may cut one example into. [default: 2000]"
    )

    @property
    def budget(self) -> int:
        return self.subproblems
