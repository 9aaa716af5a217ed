"""What a worker needs to train a run's members. Importing this doesn't start Keras."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_keras.backend import Model
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.dataset import Split
from ecoc_keras.models.architecture import Member
from ecoc_keras.parallel.tasks import Shared
from ecoc_keras.training.plan import Method, Plan
from ecoc_keras.training.state import MemberState

_PIECES = 4
_SHOWN_EXAMPLES, _SHOWN_BYTES = 1000, 2**25
# A data set up to this size stays with each worker, on its device. A larger one passes through in blocks of steps.
_RESIDENT_BYTES = 2**29


class Job(Shared):
    """What all members of a run have in common."""

    def __init__(
        self, plan: Plan, method: Method, code: Code, seed: int, train: Split, validation: Split | None = None
    ) -> None:
        super().__init__()
        self.plan, self.method, self.code, self.seed = plan, method, code, seed
        self.train, self.validation, self.labels = train, validation, train.labels
        self.resident = train.images.nbytes <= _RESIDENT_BYTES
        self.shown = train.images[: min(_SHOWN_EXAMPLES, _SHOWN_BYTES // train.images[0].nbytes)]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({} if self.resident else {"train": None})

    def signs(self, member: int) -> np.ndarray:
        """The member's columns of the code."""
        first = 0 if self.plan.whole else sum(self.plan.member_bits[:member])
        return self.code.signs[:, first : first + self.plan.member_bits[member]]

    def new_member(self, index: int) -> Model:
        member = Member(self.shown.shape[1:], self.plan.member_bits[index], index, self.seed, self.shown)
        return self.method.architecture.build(member)

    def trained_member(self, index: int, weights: list[np.ndarray]) -> Model:
        member = self.new_member(index)
        member.set_weights(weights)
        return member

    @property
    def pieces(self) -> int:
        """Parts of a batch that can run side by side with the same gradient."""
        pays = self.method.architecture.runs_best_in_pieces and not self.method.objective.robust
        return _PIECES if pays and self.plan.batch_size % _PIECES == 0 and self.plan.batch_size >= 100 else 1


@dataclass(frozen=True, eq=False)
class Stretch:
    """Take `member` from `state` up to step `until`, which lies within the same epoch."""

    member: int
    state: MemberState
    until: int
    block: Split | None = None  # the images, where the job doesn't hold them
