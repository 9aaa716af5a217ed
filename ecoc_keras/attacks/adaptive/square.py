"""Random search over square patches (Square attack; Andriushchenko et al., 2020). It uses no gradient."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.attacks.region import Region, per_example, size
from ecoc_keras.attacks.search_loop import Best, Goal, State, Turn, search
from ecoc_keras.backend import Tensor, ops

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_FIRST_SHARE = 0.8
# The patch's area halves at each of these shares of the queries.
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


def square(classifier: Classifier, goal: Goal, region: Region, queries: int, rng: np.random.Generator) -> Best:
    count, height, width, channels = region.centre.shape
    shares = _FIRST_SHARE / 2.0 ** np.searchsorted(_HALVINGS, np.arange(queries) / queries, "right")
    sides = np.rint(np.sqrt(shares * height * width)).clip(1, max(1, min(height, width) - 1)).astype(np.int32)
    start, rule = (_stripes, _move_to_corner) if region.norm == "linf" else (_bumps, _move_mass)
    state = {"point": start(region, rng), "value": np.full(count, -np.inf, np.float32)}
    state |= {
        "corner": _corners(region, sides, rng),
        "up": rng.integers(2, size=(count, queries, channels), dtype=bool),
    }
    plan = {"side": sides}
    if region.norm == "l2":
        state["emptied"], plan["turned"] = _corners(region, sides, rng), rng.random(queries) < 0.5
    return search(classifier, rule, goal, region, state, plan, gradient=False)


def _corners(region: Region, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each patch covers a pixel that can change: behind a ramp, most can't, and a query elsewhere would be wasted."""
    height, width = region.centre.shape[1:3]
    free = (np.flatnonzero(movable) for movable in (region.upper > region.lower).any(axis=3))
    pixels = np.stack([rng.choice(places if len(places) else [0], len(sides)) for places in free]).astype(np.int32)
    offsets = (rng.random((2, *pixels.shape), np.float32) * sides).astype(np.int32)
    ends = zip((pixels // width, pixels % width), offsets, (height, width), strict=True)
    return np.stack([(place - offset).clip(0, length - sides) for place, offset, length in ends], axis=2).astype(
        np.int16
    )


def _now(turn: Turn, name: str) -> Tensor:
    return ops.take(turn.state[name], turn.index, axis=1)


def _window(turn: Turn, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Its mask, and each row's and each column's place in it."""
    corner, side = ops.cast(_now(turn, name), "int32"), turn.plan["side"]
    rows, columns = (ops.arange(turn.region.centre.shape[axis + 1]) - corner[:, axis, None] for axis in (0, 1))
    inside = ((rows >= 0) & (rows < side))[:, :, None, None] & ((columns >= 0) & (columns < side))[:, None, :, None]
    return inside, rows[:, :, None, None], columns[:, None, :, None]


def _kept_if_better(turn: Turn, trial: Tensor) -> State:
    trial = ops.where(turn.index > 0, trial, turn.state["point"])
    value = turn.read(trial).value
    better = value > turn.state["value"]
    return {
        "point": ops.where(per_example(better), trial, turn.state["point"]),
        "value": ops.where(better, value, turn.state["value"]),
    }


def _coins(images: np.ndarray, rng: np.random.Generator, width: int = 1) -> np.ndarray:
    return rng.random((len(images), 1, width, images.shape[3])) < 0.5


def _stripes(region: Region, rng: np.random.Generator) -> np.ndarray:
    up = _coins(region.centre, rng, region.centre.shape[2])
    return up * region.upper + ~up * region.lower


def _move_to_corner(turn: Turn) -> State:
    """Push one patch of each channel all the way up or down."""
    point, region, inside = turn.state["point"], turn.region, _window(turn, "corner")[0]
    up = _now(turn, "up")[:, None, None, :]
    changes = ops.any(inside & (ops.where(up, region.upper, region.lower) != point), axis=(1, 2, 3))
    return _kept_if_better(
        turn, ops.where(inside, ops.where(up == per_example(changes), region.upper, region.lower), point)
    )


def _dipole(rows: Tensor, columns: Tensor, side: Tensor, turned: Tensor) -> Tensor:
    """A peak beside a trough: networks are sensitive to such edges."""
    down, across = (
        2 * (ops.cast(places, "float32") + 1) / (ops.cast(side, "float32") + 1) - 1 for places in (rows, columns)
    )
    wave, hill = ops.where(turned, across, down), ops.where(turned, down, across)
    return ops.where(side > 1, ops.sin(math.pi * wave), 1.0) * ops.cos(math.pi / 2 * hill)


def _of_length(length: Tensor, change: Tensor) -> Tensor:
    return change * per_example(length / ops.maximum(size(change, "l2"), 1e-12))


def _bumps(region: Region, rng: np.random.Generator) -> np.ndarray:
    change = np.zeros_like(region.centre)
    side = max(1, min(change.shape[1:3]) // 5)
    places = np.arange(side, dtype=np.int32)
    dipoles = [np.asarray(_dipole(places[:, None, None], places[:, None], side, turned)) for turned in (False, True)]
    for top in range(0, change.shape[1] - side + 1, side):
        for left in range(0, change.shape[2] - side + 1, side):
            change[:, top : top + side, left : left + side] = (
                np.where(_coins(change, rng), 1, -1) * dipoles[rng.integers(2)]
            )
    return region.project(region.centre + np.asarray(_of_length(region.eps, ops.convert_to_tensor(change))))


def _move_mass(turn: Turn) -> State:
    """Empty one patch, and spend its length and any unused budget on a new pattern in another."""
    region, change = turn.region, turn.state["point"] - turn.region.centre
    (inside, rows, columns), emptied = _window(turn, "corner"), _window(turn, "emptied")[0]
    dipole = _of_length(1.0, ops.where(inside, _dipole(rows, columns, turn.plan["side"], turn.plan["turned"]), 0.0))
    pattern = _of_length(1.0, ops.where(inside, change, 0.0)) + ops.where(
        _now(turn, "up")[:, None, None, :], dipole, -dipole
    )
    rest = ops.where(inside | emptied, 0.0, change)
    free = ops.sqrt(ops.maximum(region.eps**2 - size(rest, "l2") ** 2, 0))
    return _kept_if_better(turn, region.project(region.centre + rest + _of_length(free, pattern)))
