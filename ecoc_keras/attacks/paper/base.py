"""What the paper's attacks share: each can follow the authors' released script in place of the paper's supplement.

The script attacks and judges the model through another decoder (see `measurement.protocols`). Such a result stores
two sets of outcomes. The script's have the prefix "scripts_", and give the figure in the paper's column. The plain ones
are by the model's own decoder, and only their mistakes count in the robust accuracy.
"""

from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from ecoc_keras import backend
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.measurement.base import Batch, Summary
from ecoc_keras.measurement.protocols import (
    ProtocolSetting,
    ScriptDecoder,
    SpareCodewordsSetting,
    TanhSetting,
    apply_protocol,
)
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.store.results import Arrays

COLUMN_LEGEND = "accuracy under this attack alone, as in the paper"
# The attacks that take labels have a field `true_labels` of this type.
TrueLabelsSetting = Annotated[
    bool | None,
    Field(description="With --no-true-labels, attack the model's own predictions, as the authors' script does."),
]
_SCRIPT_PREFIX = "scripts_"
_SCRIPT_OUTCOMES = ("correct", "clean_correct", "confidence", "l2")


class PaperAttack(BaseAttack):
    """One of the attacks in the paper's tables."""

    protocol: ProtocolSetting = None
    tanh: TanhSetting = None
    spare_codewords: SpareCodewordsSetting = None

    def released_settings(self, subject: Subject) -> dict[str, Any]:
        """Return the values that the authors' script gives to this attack's own fields."""
        return {}

    def suited(self, subject: Subject) -> Self:
        attack = super().suited(subject)
        return apply_protocol(attack, subject, attack.released_settings(subject))

    @property
    def script_decoder(self) -> ScriptDecoder:
        return ScriptDecoder.of(self.tanh, self.spare_codewords)

    def run(self, batch: Batch) -> Arrays:
        """Attack and judge the batch, in the way of the paper's released attack script if the settings ask for that.

        That script may use another decoder, and may attack the predicted labels in place of the true ones. Its outcomes
        are then stored under a prefix, beside those by the model's own decoder.
        """
        attacks_predictions = getattr(self, "true_labels", None) is False
        if not self.script_decoder.differs_from_models_own and not attacks_predictions:
            return super().run(batch)
        script_batch = self.script_decoder.applied_to(batch)
        labels = script_batch.classifier.forward(batch.images).predicted if attacks_predictions else batch.labels
        found = self.search(replace(script_batch, images=batch.images.copy(), labels=labels.copy()))
        # Unlike `judge`, the script looks only at where the attack ends. So attacking a wrong prediction can mend it.
        by_script = self.classify(script_batch, found)
        outcomes = self.judge(batch, found) | {_SCRIPT_PREFIX + name: by_script[name] for name in _SCRIPT_OUTCOMES}
        if self.spare_codewords:
            outcomes["spare"] = by_script["predicted"] >= batch.classifier.code.classes
        return outcomes

    def column_figures(self, outcomes: Arrays) -> Summary:
        """Return what the paper's column reports about one set of outcomes. By default that is the accuracy."""
        return super().summarise(outcomes)

    def summarise(self, outcomes: Arrays) -> Summary:
        """Return the figures of this attack's column in the paper's tables.

        The authors' attack script may decode differently from the model. The figures are then the script's, and
        "own_decoder" is the accuracy by the model's own decoder. "spare" counts the images that were decoded as a
        codeword that belongs to no class.
        """
        summary = self.column_figures(as_reported(outcomes))
        if self.script_decoder.differs_from_models_own:
            summary["own_decoder"] = self.column_figures(outcomes)["accuracy"]
        if self.spare_codewords:
            summary["spare"] = int(np.sum(outcomes["spare"]))
        return summary

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        lines = []
        if "own_decoder" in record:
            lines.append(f"The same images by the model's own decoder: {record['own_decoder']:.2%}")
        if "spare" in record:
            lines.append(f"Images that were decoded as a spare codeword: {record['spare']:,}")
        return [*lines, *super().details(record)]


def as_reported(outcomes: Arrays) -> Arrays:
    """Return the outcomes from which a table's figure is computed.

    If the attack was also judged as the authors' script judges it, those outcomes replace ours of the same names.
    """
    stored = [name for name in _SCRIPT_OUTCOMES if _SCRIPT_PREFIX + name in outcomes]
    return outcomes | {name: outcomes[_SCRIPT_PREFIX + name] for name in stored}


def cleverhans() -> ModuleType:
    """Return the module `cleverhans3`. It is imported this late because it starts TensorFlow."""
    backend.require_tensorflow("CleverHans", "Install it and set KERAS_BACKEND=tensorflow, or use the adaptive attack.")
    return import_module("ecoc_keras.attacks.paper.cleverhans3")
