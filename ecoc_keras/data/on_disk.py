"""Images that stay in a file, and are read as they are needed."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ecoc_keras.data.images import with_channels

_BLOCK_BYTES = 2**24


@dataclass(frozen=True, eq=False, repr=False)
class OnDisk(NDArrayOperatorsMixin):
    """Stands for an array of bytes (count, height, width, channels). Indexing reads only the images asked for."""

    file: IO[bytes]
    stored_shape: tuple[int, ...]  # of one image
    rows: np.ndarray
    channels: int

    dtype = np.dtype(np.uint8)
    ndim = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.stored_shape[:2], self.channels

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    nbytes = size

    def __len__(self) -> int:
        return len(self.rows)

    def chosen(self, indices: np.ndarray) -> "OnDisk":
        """These images, still unread."""
        return replace(self, rows=self.rows[indices])

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if first is Ellipsis or first is None:
            return self[:][key]
        # Mapped for this one read, so that its pages are the system's again at once.
        mapped = np.frombuffer(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        rows = self.rows[first]
        images = with_channels(mapped.reshape(-1, *self.stored_shape).take(rows, axis=0), self.channels)
        return images[(*[slice(None)] * np.ndim(rows), *rest)]

    def __iter__(self) -> Iterator[np.ndarray]:
        length = max(1, _BLOCK_BYTES // math.prod(self.stored_shape))
        for start in range(0, len(self), length):
            yield from self[start : start + length]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(each[:] if isinstance(each, OnDisk) else each for each in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        """An array's other methods, such as `astype`, which read all of it."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker may not share our disk, so it is sent the pixels."""
        return np.asarray, (self[:],)

    def __repr__(self) -> str:
        return f"<Images on disk: {self.shape}>"
