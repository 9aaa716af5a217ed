"""The largest and smallest sizes that the package accepts. They are checked before any memory is allocated."""

import math

import psutil

from ecoc_keras.errors import EcocError

MAX_CLASSES = 1000
MAX_BITS = 4096
MIN_SIDE = 4
MAX_SIDE = 512
MAX_DATA_BYTES = 32 * 2**30
# The most pixels in one batch. The widest network's activations take about 3 kB a pixel, so a batch needs about 1.5 GB.
BATCH_PIXELS = 2**19
# The most neurons of undecided sign that linear bounds track for one example. Memory grows with the square of this.
MAX_NEURONS = 6500


def check_classes(classes: int) -> None:
    if not 2 <= classes <= MAX_CLASSES:
        raise EcocError(f"A classifier needs 2 to {MAX_CLASSES:,} classes; got {classes:,}. Check the labels.")


def check_bits(bits: int) -> None:
    if not 1 <= bits <= MAX_BITS:
        raise EcocError(f"A code has 1 to {MAX_BITS:,} bits; got {bits:,}. Choose a length in that range.")


def check_image_size(height: int, width: int) -> None:
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise EcocError(
            f"Images of {height}x{width} are outside the limit of {MIN_SIDE} to {MAX_SIDE} pixels a side. "
            "Pass an --image-size in that range."
        )


def check_data_size(source: str, shape: tuple[int, ...], itemsize: int = 1) -> None:
    """Raise `EcocError` if an array of this shape, with `itemsize` bytes to a value, is too large to load here."""
    size = math.prod(shape) * itemsize
    # Loading holds the pixels twice for a moment.
    limit = min(MAX_DATA_BYTES, psutil.virtual_memory().total // 2)
    if size > limit:
        raise EcocError(
            f"{source} needs {size / 2**30:,.1f} GiB of pixels; the limit on this machine is {limit / 2**30:.1f} GiB. "
            "Use fewer or smaller images."
        )


def fit_batch(wanted: int, image_shape: tuple[int, ...]) -> int:
    """Return the largest batch size, up to `wanted`, at which images of this shape stay within `BATCH_PIXELS`."""
    return max(1, min(wanted, BATCH_PIXELS // (image_shape[0] * image_shape[1])))
