"""The images that an attacker may choose from."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from ecoc_keras.backend import Tensor, ops

Norm = Literal["linf", "l2"]
NORMS = get_args(Norm)


def _library(values: Tensor) -> Any:
    """The same geometry serves the judge on the host, and the searches inside their compiled loops."""
    return np if isinstance(values, np.ndarray) else ops


def per_example(values: Tensor) -> Tensor:
    """One value per example, shaped to broadcast over images."""
    return values[:, None, None, None]


def size(changes: Tensor, norm: str) -> Tensor:
    xp = _library(changes)
    return xp.max(xp.abs(changes), axis=(1, 2, 3)) if norm == "linf" else xp.sqrt(xp.sum(changes**2, axis=(1, 2, 3)))


@dataclass(frozen=True)
class Region:
    """Valid images within `eps` of `centre`. Pixels stay between `lower` and `upper`."""

    centre: Tensor
    lower: Tensor
    upper: Tensor
    norm: str
    eps: Tensor

    @classmethod
    def around(cls, images: np.ndarray, norm: str, eps: float, live: tuple[float, float] = (0, 1)) -> Region:
        """With L-inf, a network that sees only the `live` pixel values is searched only there, at no loss."""
        if norm == "l2":
            return cls(images, np.zeros_like(images), np.ones_like(images), norm, eps)
        ends = []
        for sign in (-1, 1):
            end = np.clip(images.astype(np.float64) + sign * eps, 0, 1).astype(np.float32)
            # Rounding to float32 must not step outside the budget.
            ends.append(np.where(np.abs(end - images.astype(np.float64)) > eps, np.nextafter(end, images), end))
        lower, upper = (np.clip(np.float32(end), *ends) for end in live)
        return cls(images, lower, upper, norm, eps)

    def __len__(self) -> int:
        return len(self.centre)

    def take(self, rows: np.ndarray) -> Region:
        return Region(self.centre[rows], self.lower[rows], self.upper[rows], self.norm, self.eps)

    def project(self, points: Tensor) -> Tensor:
        xp = _library(points)
        points = xp.minimum(xp.maximum(points, self.lower), self.upper)
        if self.norm == "l2":
            change = points - self.centre
            length = size(change, "l2")
            shrunk = self.centre + change * per_example(self.eps * (1 - 1e-5) / xp.maximum(length, 1e-12))
            points = xp.where(per_example(length > self.eps), shrunk, points)
        return points.astype(np.float32, copy=False) if xp is np else points

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        if self.norm == "linf":
            return self.project(self.lower + (self.upper - self.lower) * rng.random(self.centre.shape, np.float32))
        direction = rng.standard_normal(self.centre.shape, np.float32)
        return self.project(self.centre + direction * per_example(self.eps / size(direction, "l2")))

    def ascent(self, points: Tensor, gradient: Tensor) -> Tensor:
        """The steepest step up `gradient`, as long as the region is wide."""
        if self.norm == "linf":
            return (self.upper - self.lower) * sign(gradient)
        gradient = ops.where(ops.isfinite(gradient), gradient, sign(gradient))
        # A pixel that is already black or white would waste the step's length on being clipped.
        gradient = ops.where(ops.where(gradient > 0, points >= self.upper, points <= self.lower), 0.0, gradient)
        gradient = gradient / per_example(ops.maximum(size(gradient, "linf"), 1e-37))
        return gradient * per_example(2 * self.eps / ops.maximum(size(gradient, "l2"), 1))


def sign(gradient: Tensor) -> Tensor:
    """Zero for NaN."""
    return ops.cast(gradient > 0, "float32") - ops.cast(gradient < 0, "float32")
