"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.experiments.demo import demo as demo
from ecoc_keras.experiments.figures import figures as figures
from ecoc_keras.report.table import table as table
from ecoc_keras.report.table import table_rows

rows = table_rows
