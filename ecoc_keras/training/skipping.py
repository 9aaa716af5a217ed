"""The same training step for less work: an example beyond the hinge on every bit has a gradient of exactly zero.

A forward pass finds the others, and only they go forward again and backward. Late in training they are few.
"""

from typing import Any

import keras
from keras import ops

from ecoc_keras import backend
from ecoc_keras.training.objectives import Objective
from ecoc_keras.training.state import MemberState

Tensor = Any
# The extra forward pass costs about a third of a step.
WORTHWHILE_SHARE = 0.6
# Few batch sizes, since oneDNN compiles kernels for each, and all divisible into a plan's pieces.
_SIZE_STEP = 8


def may_skip(objective: Objective, state: MemberState) -> bool:
    hinge = objective.activation == "tanh" and not objective.plan.robust
    # An unlearnt example's loss is about 1 at most, so a high mean loss rules out a small share of them.
    learning = bool(state.history) and state.history[-1]["loss"] < WORTHWHILE_SHARE
    # JAX would compile the step for each batch size, and a GPU gains little from small ones.
    pays = keras.backend.backend() == "tensorflow" and not backend.has_gpu()
    return hinge and objective.plan.separable and learning and pays


def skipping_step(objective: Objective, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Take the whole batch's step. Returns its loss, and the share of it that went backward."""
    learnt = ops.cast(objective(batch) == 0, "int32")
    size = learnt.shape[0]
    count = ops.maximum(size - ops.sum(learnt), 1)
    count = ops.minimum(count + -count % _SIZE_STEP, size)
    rows = ops.argsort(learnt * size + ops.arange(size))[:count]
    kept = {name: ops.take(values, rows, axis=0) for name, values in batch.items()}
    share = ops.cast(count, "float32") / size
    return objective.step(kept, ops.full((count,), share)), share
