"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.report.figures.mistakes import mean_correlations as mean_correlations
