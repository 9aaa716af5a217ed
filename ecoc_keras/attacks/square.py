"""Random search over square patches (Square attack; Andriushchenko et al., 2020). It uses no gradient."""

import bisect
import math
from collections.abc import Callable

import numpy as np

from ecoc_keras.attacks.apgd import Best, Probe
from ecoc_keras.attacks.region import Region, per_example, size

_FIRST_SHARE = 0.8
# The patch's area halves at each of these shares of the queries.
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)

Window = tuple[slice, slice, slice]


def square(probe: Probe, region: Region, queries: int, rng: np.random.Generator, report: Callable[[str], None]) -> Best:
    start, propose = (_stripes, _move_to_corner) if region.norm == "linf" else (_bumps, _move_mass)
    point = start(region, rng)
    best, rows = Best.starting_at(point), np.arange(len(region))
    value = np.full(len(region), -np.inf)
    height, width = region.centre.shape[1:3]
    for query in range(queries):
        share = _FIRST_SHARE / 2 ** bisect.bisect(_HALVINGS, query / queries)
        side = min(max(round(math.sqrt(share * height * width)), 1), max(1, min(height, width) - 1))
        trial = propose(point, region, side, rng) if query else point.copy()
        # Where the patch changes nothing, there is no need to ask.
        asked = np.flatnonzero((trial != point).any(axis=(1, 2, 3)) | (query == 0))
        if not len(asked):
            continue
        reading = probe(trial[asked], rows[asked])
        best.offer(rows[asked], trial[asked], reading.value, reading.merit)
        better = reading.value > value[asked]
        point[asked[better]], value[asked[better]] = trial[asked[better]], reading.value[better]
        if reading.settled.any():
            left = np.delete(np.arange(len(rows)), asked[reading.settled])
            region, rows, point, value = region.take(left), rows[left], point[left], value[left]
            if not len(rows):
                break
        if query % 50 == 0:
            report(f"square, query {query}, {len(rows)} left")
    return best


def _window(images: np.ndarray, side: int, rng: np.random.Generator) -> Window:
    top, left = (int(rng.integers(length - side + 1)) for length in images.shape[1:3])
    return slice(None), slice(top, top + side), slice(left, left + side)


def _coins(images: np.ndarray, rng: np.random.Generator, width: int = 1) -> np.ndarray:
    return rng.random((len(images), 1, width, images.shape[3])) < 0.5


def _stripes(region: Region, rng: np.random.Generator) -> np.ndarray:
    return np.where(_coins(region.centre, rng, region.centre.shape[2]), region.upper, region.lower)


def _move_to_corner(point: np.ndarray, region: Region, side: int, rng: np.random.Generator) -> np.ndarray:
    """Push one patch of each channel all the way up or down."""
    window, up = _window(point, side, rng), _coins(point, rng)
    lower, upper = region.lower[window], region.upper[window]
    unchanged = (np.where(up, upper, lower) == point[window]).all(axis=(1, 2, 3))
    trial = point.copy()
    trial[window] = np.where(up ^ per_example(unchanged), upper, lower)
    return trial


def _dipole(side: int, rng: np.random.Generator) -> np.ndarray:
    """A peak beside a trough, of length 1: networks are sensitive to such edges."""
    across = np.linspace(-1, 1, side + 2)[1:-1]
    pattern = np.outer(np.sin(np.pi * across) if side > 1 else 1, np.cos(np.pi / 2 * across))
    pattern = pattern.T if rng.random() < 0.5 else pattern
    return (pattern / np.linalg.norm(pattern))[..., None].astype(np.float32)


def _on_sphere(change: np.ndarray, region: Region) -> np.ndarray:
    return region.project(region.centre + change * per_example(region.eps / np.maximum(size(change, "l2"), 1e-12)))


def _bumps(region: Region, rng: np.random.Generator) -> np.ndarray:
    change = np.zeros_like(region.centre)
    side = max(1, min(change.shape[1:3]) // 5)
    for top in range(0, change.shape[1] - side + 1, side):
        for left in range(0, change.shape[2] - side + 1, side):
            change[:, top : top + side, left : left + side] = np.where(_coins(change, rng), 1, -1) * _dipole(side, rng)
    return _on_sphere(change, region)


def _move_mass(point: np.ndarray, region: Region, side: int, rng: np.random.Generator) -> np.ndarray:
    """Empty one patch, and spend its length and any unused budget on a new pattern in another."""
    change = point - region.centre
    window, emptied = _window(point, side, rng), _window(point, side, rng)
    old = change[window] / per_example(np.maximum(size(change[window], "l2"), 1e-12))
    pattern = old + np.where(_coins(point, rng), 1, -1) * _dipole(side, rng)
    change[window] = change[emptied] = 0
    free = np.sqrt(np.maximum(region.eps**2 - size(change, "l2") ** 2, 0))
    change[window] = pattern * per_example(free / np.maximum(size(pattern, "l2"), 1e-12))
    return region.project(region.centre + change)
