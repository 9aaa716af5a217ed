"""Turning what earlier releases stored into the current form. No other code knows that there were earlier formats.

Nothing here writes: an old run is converted each time that it is read, and its files stay as they are.

- `run_records` converts a `run.json` of format 1 or 2, and knows the defaults that those runs were trained with.
- `result_records` converts stored results.
- `splits` finds the images of those runs, which recorded only the seeds that chose them.
"""

from ecoc_keras.store.migrations.result_records import upgraded_result
from ecoc_keras.store.migrations.run_records import (
    original_defaults,
    original_read_options,
    predates_image_lists,
    upgraded_run,
    without_seeds,
)
from ecoc_keras.store.migrations.splits import count_ignored_images, repeat_original_split

__all__ = [
    "count_ignored_images",
    "original_defaults",
    "original_read_options",
    "predates_image_lists",
    "repeat_original_split",
    "upgraded_result",
    "upgraded_run",
    "without_seeds",
]
