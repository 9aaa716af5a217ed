"""The wiring of a Keras model, read from its public config."""

from dataclasses import dataclass
from typing import Any

import keras

INPUT = ""


@dataclass(frozen=True)
class Step:
    layer: Any
    sources: tuple[str, ...]

    @property
    def reads_input(self) -> bool:
        return INPUT in self.sources


def steps(model: Any) -> list[Step] | None:
    """The model's operations in running order, the output last.

    None where the wiring can't be read: a subclass, several inputs or outputs, a layer used twice or without a config.
    """
    if not type(model).__module__.startswith("keras."):
        return None
    if isinstance(model, keras.Sequential):
        names = [INPUT, *(layer.name for layer in model.layers)]
        return [Step(layer, (source,)) for layer, source in zip(model.layers, names, strict=False)]
    if not isinstance(model, keras.Function) or len(model.inputs) != 1 or len(model.outputs) != 1:
        return None
    operations = {operation.name: operation for operation in model.operations}
    try:
        entries = model.get_config().get("layers", [])
    except NotImplementedError:
        return None
    inputs = {entry["name"] for entry in entries if not entry["inbound_nodes"]}
    if not entries or any(len(entry["inbound_nodes"]) > 1 for entry in entries):
        return None
    return [
        Step(
            operations[entry["name"]],
            tuple(INPUT if name in inputs else name for name in _sources(entry["inbound_nodes"])),
        )
        for entry in entries
        if entry["name"] not in inputs
    ]


def _sources(config: Any) -> list[str]:
    if isinstance(config, dict):
        return [config["keras_history"][0]] if "keras_history" in config else _sources(list(config.values()))
    return [name for item in config for name in _sources(item)] if isinstance(config, list | tuple) else []
