"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.report.figures.plot_data import PGD as PGD
from ecoc_keras.report.figures.plot_data import WORST_CASE as WORST_CASE
from ecoc_keras.report.figures.plot_data import PlotData as PlotData
