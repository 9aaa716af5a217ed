"""Turning a user's `.keras` file, Keras model or model-making function into an architecture to train."""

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
from ecoc_keras.graphs.inputs import declared_shape, required_size
from ecoc_keras.graphs.last_step import find_last_step
from ecoc_keras.graphs.pixel_values import divides_bytes
from ecoc_keras.models.architecture import seeded
from ecoc_keras.models.architectures.own import OwnNetwork
from ecoc_keras.models.keras_files import PackedModel, load_model
from ecoc_keras.progress import say
from ecoc_keras.settings import described

# A model's config names the module of each layer. Runs store digests in which our layers have this module, so they are
# always hashed with it, whichever file they are in.
_HASHED_MODULE = "ecoc_keras.coding.layers"


class Backbones:
    """A user's own network, as it was given to `train`. Once the data is known, `architecture` makes it trainable.

    Args:
        given: A `.keras` file, a Keras model, or a function that makes a model. A function is called once for each
            member, with that member's seed in force. If it takes an argument, it is given the image shape.
        seed: The run's seed.

    Attributes:
        name: What to call the network in messages and in the run's record.
        models: The user's models that `architecture` last made its backbones from.
    """

    def __init__(self, given: Any, seed: int) -> None:
        """Take the user's network as the path of a `.keras` file, a Keras model, or a function that makes a model."""
        self.seed = seed
        self.models: list[keras.Model] = []
        self._function: Callable[..., Any] | None = None
        if isinstance(given, str | os.PathLike):
            self.name, self._model = Path(given).name, load_model(Path(given).expanduser())
        elif isinstance(given, keras.Model):
            self.name, self._model = "model", given
        elif callable(given) and not isinstance(given, keras.Layer):
            self.name, self._function = getattr(given, "__name__", "function").strip("<>"), given
        else:
            raise EcocError(
                "The architecture is a name, a .keras file, a Keras model or a function that makes one; "
                f"got {described(given)}."
            )

    def image_size(self) -> tuple[int, int] | None:
        """Return the height and width that the network needs, or None if it takes any."""
        if self._function_takes_shape:
            return None
        return required_size(declared_shape(self._make_model(self._function, 0) if self._function else self._model))

    def architecture(self, image_shape: tuple[int, ...], members: int, pixel_scale: float | None) -> OwnNetwork:
        """Return the architecture for images of this shape. A classifier's head is taken off the network first."""
        if self._function:
            self.models = [self._make_model(self._function, index, image_shape) for index in range(members)]
        elif self._model.built:
            self.models = [self._model]
        else:
            raise EcocError("The backbone has no weights yet. Start it with keras.Input((height, width, channels)).")
        backbones = [_without_head(model) for model in self.models]
        if backbones[0] is not self.models[0]:
            say(f"{self.name} ends in a classifier's head, which the code's head replaces.")
        if pixel_scale is None and divides_bytes(backbones[0]):
            say(f"{self.name} scales its input down itself, so it gets pixels from 0 to 255.")
            pixel_scale = 255
        packed = tuple(PackedModel.of(backbone, self.name) for backbone in backbones)
        return OwnNetwork(
            source=self.name,
            digest=_digest(backbones),
            pixel_scale=pixel_scale or 1,
            input_size=required_size(declared_shape(backbones[0])),
            backbones=packed,
        )

    @cached_property
    def _function_takes_shape(self) -> bool:
        """Whether the user gave a function that needs a positional argument."""
        parameters = inspect.signature(self._function).parameters.values() if self._function else ()
        return any(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)

    def _make_model(self, function: Callable[..., Any], index: int, image_shape: tuple[int, ...] = ()) -> keras.Model:
        """Return the model that the user's function makes for the member with this index."""
        with seeded(self.seed, index, 1):  # The last number keeps this seed apart from that of the member's head.
            model = function(image_shape) if self._function_takes_shape else function()
            if not isinstance(model, keras.Model):
                raise EcocError(f"{self.name} must return a Keras model; got {described(model)}.")
            if not model.built and image_shape:
                model(keras.Input(image_shape))
        return model


def _without_head(model: keras.Model) -> keras.Model:
    """Return a classifier without its last activation and dense layer, and any other model as it is.

    The code's head needs features. On top of class probabilities, it would learn next to nothing.
    """
    last = find_last_step(model)
    if last is None:
        return model
    # A model counts as a classifier if it ends in our `Decoder` or `Codewords` layer, in a softmax, or in a sigmoid or
    # tanh on a single output. `squashing` is the name of the final activation, if it is one of those kinds.
    has_one_output = last.squashing is not None and model.output_shape[1:] == (1,)
    if last.step.kind == "Decoder":
        model = last.without_step()
    elif last.squashing in ("softmax", "log_softmax") or has_one_output:
        model = last.without_squashing()
    elif not any(step.kind == "Codewords" for step in last.passed):
        return model
    last = find_last_step(model)
    return last.without_step() if last and last.step.kind == "Dense" else model


def _digest(models: list[keras.Model]) -> str:
    """Return a hash of the models' structure and weights."""
    digest = hashlib.sha256()
    for model in models:
        config = _repeatable(keras.saving.serialize_keras_object(model), {})
        digest.update(json.dumps(config, default=str).encode())
        for weight in model.get_weights():
            digest.update(weight.tobytes())
    return digest.hexdigest()[:16]


def _repeatable(config: Any, numbers: dict[str, int], key: str = "") -> Any:
    """Return a Keras config without what differs each time that the same model is made.

    Keras gives layers new names each time, so each name is replaced by a number, which `numbers` remembers.
    """
    if isinstance(config, dict):
        ignored = ("shared_object_id", "compile_config")
        return {name: _repeatable(value, numbers, name) for name, value in config.items() if name not in ignored}
    if isinstance(config, list | tuple):
        return [_repeatable(item, numbers) for item in config]
    if not isinstance(config, str):
        return config
    if key == "name":
        return numbers.setdefault(config, len(numbers))
    if key == "module" and config.startswith("ecoc_keras."):
        return _HASHED_MODULE
    return numbers.get(config, config)
