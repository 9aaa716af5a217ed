"""The activation functions that can be bounded, in NumPy. Each is continuous and never falls."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit

from ecoc_keras.bounds.interval_arithmetic import FUNCTION_ERROR

_TINY = 1e-30


@dataclass(frozen=True)
class Curve:
    """An activation function, with what is needed to find the lines that touch it."""

    is_smooth: ClassVar[bool] = True

    @property
    def bends(self) -> tuple[float, ...]:
        """The inputs at which the curve has a corner, or turns from convex to concave."""
        return (0.0,)

    @property
    def error(self) -> float:
        """The most by which the curve errs in float32, as a share of one plus its absolute value."""
        return FUNCTION_ERROR

    def __call__(self, z: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        """Return all inputs at which a curved part has these slopes. Returning further inputs does no harm."""
        return []


@dataclass(frozen=True)
class ClippedCurve(Curve):
    """The input clipped to [low, high], with a slope of `leak` below `low`. The defaults give a ReLU."""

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
class EluCurve(Curve):
    """`scale` times an ELU, which is z above zero and alpha * (exp(z) - 1) below. SELU is one of these."""

    alpha: float = 1.0
    scale: float = 1.0

    @property
    def error(self) -> float:
        # A backend may compute exp(z) - 1, whose error near zero is then multiplied by alpha.
        return FUNCTION_ERROR * max(1.0, self.scale * self.alpha / 2)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.scale * (np.maximum(z, 0) + self.alpha * np.expm1(np.minimum(z, 0)))

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        return [np.log(np.maximum(slopes, _TINY) / max(self.scale * self.alpha, 1e-6))]


class TanhCurve(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.tanh(z)

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        reach = np.arccosh(np.clip(slopes, _TINY, 1) ** -0.5)
        return [-reach, reach]


class SigmoidCurve(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return expit(z)

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        return [2 * point for point in TanhCurve().tangents(4 * slopes)]


class SoftplusCurve(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.logaddexp(z, 0)

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        return [np.log(np.maximum(slopes, _TINY)) - np.log(np.maximum(1 - slopes, _TINY))]


class SoftsignCurve(Curve):
    def __call__(self, z: np.ndarray) -> np.ndarray:
        return z / (1 + np.abs(z))

    def tangents(self, slopes: np.ndarray) -> list[np.ndarray]:
        reach = np.clip(slopes, _TINY, 1) ** -0.5 - 1
        return [-reach, reach]


# Each curve is listed under its name in `keras.activations`.
CURVES = {
    "relu": ClippedCurve(),
    "relu6": ClippedCurve(high=6.0),
    "leaky_relu": ClippedCurve(leak=0.2),
    "elu": EluCurve(),
    "selu": EluCurve(1.6732632423543772, 1.0507009873554805),
    "tanh": TanhCurve(),
    "sigmoid": SigmoidCurve(),
    "softplus": SoftplusCurve(),
    "softsign": SoftsignCurve(),
}
