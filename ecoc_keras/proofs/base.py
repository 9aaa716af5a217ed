"""The base class of all certifiers. It tries to refute each proof before it counts it."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from ecoc_keras import backend
from ecoc_keras.bounds.verifier import finds_mistake
from ecoc_keras.errors import EcocError, UnsuitedModelError
from ecoc_keras.measurement.base import Batch, Measurement, Selection, Summary
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import PixelChange, without_none
from ecoc_keras.store.records import Evidence
from ecoc_keras.store.results import Arrays, ResultKey

RESULT_KIND = "certify"  # The results of all certifiers are stored under this one name.
DEFAULT_METHOD = "auto"


class Certifier(Measurement):
    """Proves that no image within `eps` (L-inf) of an example is misclassified.

    A subclass needs a `name` and `prove`, and its fields are its settings. Each proved image is then run through the
    model, as it is and at a random corner of the budget. If the model gets one wrong, there is no figure at all.

    Attributes:
        eps: The most that any pixel may change. By the time that `prove` is called, it holds the run's default if the
            user gave none.

    >>> class AtZero(Certifier):
    ...     name = "at-zero"
    ...     def prove(self, batch):
    ...         return (self.eps == 0) & (batch.classifier.predict(batch.images) == batch.labels)
    """

    kind = "method"
    home = "ecoc_keras.proofs"
    measure = "certified accuracy"
    evidence: ClassVar[Evidence | None] = "proofs"
    needs_fixed_answers = True
    adds_a_column = False
    missing_note = "Not certified."
    # A table shows the method of the highest strength. Ours have 1 to 4, and one of your own comes before them.
    strength: ClassVar[int] = 5

    norm: Literal["linf"] = Field(default="linf", description="Smoothing uses l2, and other methods use linf.")
    eps: PixelChange | None = None

    @classmethod
    def result_kind(cls) -> str:
        return RESULT_KIND

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Measurement:
        settings = without_none(options)
        return Certifier.of(settings.pop("method", DEFAULT_METHOD), **settings)

    def prove(self, batch: Batch) -> np.ndarray | Arrays:
        """Return whether each example is proved, as booleans of shape (count,).

        To store more about each example, return a dict of arrays that has those booleans under "correct".
        """
        raise NotImplementedError

    def suited(self, subject: Subject) -> Self:
        return self.filled(eps=subject.budget(self.norm))

    def key(self, selection: Selection) -> ResultKey:
        settings = {"method": self.name} | self.to_json() | selection.settings
        return ResultKey(RESULT_KIND, self.revision, settings, self.user_code())

    def run(self, batch: Batch) -> Arrays:
        """Call `prove`, and refuse the model if a quick search finds a mistake on an image that was proved."""
        with backend.full_precision():
            found: Any = self.prove(batch)
            outcomes = found if isinstance(found, dict) else {"correct": np.asarray(found)}
            proved = outcomes["correct"]
            if proved.dtype != bool or proved.shape != batch.labels.shape:
                raise EcocError(f"{self.title()} must return True or False for each example of the batch.")
            if finds_mistake(batch.classifier, batch.images[proved], batch.labels[proved], self.eps or 0, batch.rng):
                raise UnsuitedModelError(
                    f"{self.title()} proved an image that the model gets wrong, so it doesn't understand this model "
                    "and gives no figure. Use the adaptive attack instead."
                )
        return outcomes

    def summarise(self, outcomes: Arrays) -> Summary:
        return share_of(outcomes, outcomes["correct"]) | {"proved": int(outcomes["correct"].sum())}
