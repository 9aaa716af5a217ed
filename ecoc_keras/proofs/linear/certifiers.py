"""The methods `linear` and `branch`, which give every example the same budget."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from ecoc_keras.limits import MOST_NEURONS
from ecoc_keras.measures.measurement import Batch
from ecoc_keras.proofs.certifier import Certifier
from ecoc_keras.proofs.interval import Intervals
from ecoc_keras.proofs.interval.certifier import bounds_of
from ecoc_keras.settings import Count, Whole
from ecoc_keras.store.results import Arrays

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier
    from ecoc_keras.proofs.linear.network import Network


def _network(classifier: "Classifier") -> "Network":
    from ecoc_keras.proofs.linear.network import Network

    return Network(classifier.kept(bounds_of), classifier.code)


class Linear(Certifier):
    name = "linear"
    strength = 2
    description = "linear bounds with optimised slopes (CROWN), where intervals fail"
    batch_size = 250

    steps: Whole = Field(default=30, description="Of optimising the slopes; 0 is plain CROWN. [default: 30]")
    neurons: Annotated[Count, Field(le=MOST_NEURONS)] | None = Field(
        default=None, description="The most to keep in doubt. [default: by the network's size]"
    )

    @property
    def passes(self) -> int:
        return 200

    @property
    def budget(self) -> int:
        return 0

    def proofs(self, batch: Batch, rows: np.ndarray) -> Iterator[tuple[int, str]]:
        """Each of these rows in turn, with the method that proved it, or ""."""
        from ecoc_keras.proofs.interval.ranges import pixel_box
        from ecoc_keras.proofs.linear.proving import prove

        effort: dict[str, Any] = {"steps": self.steps, "budget": self.budget, "neurons": self.neurons}
        for place, row in enumerate(rows if self.eps else ()):
            batch.report(f"linear bounds, {len(rows) - place} left")
            network, image = batch.classifier.kept(_network), batch.images[[row]]
            [lower], [upper] = network.input_box(pixel_box(image, np.float32(self.eps)))
            [logits] = batch.classifier.forward(image).logits
            yield row, prove(network, (lower, upper), logits, batch.labels[row], **effort)

    def prove(self, batch: Batch) -> Arrays:
        proved = Intervals(eps=self.eps).prove(batch)["correct"]
        left = np.flatnonzero(~proved & batch.classifier.forward(batch.images).correct(batch.labels))
        proved[[row for row, method in self.proofs(batch, left) if method]] = True
        return {"correct": proved}


class Branch(Linear):
    name = "branch"
    strength = 3
    description = "branch and bound, where linear bounds fail too"

    subproblems: Whole = Field(default=2000, description="The most that one example may be cut into. [default: 2000]")

    @property
    def budget(self) -> int:
        return self.subproblems
