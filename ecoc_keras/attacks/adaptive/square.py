"""The Square attack (Andriushchenko et al., 2020), a random search that uses no gradient.

Each query changes one random square window of the image, and the change is kept if it raises the loss. The windows
shrink as the search goes on. Hidden gradients can't mislead it, but it makes only coarse moves.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, norm_of, per_example
from ecoc_keras.attacks.search_loop import BestPoints, Goal, Iteration, State, run_search
from ecoc_keras.backend import Tensor, ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

# The first window covers this share of the image. Its area halves after each of the shares of the queries below.
_FIRST_AREA = 0.8
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


def square_attack(
    classifier: Classifier, goal: Goal, region: Region, queries: int, rng: np.random.Generator
) -> BestPoints:
    """Maximise the goal's loss with at most `queries` forward passes for each example."""
    count, height, width, channels = region.centre.shape
    areas = _FIRST_AREA / 2.0 ** np.searchsorted(_HALVINGS, np.arange(queries) / queries, "right")
    sides = np.rint(np.sqrt(areas * height * width)).clip(1, max(1, min(height, width) - 1)).astype(np.int32)
    start, rule = (_linf_start, _linf_step) if region.norm == "linf" else (_l2_start, _l2_step)
    # All random choices are drawn here, with a column for each query, so that the compiled loop needs no generator.
    state = {
        "point": start(region, rng),
        "loss": np.full(count, -np.inf, np.float32),
        "window": _random_windows(region, sides, rng),
        "upwards": rng.integers(2, size=(count, queries, channels), dtype=bool),
    }
    schedule = {"side": sides}
    if region.norm == "l2":
        state["emptied_window"] = _random_windows(region, sides, rng)
        schedule["transposed"] = rng.random(queries) < 0.5
    return run_search(classifier, rule, goal, region, state, schedule, gradient=False)


def _linf_start(region: Region, rng: np.random.Generator) -> np.ndarray:
    """Return vertical stripes: each column of each channel is at its upper or its lower limit, at random."""
    upwards = _coin_tosses(region.centre, rng, columns=region.centre.shape[2])
    return upwards * region.upper + ~upwards * region.lower


def _linf_step(iteration: Iteration) -> State:
    """Set each channel of one window to its upper or its lower limit."""
    point, region = iteration.state["point"], iteration.region
    inside = _window(iteration, "window")[0]
    upwards = _random_choice(iteration, "upwards")[:, None, None, :]
    # If the window is at the drawn limits already, the opposite limits are tried, so that the query isn't wasted.
    would_change = ops.any(inside & (ops.where(upwards, region.upper, region.lower) != point), axis=(1, 2, 3))
    limits = ops.where(upwards == per_example(would_change), region.upper, region.lower)
    return _keep_if_better(iteration, ops.where(inside, limits, point))


def _l2_start(region: Region, rng: np.random.Generator) -> np.ndarray:
    """Tile the image with about five by five patterns of random sign and direction, scaled to fill the budget."""
    change = np.zeros_like(region.centre)
    height, width = change.shape[1:3]
    side = max(1, min(height, width) // 5)
    places = np.arange(side, dtype=np.int32)
    rows, columns = places[:, None, None], places[:, None]
    patterns = [np.asarray(_peak_and_trough(rows, columns, side, transposed)) for transposed in (False, True)]
    for top in range(0, height - side + 1, side):
        for left in range(0, width - side + 1, side):
            signs = np.where(_coin_tosses(change, rng, columns=1), 1, -1)
            change[:, top : top + side, left : left + side] = signs * patterns[rng.integers(2)]
    return region.project(region.centre + np.asarray(_scaled_to(region.eps, ops.convert_to_tensor(change))))


def _l2_step(iteration: Iteration) -> State:
    """Undo the change in one window, and spend the budget that this frees on a new pattern in another window."""
    region, scheduled = iteration.region, iteration.scheduled
    change = iteration.state["point"] - region.centre
    inside, rows, columns = _window(iteration, "window")
    emptied = _window(iteration, "emptied_window")[0]
    pattern = _peak_and_trough(rows, columns, scheduled["side"], scheduled["transposed"])
    pattern = _scaled_to(1.0, ops.where(inside, pattern, 0.0))
    signed_pattern = ops.where(_random_choice(iteration, "upwards")[:, None, None, :], pattern, -pattern)
    new_change = _scaled_to(1.0, ops.where(inside, change, 0.0)) + signed_pattern
    kept_change = ops.where(inside | emptied, 0.0, change)
    free_length = ops.sqrt(ops.maximum(region.eps**2 - norm_of(kept_change, "l2") ** 2, 0))
    return _keep_if_better(iteration, region.project(region.centre + kept_change + _scaled_to(free_length, new_change)))


def _keep_if_better(iteration: Iteration, trial: Tensor) -> State:
    """Query the model, and move each example to its trial image if that has a higher loss."""
    old = iteration.state
    trial = ops.where(iteration.index > 0, trial, old["point"])  # The first query evaluates the starting point.
    loss = iteration.evaluate(trial).loss
    better = loss > old["loss"]
    return {"point": ops.where(per_example(better), trial, old["point"]), "loss": ops.where(better, loss, old["loss"])}


def _random_windows(region: Region, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the top row and the left column of a window for each query, in the shape (examples, queries, 2).

    Each window covers a pixel that can change. Behind a `PixelRamp` most pixels can't, and a query there is wasted.
    """
    height, width = region.centre.shape[1:3]
    movable = [np.flatnonzero(mask) for mask in (region.upper > region.lower).any(axis=3)]
    covered = np.stack([rng.choice(places if len(places) else [0], len(sides)) for places in movable]).astype(np.int32)
    row_offsets, column_offsets = (rng.random((2, *covered.shape), np.float32) * sides).astype(np.int32)
    tops = (covered // width - row_offsets).clip(0, height - sides)
    lefts = (covered % width - column_offsets).clip(0, width - sides)
    return np.stack([tops, lefts], axis=2).astype(np.int16)


def _random_choice(iteration: Iteration, name: str) -> Tensor:
    """Return the random choice of this name that was drawn for the present query."""
    return ops.take(iteration.state[name], iteration.index, axis=1)


def _window(iteration: Iteration, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Return a mask of this query's window, and each pixel's row and column counted from the window's corner."""
    corner, side = ops.cast(_random_choice(iteration, name), "int32"), iteration.scheduled["side"]
    height, width = iteration.region.centre.shape[1:3]
    rows = ops.arange(height) - corner[:, 0, None]
    columns = ops.arange(width) - corner[:, 1, None]
    inside = ((rows >= 0) & (rows < side))[:, :, None, None] & ((columns >= 0) & (columns < side))[:, None, :, None]
    return inside, rows[:, :, None, None], columns[:, None, :, None]


def _peak_and_trough(rows: Tensor, columns: Tensor, side: Tensor, transposed: Tensor) -> Tensor:
    """Return a window's pattern of a peak beside a trough, since networks are sensitive to such edges."""
    # These run from nearly -1 to nearly 1 across the window.
    down = 2 * (ops.cast(rows, "float32") + 1) / (ops.cast(side, "float32") + 1) - 1
    across = 2 * (ops.cast(columns, "float32") + 1) / (ops.cast(side, "float32") + 1) - 1
    wave, hill = ops.where(transposed, across, down), ops.where(transposed, down, across)
    return ops.where(side > 1, ops.sin(math.pi * wave), 1.0) * ops.cos(math.pi / 2 * hill)


def _scaled_to(length: Tensor, change: Tensor) -> Tensor:
    """Scale each example's change to this L2 norm."""
    return change * per_example(length / ops.maximum(norm_of(change, "l2"), 1e-12))


def _coin_tosses(images: np.ndarray, rng: np.random.Generator, columns: int) -> np.ndarray:
    """Return a random boolean for each image, column and channel, in the shape (count, 1, columns, channels)."""
    return rng.random((len(images), 1, columns, images.shape[3])) < 0.5
