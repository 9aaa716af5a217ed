"""From a file, a model or a function to the backbones of a run's members."""

import hashlib
import inspect
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import keras

from ecoc_keras.errors import EcocError
from ecoc_keras.graphs.inputs import declared_shape, divides_bytes, fitting_size
from ecoc_keras.graphs.trunks import find_ending
from ecoc_keras.models.architecture import seeded
from ecoc_keras.models.architectures.own import Own
from ecoc_keras.models.keras_files import PackedModel, load_model
from ecoc_keras.progress import say
from ecoc_keras.settings import described


class Backbones:
    """A function is called once for each member, under its seed, and with the image shape if it takes an argument."""

    def __init__(self, given: Any, seed: int) -> None:
        self.seed, self.make = seed, None
        self.models: list[keras.Model] = []  # What `architecture` last made its backbones from.
        if isinstance(given, str | os.PathLike):
            self.name, self.one = Path(given).name, load_model(Path(given).expanduser())
        elif isinstance(given, keras.Model):
            self.name, self.one = "model", given
        elif callable(given) and not isinstance(given, keras.Layer):
            self.name, self.make = getattr(given, "__name__", "function").strip("<>"), given
        else:
            raise EcocError(
                "The architecture is a name, a .keras file, a Keras model or a function that makes one; "
                f"got {described(given)}."
            )

    @cached_property
    def _takes_shape(self) -> bool:
        parameters = inspect.signature(self.make).parameters.values() if self.make else ()
        return any(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)

    def _made(self, make: Callable[..., Any], index: int, image_shape: tuple[int, ...] = ()) -> keras.Model:
        with seeded(self.seed, index, 1):
            model = make(image_shape) if self._takes_shape else make()
            if not isinstance(model, keras.Model):
                raise EcocError(f"{self.name} must return a Keras model; got {described(model)}.")
            if not model.built and image_shape:
                model(keras.Input(image_shape))
        return model

    def image_size(self) -> tuple[int, int] | None:
        if self._takes_shape:
            return None
        return fitting_size(declared_shape(self._made(self.make, 0) if self.make else self.one))

    def architecture(self, image_shape: tuple[int, ...], members: int, pixel_scale: float | None) -> Own:
        if self.make is None and not self.one.built:
            raise EcocError("The backbone has no weights yet. Start it with keras.Input((height, width, channels)).")
        given = [self._made(self.make, index, image_shape) for index in range(members)] if self.make else [self.one]
        self.models, backbones = given, list(map(_without_head, given))
        if backbones[0] is not given[0]:
            say(f"{self.name} ends in a classifier's head, which the code's head replaces.")
        if pixel_scale is None and divides_bytes(backbones[0]):
            say(f"{self.name} scales its input down itself, so it gets pixels from 0 to 255.")
            pixel_scale = 255
        packed = tuple(PackedModel.of(backbone, self.name) for backbone in backbones)
        return Own(
            source=self.name,
            digest=_digest(backbones),
            pixel_scale=pixel_scale or 1,
            input_size=fitting_size(declared_shape(backbones[0])),
            backbones=packed,
        )


def _without_head(model: keras.Model) -> keras.Model:
    """A dense layer on top of probabilities would learn next to nothing."""
    ending = find_ending(model)
    if ending is None:
        return model
    if ending.step.kind == "Decoder":
        model = ending.without_step()
    elif "softmax" in (ending.squashing or "") or (ending.squashing and model.output_shape[1:] == (1,)):
        model = ending.without_squashing()
    elif not any(step.kind == "Codewords" for step in ending.passed):
        return model
    ending = find_ending(model)
    return ending.without_step() if ending and ending.step.kind == "Dense" else model


def _digest(models: list[keras.Model]) -> str:
    """Of the structure and the weights. Not of the names, which Keras numbers anew at each call."""
    digest = hashlib.sha256()
    names: dict[str, int] = {}

    def unnamed(config: Any, key: str = "") -> Any:
        if isinstance(config, dict):
            return {k: unnamed(v, k) for k, v in config.items() if k not in ("shared_object_id", "compile_config")}
        if isinstance(config, list | tuple):
            return [unnamed(item) for item in config]
        if not isinstance(config, str):
            return config
        return names.setdefault(config, len(names)) if key == "name" else names.get(config, config)

    for model in models:
        names.clear()
        digest.update(json.dumps(unnamed(keras.saving.serialize_keras_object(model)), default=str).encode())
        for weight in model.get_weights():
            digest.update(weight.tobytes())
    return digest.hexdigest()[:16]
