"""The same PGD for less work. Its steps all have one size, so most examples end up circling among a few points."""

import hashlib

import numpy as np

_REMEMBERED = 64
_SIZE_STEP = 4  # few batch sizes, since oneDNN compiles kernels for each


class GradientMemory:
    """The gradient's signs, which are all that a step uses, at the latest points of each example."""

    def __init__(self, examples: int) -> None:
        self.signs: list[dict[bytes, np.ndarray]] = [{} for _ in range(examples)]
        self.points: list[bytes] = []

    def rows_to_run(self, images: np.ndarray) -> np.ndarray:
        """Those at a new point, and a few more."""
        self.points = [hashlib.sha256(image.tobytes()).digest() for image in images]
        known = np.array([point in signs for point, signs in zip(self.points, self.signs, strict=True)])
        count = max(1, int((~known).sum()))
        return np.sort(np.argsort(known, kind="stable")[: count + -count % _SIZE_STEP]).astype(np.int32)

    def completed(self, gradients: np.ndarray) -> np.ndarray:
        """Signs for every row, from the gradients of those that ran."""
        found = []
        for signs, point, gradient in zip(self.signs, self.points, gradients, strict=True):
            if point not in signs:
                if len(signs) == _REMEMBERED:
                    del signs[next(iter(signs))]
                signs[point] = np.sign(gradient).astype(np.float16)
            found.append(signs[point])
        return np.array(found, np.float32)
