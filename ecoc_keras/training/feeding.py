"""What the host gives the compiled loop: the images, and each epoch's order."""

import math

import numpy as np

from ecoc_keras.backend import ops
from ecoc_keras.coding.criteria import RAREST
from ecoc_keras.data.dataset import Split
from ecoc_keras.training.job import Job, Stretch
from ecoc_keras.training.objectives import Tensors
from ecoc_keras.training.state import MemberState

_BLOCK_BYTES = 2**26


def epoch_order(job: Job, member: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of indices for each step, and each image's turn. The data repeats to fill the last row."""
    plan, examples = job.plan, len(job.labels)
    rng = np.random.default_rng([job.seed, member, 2, epoch])
    needed = plan.epoch_steps * plan.batch_size
    if plan.balance == "sampling":
        rows = _balanced(job.labels, needed, rng)
    else:
        rows = np.concatenate([rng.permutation(examples) for _ in range(math.ceil(needed / examples))])[:needed]
    turns = rows + member + epoch * max(1, needed // examples) + np.arange(needed) // examples
    return rows.reshape(plan.epoch_steps, -1).astype(np.int32), turns.reshape(plan.epoch_steps, -1).astype(np.int32)


def _balanced(labels: np.ndarray, needed: int, rng: np.random.Generator) -> np.ndarray:
    """Each class about equally often."""
    counts = np.bincount(labels)
    weights = np.minimum(counts.max(), RAREST * counts)
    quotas = np.ceil(needed * weights / weights.sum()).astype(int)
    classes = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
    rows = [np.resize(rng.permutation(own), quota) for own, quota in zip(classes, quotas, strict=True)]
    return rng.permutation(np.concatenate(rows))[:needed]


def _block(job: Job, step: int) -> slice:
    """Blocks begin at fixed steps, so that the images to blend with don't depend on how an epoch is handed out."""
    length = max(1, _BLOCK_BYTES // (job.plan.batch_size * job.shown[0].nbytes))
    start = step % job.plan.epoch_steps // length * length
    return slice(start, start + length)


def stretch_towards(job: Job, member: int, state: MemberState, until: int) -> Stretch:
    """Where workers don't hold the data, a stretch ends with its block, and brings that block's images."""
    if job.resident:
        return Stretch(member, state, until)
    epoch, block = state.step // job.plan.epoch_steps, _block(job, state.step)
    needed = np.unique(epoch_order(job, member, epoch)[0][block])
    return Stretch(member, state, min(until, epoch * job.plan.epoch_steps + block.stop), job.train.take(needed))


def feed(job: Job, stretch: Stretch) -> tuple[Tensors, dict[str, np.ndarray]]:
    """The data, and arrays with a row for each step that is to be taken on it."""
    plan, step = job.plan, stretch.state.step
    epoch, first = divmod(step, plan.epoch_steps)
    steps = slice(first, first + stretch.until - step)
    rows, turns = epoch_order(job, stretch.member, epoch)
    if stretch.block is None:
        data, places = job.cache.get("data") or job.cache.setdefault("data", _on_device(job.train)), rows[steps]
    else:
        data = _on_device(stretch.block)
        places = np.searchsorted(np.unique(rows[_block(job, step)]), rows[steps]).astype(np.int32)
    eps = np.array([plan.eps_at(each) for each in range(step, stretch.until)], np.float32)
    return data | {"signs": job.signs(stretch.member).copy()}, {"rows": places, "turns": turns[steps], "eps": eps}


def in_parts(steps: dict[str, np.ndarray], parts: int) -> dict[str, np.ndarray]:
    """Each step as several of equal size. What fills up the last has a `weight` of zero."""
    count, size = steps["rows"].shape
    places = np.arange(size + -size % parts)
    wide = {name: steps[name][:, places % size] for name in ("rows", "turns")}
    wide["weight"] = np.tile(places < size, (count, 1)).astype(np.float32)
    return {name: rows.reshape(count * parts, -1) for name, rows in wide.items()} | {"eps": steps["eps"].repeat(parts)}


def _on_device(examples: Split) -> Tensors:
    labels = ops.convert_to_tensor(examples.labels.astype(np.int32))
    return {"images": ops.convert_to_tensor(examples.images[:]), "labels": labels}
