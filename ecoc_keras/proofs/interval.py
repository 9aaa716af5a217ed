"""The method `interval`, which proves examples by interval bound propagation."""

import numpy as np

from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.measures.measurement import Batch, Figures
from ecoc_keras.proofs.certifier import Certifier
from ecoc_keras.store.results import Arrays


class Intervals(Certifier):
    name = "interval"
    strength = 1
    description = "interval bounds: quick, and tight only on a model that was trained on them"
    revision = 3

    @property
    def passes(self) -> int:
        return 5

    def prove(self, batch: Batch) -> Arrays:
        """Return which examples are proved, and for each the number of bits that an attacker might flip."""
        code, labels = batch.classifier.code, batch.labels
        proved, lower, upper = Verifier.of(batch.classifier).prove_by_intervals(batch.images, labels, self.eps or 0)
        doubtful = ~np.where(code.signs[labels] > 0, lower > 0, upper < 0)
        return {"correct": proved, "doubtful_bits": doubtful.sum(axis=1) * (not code.decoding.joint)}

    def summarise(self, outcomes: Arrays) -> Figures:
        corrected = outcomes["correct"] & (outcomes["doubtful_bits"] > 0)
        return super().summarise(outcomes) | {"by_error_correction": int(corrected.sum())}

    @classmethod
    def details(cls, record: Figures) -> list[str]:
        if record["by_error_correction"]:
            return [
                f"{record['by_error_correction']:,} of the {record['proved']:,} proofs owe it to error correction: "
                "some bit may flip, and the class still wins."
            ]
        loose = "Intervals are loose unless a model is trained on them. Leave out --method to try tighter bounds."
        return [] if record["proved"] else [loose]
