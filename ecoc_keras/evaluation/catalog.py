"""Finding measurements, both ours and a user's. Each one says in its own class how it is evaluated and shown."""

from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.errors import unknown
from ecoc_keras.measurement import benign as benign  # Importing this module registers its measurements.
from ecoc_keras.measurement.base import Measurement, TableColumn
from ecoc_keras.proofs.base import DEFAULT_METHOD, Certifier


def known_measurements() -> dict[str, type[Measurement]]:
    """Return every measurement by the name that `evaluate` and experiment files know it by.

    All certifiers share one name, and the default certifier stands for them here.
    """
    classes = [*Measurement.known().values(), *BaseAttack.known().values(), Certifier.named(DEFAULT_METHOD)]
    return {each.result_kind(): each for each in classes}


def measurement_named(name: str) -> type[Measurement]:
    known = known_measurements()
    if name.lower() not in known:
        raise unknown("measurement", name, known)
    return known[name.lower()]


def default_measurements() -> list[type[Measurement]]:
    """Return the measurements that `evaluate` makes by default.

    The quick ones come first, so that an interrupted evaluation has as many results as possible.
    """
    defaults = [each for each in known_measurements().values() if each.evaluation_order is not None]
    return sorted(defaults, key=lambda each: each.evaluation_order or 0)


def table_columns() -> dict[str, TableColumn]:
    """Return the columns that every table has, from left to right, by the name of the measurement that fills each."""
    columns = {name: each.table_column for name, each in known_measurements().items() if each.table_column}
    return dict(sorted(columns.items(), key=lambda item: item[1].position))
