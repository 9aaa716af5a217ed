"""The old path of these names. The script of renames removes this file."""

from ecoc_keras.evaluation.attack_and_certify import attack as attack
from ecoc_keras.evaluation.attack_and_certify import certify as certify
from ecoc_keras.evaluation.attack_and_certify import find_attack as find_attack
from ecoc_keras.evaluation.catalog import default_measurements as default_measurements
from ecoc_keras.evaluation.catalog import known_measurements as known_measurements
from ecoc_keras.evaluation.catalog import measurement_named as measurement_named
from ecoc_keras.evaluation.catalog import table_columns as table_columns
