"""What the training loop is fed: the examples, and the order in which each epoch shows them.

Importing this module doesn't start Keras, since the process that hands out tasks may never need it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_keras.backend import Model, Tensor, ops
from ecoc_keras.coding.criteria import MAX_IMBALANCE
from ecoc_keras.data.dataset import Split
from ecoc_keras.models.architecture import Member
from ecoc_keras.parallel.tasks import Shared
from ecoc_keras.training.checkpoints import TrainingState
from ecoc_keras.training.config import TrainingConfig

# Training images up to this size are sent to each worker once, and stay on its device.
_RESIDENT_BYTES = 2**29
# More images than that are sent with the tasks, in blocks of about this size.
_BLOCK_BYTES = 2**26
# An architecture may look at this many images to initialise its weights, or at fewer if they exceed this size.
_SAMPLE_IMAGES, _SAMPLE_BYTES = 1000, 2**25
# Where it is faster, a batch of at least this many images is cut into this many pieces that run side by side.
_LEAST_BATCH_FOR_PIECES, _PIECES = 100, 4


@dataclass(frozen=True, eq=False)
class StepRange:
    """The argument of one training task: take a member from its `state` up to step `until` of the same epoch.

    Attributes:
        member: The member's index.
        state: The state to start from.
        until: The step to stop at, counted over all epochs.
        block: The images that these steps need, if workers don't hold all of them.
    """

    member: int
    state: TrainingState
    until: int
    block: Split | None = None


class TrainingInputs(Shared):
    """The config and the examples that all members of a run share. Each worker is sent them once.

    Attributes:
        is_resident: Whether workers hold all training images. If not, a worker's copy has None for `train`.
        sample: The first few training images.
    """

    def __init__(self, config: TrainingConfig, train: Split, validation: Split | None = None) -> None:
        super().__init__()
        self.config, self.train, self.validation, self.labels = config, train, validation, train.labels
        self.is_resident = train.images.nbytes <= _RESIDENT_BYTES
        self.sample = train.images[: min(_SAMPLE_IMAGES, _SAMPLE_BYTES // train.images[0].nbytes)]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({} if self.is_resident else {"train": None})

    def new_member(self, index: int) -> Model:
        """Build the network that is trained for this member, with its initial weights."""
        member = Member(self.sample.shape[1:], self.config.member_bits[index], index, self.config.seed, self.sample)
        return self.config.architecture.build(member)

    def trained_member(self, index: int, weights: list[np.ndarray]) -> Model:
        """Build the member's network as it is saved, from the weights that training reached."""
        network = self.new_member(index)
        network.set_weights(weights)
        return network

    @property
    def pieces(self) -> int:
        """The number of pieces of a batch that should run side by side on separate cores, if the network allows it."""
        config = self.config
        is_faster = config.architecture.runs_best_in_pieces and not config.objective.robust
        can_be_cut = config.batch_size % _PIECES == 0 and config.batch_size >= _LEAST_BATCH_FOR_PIECES
        return _PIECES if is_faster and can_be_cut else 1

    def step_range(self, member: int, state: TrainingState, until: int) -> StepRange:
        """Return a task's steps up to `until`, with the block of images for them if workers don't hold all images.

        In that case the steps end early if the block does.
        """
        if self.is_resident:
            return StepRange(member, state, until)
        epoch, block = state.step // self.config.epoch_steps, self._block_of(state.step)
        rows, _ = self._epoch_order(member, epoch)
        until = min(until, epoch * self.config.epoch_steps + block.stop)
        return StepRange(member, state, until, self.train.take(np.unique(rows[block])))

    def feed(self, steps: StepRange) -> tuple[dict[str, Tensor], dict[str, np.ndarray]]:
        """Return the two arguments of the compiled loop for these steps.

        Returns:
            The data, which has `images`, `labels` and the member's `signs`; and a schedule with a row for each step.
            The schedule has the `rows` of the data that make up each batch, their `turns` (which count each image's
            uses, for alternating flips), and the budget `eps`.
        """
        start = steps.state.step
        epoch, first = divmod(start, self.config.epoch_steps)
        wanted = slice(first, first + steps.until - start)
        rows, turns = self._epoch_order(steps.member, epoch)
        if steps.block is None:
            if "data" not in self.cache:
                self.cache["data"] = _on_device(self.train)
            data, batches = self.cache["data"], rows[wanted]
        else:
            data, rows_in_block = _on_device(steps.block), np.unique(rows[self._block_of(start)])
            batches = np.searchsorted(rows_in_block, rows[wanted]).astype(np.int32)
        eps = np.array([self.config.eps_at(step) for step in range(start, steps.until)], np.float32)
        signs = self.config.member_signs(steps.member).copy()
        return data | {"signs": signs}, {"rows": batches, "turns": turns[wanted], "eps": eps}

    def _epoch_order(self, member: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the data in each batch, and their turns, both of shape (epoch_steps, batch_size).

        The data is repeated as often as it takes to fill the epoch. An image's turn goes up by one with each pass over
        the data, which lets the augmentation mirror it every second time.
        """
        config, examples = self.config, len(self.labels)
        rng = np.random.default_rng([config.seed, member, 2, epoch])
        needed = config.epoch_steps * config.batch_size
        if config.balance == "sampling":
            rows = _balanced_rows(self.labels, needed, rng)
        else:
            rows = np.concatenate([rng.permutation(examples) for _ in range(math.ceil(needed / examples))])[:needed]
        turns = rows + member + epoch * max(1, needed // examples) + np.arange(needed) // examples
        shape = (config.epoch_steps, config.batch_size)
        return rows.reshape(shape).astype(np.int32), turns.reshape(shape).astype(np.int32)

    def _block_of(self, step: int) -> slice:
        """Return the steps of the epoch whose images are sent to a worker in one block with this step's.

        Images are blended with others of their block. Blocks therefore begin at fixed steps, so that the weights don't
        depend on how an epoch is divided into tasks.
        """
        length = max(1, _BLOCK_BYTES // (self.config.batch_size * self.sample[0].nbytes))
        start = step % self.config.epoch_steps // length * length
        return slice(start, start + length)


def _balanced_rows(labels: np.ndarray, needed: int, rng: np.random.Generator) -> np.ndarray:
    """Draw this many rows, with each class about equally often.

    An image of a rare class is drawn at most about `MAX_IMBALANCE` times as often as one of the commonest class.
    """
    counts = np.bincount(labels)
    weights = np.minimum(counts.max(), MAX_IMBALANCE * counts)
    quotas = np.ceil(needed * weights / weights.sum()).astype(int)
    classes = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
    rows = [np.resize(rng.permutation(own), quota) for own, quota in zip(classes, quotas, strict=True)]
    return rng.permutation(np.concatenate(rows))[:needed]


def _on_device(examples: Split) -> dict[str, Tensor]:
    labels = ops.convert_to_tensor(examples.labels.astype(np.int32))
    return {"images": ops.convert_to_tensor(examples.images[:]), "labels": labels}
