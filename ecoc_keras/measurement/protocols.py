"""The authors' attack script measures otherwise than their supplement says, and with another decoder."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from ecoc_keras.coding.codes import Code, spare_rows
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Measurement
from ecoc_keras.measurement.subject import Subject

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

Protocol = Literal["supplement", "released"]
# These are left out of a result's settings, as they were before there was a choice.
_SUPPLEMENTS = {"tanh": True, "spare_codewords": False, "true_labels": True, "centre": 0.0}


@dataclass(frozen=True)
class _Redecoded:
    tanh: bool
    spare_codewords: bool

    def __call__(self, classifier: Classifier) -> Classifier:
        code = classifier.code
        matrix = np.vstack([code.matrix, spare_rows(code)]) if self.spare_codewords else code.matrix
        return classifier.decoded_by(Code(matrix, code.decoding if self.tanh else "identity"))


class Conventional(Measurement):
    """One of the paper's columns. A protocol only fills in the settings that aren't given."""

    protocol: Protocol | None = Field(
        default=None, exclude=True, description="released follows the authors' attack script. [default: supplement]"
    )
    tanh: bool | None = Field(default=None, description="--no-tanh decodes the logits as they are.")
    spare_codewords: bool | None = Field(default=None, description="Let the released code's unused rows compete.")

    def as_released(self, subject: Subject) -> dict[str, Any]:
        ensemble = subject.run is not None and len(subject.run.facts.settings.member_bits) > 1
        return {"tanh": False, "spare_codewords": ensemble and len(spare_rows(subject.code)) > 0}

    def suited(self, subject: Subject) -> Self:
        if self.spare_codewords and not len(spare_rows(subject.code)):
            raise EcocError(
                "This model's code has no spare codewords. Only that of `train --architecture released` has. "
                "Drop --spare-codewords."
            )
        chosen = super().suited(subject)
        chosen = chosen.filled(**chosen.as_released(subject)) if self.protocol == "released" else chosen
        usual = [name for name, value in _SUPPLEMENTS.items() if getattr(chosen, name, None) == value]
        usual += ["tanh"] if chosen.tanh is False and subject.code.activation != "tanh" else []
        return chosen.but(protocol=None, **dict.fromkeys(usual))

    @property
    def redecodes(self) -> bool:
        return self.tanh is False or bool(self.spare_codewords)

    def as_decoded(self, batch: Batch) -> Batch:
        """With the decoder that the settings ask for."""
        chosen = _Redecoded(self.tanh is not False, bool(self.spare_codewords))
        return replace(batch, classifier=batch.classifier.kept(chosen)) if self.redecodes else batch
