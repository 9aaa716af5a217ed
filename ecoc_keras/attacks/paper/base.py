"""An attack of the paper's table, which may follow the authors' script in what it aims at and how it is judged."""

from dataclasses import replace

import numpy as np

from ecoc_keras.attacks.base import Perturbation
from ecoc_keras.measurement.base import Batch, Summary
from ecoc_keras.measurement.protocols import Conventional
from ecoc_keras.store.results import Arrays

ALONE = "accuracy under this attack alone, as in the paper"
_SCRIPTS = "scripts_"
_VERDICT = ("correct", "clean_correct", "confidence", "l2")


def as_reported(outcomes: Arrays) -> Arrays:
    """The outcomes behind a column's figure. Only the plain ones, by the model's own decoder, count as mistakes."""
    return outcomes | {name: outcomes[_SCRIPTS + name] for name in _VERDICT if _SCRIPTS + name in outcomes}


class PaperAttack(Conventional, Perturbation):
    @property
    def attacks_predictions(self) -> bool:
        return False

    def run(self, batch: Batch) -> Arrays:
        if not self.redecodes and not self.attacks_predictions:
            return super().run(batch)
        theirs = self.as_decoded(batch)
        labels = theirs.classifier.forward(batch.images).predicted if self.attacks_predictions else batch.labels
        found = self.search(replace(theirs, images=batch.images.copy(), labels=labels.copy()))
        # The script looks only at where the attack ends, so an attack on a wrong prediction may mend it.
        verdict = Perturbation.judge(self, theirs, found)
        spare = {"spare": verdict["predicted"] >= batch.classifier.code.classes} if self.spare_codewords else {}
        return self.judge(batch, found) | {_SCRIPTS + name: verdict[name] for name in _VERDICT} | spare

    def figures(self, outcomes: Arrays) -> Summary:
        return super().summarise(outcomes)

    def summarise(self, outcomes: Arrays) -> Summary:
        own = {"own_decoder": self.figures(outcomes)["accuracy"]} if self.redecodes else {}
        spare = {"spare": int(np.sum(outcomes["spare"]))} if self.spare_codewords else {}
        return self.figures(as_reported(outcomes)) | own | spare

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        lines = []
        if "own_decoder" in record:
            lines.append(f"The same images by the model's own decoder: {record['own_decoder']:.2%}")
        if "spare" in record:
            lines.append(f"Read as a spare codeword: {record['spare']:,}")
        return [*lines, *super().details(record)]
