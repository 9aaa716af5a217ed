"""The sizes that we accept, checked before anything is allocated."""

import math

import psutil

from ecoc_keras.errors import EcocError

MAX_CLASSES = 1000
MAX_BITS = 4096
MIN_SIDE = 4
MAX_SIDE = 512
MAX_DATA_BYTES = 32 * 2**30
# Activations take about 3 kB a pixel in the widest network, so this many keeps a batch near 1.5 GB.
BATCH_PIXELS = 2**19
MOST_NEURONS = 6500  # that linear bounds keep in doubt, since their memory grows with the square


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
    size = math.prod(shape) * itemsize
    # Loading holds the pixels twice for a moment.
    limit = min(MAX_DATA_BYTES, psutil.virtual_memory().total // 2)
    if size > limit:
        raise EcocError(
            f"{source} needs {size / 2**30:,.1f} GiB of pixels; the limit on this machine is {limit / 2**30:.1f} GiB. "
            "Use fewer or smaller images."
        )


def fit_batch(wanted: int, image_shape: tuple[int, ...]) -> int:
    """The largest batch up to `wanted` that fits the memory budget."""
    return max(1, min(wanted, BATCH_PIXELS // (image_shape[0] * image_shape[1])))
