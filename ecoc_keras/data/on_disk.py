"""An array of images that stays in a file, for data sets that are too large to keep in memory."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ecoc_keras.data.resizing import with_channels

_BYTES_PER_READ = 2**24


@dataclass(frozen=True, eq=False, repr=False)
class ImagesOnDisk(NDArrayOperatorsMixin):
    """Behaves like a read-only array of bytes (count, height, width, channels), and reads only what is indexed.

    Attributes:
        file: An open file that holds the pixels of one image after another, with no header.
        stored_shape: The shape of one image in the file.
        rows: For each image of this array, its position in the file.
        channels: The number of channels that the images are converted to when they are read.
    """

    file: IO[bytes]
    stored_shape: tuple[int, ...]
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

    def subset(self, indices: np.ndarray) -> ImagesOnDisk:
        """Return the images at these indices, without reading them."""
        return replace(self, rows=self.rows[indices])

    def __getitem__(self, key: Any) -> np.ndarray:
        """Index as NumPy does, but read from the file only the images that the first index selects."""
        first, *rest = key if isinstance(key, tuple) else (key,)
        if first is Ellipsis or first is None:
            return self[:][key]
        # The file is mapped anew for each read. A lasting map would keep every page that was read in our memory.
        mapped = np.frombuffer(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        rows = self.rows[first]
        images = with_channels(mapped.reshape(-1, *self.stored_shape).take(rows, axis=0), self.channels)
        image_axes = [slice(None)] * np.ndim(rows)
        return images[*image_axes, *rest]

    def __iter__(self) -> Iterator[np.ndarray]:
        images_per_read = max(1, _BYTES_PER_READ // math.prod(self.stored_shape))
        for start in range(0, len(self), images_per_read):
            yield from self[start : start + images_per_read]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(
            *(each[:] if isinstance(each, ImagesOnDisk) else each for each in inputs), **options
        )

    def __getattr__(self, name: str) -> Any:
        """Offer the other methods of an array, such as `astype`, by reading all of the images."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the pixels themselves, because a worker on another machine can't open the file."""
        return np.asarray, (self[:],)

    def __repr__(self) -> str:
        return f"<Images on disk: {self.shape}>"
