"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.report.accuracy_tables import describe_classes as describe_classes
