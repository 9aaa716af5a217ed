"""The images that an attacker may choose from: a ball around each clean image, cut to valid pixel values."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from ecoc_keras.backend import Tensor, ops

Norm = Literal["linf", "l2"]
NORMS = get_args(Norm)


@dataclass(frozen=True)
class Region:
    """For each image of a batch, the valid images within `eps` of it in `norm`. Make one with `Region.around`.

    Attributes:
        centre: The clean images, of shape (count, height, width, channels).
        lower, upper: The least and the greatest value of each pixel, in the same shape. For L-inf they include the
            budget, and for L2 they are 0 and 1.
        eps: The radius of each ball, of shape (count,).
    """

    centre: Tensor
    lower: Tensor
    upper: Tensor
    norm: str
    eps: Tensor

    @classmethod
    def around(
        cls, images: np.ndarray, norm: str, eps: float | np.ndarray, live_range: tuple[float, float] = (0, 1)
    ) -> Region:
        """Return the region around these float32 images. `eps` is one budget for all, or one for each.

        If the network clips its input to `live_range`, values beyond that range change nothing. An L-inf region
        leaves them out, which makes it smaller and loses no mistake.
        """
        eps = np.broadcast_to(np.asarray(eps, np.float64), len(images))
        if norm == "l2":
            return cls(images, np.zeros_like(images), np.ones_like(images), norm, eps.astype(np.float32))
        exact = images.astype(np.float64)
        ends = []
        for direction in (-1, 1):
            end = np.clip(exact + direction * per_example(eps), 0, 1).astype(np.float32)
            # Rounding to float32 must not step outside the budget.
            ends.append(np.where(np.abs(end - exact) > per_example(eps), np.nextafter(end, images), end))
        lower, upper = (np.clip(np.float32(limit), *ends) for limit in live_range)
        return cls(images, lower, upper, norm, eps)

    def __len__(self) -> int:
        return len(self.centre)

    def take(self, rows: np.ndarray) -> Region:
        return Region(self.centre[rows], self.lower[rows], self.upper[rows], self.norm, self.eps[rows])

    def project(self, points: Tensor) -> Tensor:
        """Move each of these images into its region. One that is inside already stays as it is."""
        xp = _array_library(points)
        points = xp.minimum(xp.maximum(points, self.lower), self.upper)
        if self.norm == "l2":
            change = points - self.centre
            length = norm_of(change, "l2")
            # The change is shrunk to just under eps, so that rounding can't leave it outside the ball.
            shrunk = self.centre + change * per_example(self.eps * (1 - 1e-5) / xp.maximum(length, 1e-12))
            points = xp.where(per_example(length > self.eps), shrunk, points)
        return points.astype(np.float32, copy=False) if xp is np else points

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random image for each example: anywhere in an L-inf region, or on the surface of an L2 ball."""
        if self.norm == "linf":
            return self.project(self.lower + (self.upper - self.lower) * rng.random(self.centre.shape, np.float32))
        direction = rng.standard_normal(self.centre.shape, np.float32)
        return self.project(self.centre + direction * per_example(self.eps / norm_of(direction, "l2")))

    def steepest_step(self, points: Tensor, gradient: Tensor) -> Tensor:
        """Return the step from `points` that rises most steeply along `gradient`, and is as long as the region is wide.

        A search multiplies this by its step size, so a step size of 1 crosses the whole region.
        """
        if self.norm == "linf":
            return (self.upper - self.lower) * sign(gradient)
        gradient = ops.where(ops.isfinite(gradient), gradient, sign(gradient))
        # A pixel that is already black or white would waste the step's length on being clipped.
        gradient = ops.where(ops.where(gradient > 0, points >= self.upper, points <= self.lower), 0.0, gradient)
        # Dividing by the largest entry first keeps the squares in the L2 norm from overflowing or vanishing.
        gradient = gradient / per_example(ops.maximum(norm_of(gradient, "linf"), 1e-37))
        return gradient * per_example(2 * self.eps / ops.maximum(norm_of(gradient, "l2"), 1))


def unlimited_budget(images: np.ndarray, norm: str) -> float:
    """Return the distance from black to white for these images. Within that budget, every valid image is allowed."""
    return 1.0 if norm == "linf" else math.sqrt(images[0].size)


def per_example(values: Tensor) -> Tensor:
    """Reshape (count,) to (count, 1, 1, 1), so that each value applies to all pixels of one image."""
    return values[:, None, None, None]


def norm_of(changes: Tensor, norm: str) -> Tensor:
    """Return the "linf" or "l2" norm of each image in a batch, as an array of shape (count,)."""
    xp = _array_library(changes)
    if norm == "linf":
        return xp.max(xp.abs(changes), axis=(1, 2, 3))
    return xp.sqrt(xp.sum(changes**2, axis=(1, 2, 3)))


def sign(gradient: Tensor) -> Tensor:
    """Return -1, 0 or 1 for each entry. Unlike with `ops.sign`, NaN gives 0, so that it can't spread into an image."""
    return ops.cast(gradient > 0, "float32") - ops.cast(gradient < 0, "float32")


def _array_library(values: Tensor) -> Any:
    """Return NumPy or `keras.ops`, so that the same code serves the judge and the searches' compiled loops."""
    return np if isinstance(values, np.ndarray) else ops
