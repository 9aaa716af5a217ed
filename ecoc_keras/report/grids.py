"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.report.figures.examples import CONFIDENCE_RANGES
from ecoc_keras.report.figures.examples import pick_examples as pick_examples

GRIDS = CONFIDENCE_RANGES
