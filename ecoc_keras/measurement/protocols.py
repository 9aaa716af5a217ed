"""The two protocols by which the paper's columns can be measured.

- "supplement" follows the paper's supplement, and is the default.
- "released" follows the attack script that the authors released. That script decodes the logits without the tanh, lets
  an ensemble's unused codewords compete with the real classes, and has other settings for each attack.

A measurement that offers both has the fields `protocol`, `tanh` and `spare_codewords`. The protocol is not stored with
a result. It only fills in the settings that the user didn't give.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ecoc_keras.coding.codes import Code
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Measurement
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.models.architectures.released import spare_rows

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

PaperProtocol = Literal["supplement", "released"]

# These are the types of the three fields.
ProtocolSetting = Annotated[
    PaperProtocol | None,
    Field(
        exclude=True,
        description="Follow the paper's supplement, or the attack script that its authors released. "
        "Default: supplement.",
    ),
]
TanhSetting = Annotated[
    bool | None, Field(description="With --no-tanh, logits are decoded without the tanh, as in the authors' script.")
]
SpareCodewordsSetting = Annotated[
    bool | None, Field(description="Let the codewords that no class uses compete too, as in the authors' script.")
]

# A setting with one of these values is stored as not given, so that giving it finds the same stored result.
_SUPPLEMENT_SETTINGS = {"tanh": True, "spare_codewords": False, "true_labels": True, "centre": 0.0}


def apply_protocol[M: Measurement](measurement: M, subject: Subject, released: dict[str, Any]) -> M:
    """Return a copy of the measurement in which its `protocol` is replaced by the settings that it stands for.

    The protocol "released" follows the paper's attack script: it decodes without the tanh, lets unused codewords
    compete, and gives other fields the values in `released`. Settings that change nothing become None, so that giving
    them finds the same stored result.
    """
    given = dict(measurement)
    if given["spare_codewords"] and not len(spare_rows(subject.code)):
        raise EcocError(
            "This model's code has no spare codewords. Only a model from `train --architecture released` has them. "
            "Drop --spare-codewords."
        )
    if given["protocol"] == "released":
        is_ensemble = subject.run is not None and len(subject.run.facts.settings.member_bits) > 1
        has_spares = is_ensemble and len(spare_rows(subject.code)) > 0
        measurement = measurement.filled(tanh=False, spare_codewords=has_spares, **released)
    settings = dict(measurement)
    without_effect = [name for name, value in _SUPPLEMENT_SETTINGS.items() if settings.get(name) == value]
    if settings["tanh"] is False and subject.code.activation != "tanh":
        without_effect.append("tanh")
    return measurement.but(protocol=None, **dict.fromkeys(without_effect))


@dataclass(frozen=True)
class ScriptDecoder:
    """The ways in which the settings ask to decode like the authors' script, and not like the model itself."""

    without_tanh: bool
    spare_codewords: bool

    @classmethod
    def of(cls, tanh: bool | None, spare_codewords: bool | None) -> ScriptDecoder:
        """Return the decoder that a measurement's two fields ask for."""
        return cls(without_tanh=tanh is False, spare_codewords=bool(spare_codewords))

    @property
    def differs_from_models_own(self) -> bool:
        return self.without_tanh or self.spare_codewords

    def applied_to(self, batch: Batch) -> Batch:
        """Return the batch with a classifier that has the same network and this decoder."""
        if not self.differs_from_models_own:
            return batch
        # Equal decoders share the classifier that `kept` stores, so that it is compiled only once.
        return replace(batch, classifier=batch.classifier.kept(self))

    def __call__(self, classifier: Classifier) -> Classifier:
        code = classifier.code
        matrix = np.vstack([code.matrix, spare_rows(code)]) if self.spare_codewords else code.matrix
        return classifier.decoded_by(Code(matrix, "identity" if self.without_tanh else code.decoding))
