"""The activations that linear bounds understand. None ever falls."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit

from ecoc_keras.proofs.interval.ranges import FUNCTION_ERROR

_TINY = 1e-30


@dataclass(frozen=True)
class Curve:
    is_smooth: ClassVar[bool] = True

    @property
    def bends(self) -> tuple[float, ...]:
        """Where it has a corner, or turns from convex to concave."""
        return (0.0,)

    @property
    def error(self) -> float:
        """Of computing it in float32, as a share of one plus its size."""
        return FUNCTION_ERROR

    def __call__(self, z: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        """All points at which it has these slopes, outside its straight parts. Further points do no harm."""
        return []


@dataclass(frozen=True)
class Clipped(Curve):
    """ReLU, and its capped and leaky forms."""

    is_smooth = False
    low: float = 0.0
    high: float = math.inf
    leak: float = 0.0

    @property
    def bends(self) -> tuple[float, ...]:
        return tuple(end for end in (self.low, self.high) if math.isfinite(end))

    @property
    def error(self) -> float:
        return FUNCTION_ERROR if self.leak else 0.0

    def __call__(self, z: np.ndarray) -> np.ndarray:
        clipped = np.minimum(np.maximum(z, self.low), self.high)
        return clipped + self.leak * np.minimum(z - self.low, 0) if self.leak else clipped


@dataclass(frozen=True)
class Elu(Curve):
    alpha: float = 1.0
    scale: float = 1.0

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.scale * (np.maximum(z, 0) + self.alpha * np.expm1(np.minimum(z, 0)))

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        return [np.log(np.maximum(slopes, _TINY) / max(self.scale * self.alpha, 1e-6))]


class Tanh(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.tanh(z)

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        reach = np.arccosh(np.clip(slopes, _TINY, 1) ** -0.5)
        return [-reach, reach]


class Sigmoid(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return expit(z)

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        return [2 * point for point in Tanh().tangents(4 * slopes)]


class Softplus(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.logaddexp(z, 0)

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        return [np.log(np.maximum(slopes, _TINY)) - np.log(np.maximum(1 - slopes, _TINY))]


class Softsign(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return z / (1 + np.abs(z))

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        reach = np.clip(slopes, _TINY, 1) ** -0.5 - 1
        return [-reach, reach]


# By the names of Keras's activations.
CURVES = {
    "relu": Clipped(),
    "relu6": Clipped(high=6.0),
    "leaky_relu": Clipped(leak=0.2),
    "elu": Elu(),
    "selu": Elu(1.6732632423543772, 1.0507009873554805),
    "tanh": Tanh(),
    "sigmoid": Sigmoid(),
    "softplus": Softplus(),
    "softsign": Softsign(),
}
