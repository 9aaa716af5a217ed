"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.report.probability_tables import quality_table as quality_table
