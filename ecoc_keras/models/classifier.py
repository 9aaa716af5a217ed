"""A network together with its code."""

import copy
import operator
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
from numpy.typing import ArrayLike

from ecoc_keras import backend, limits
from ecoc_keras.coding.calibration import Choice, decoder_name, in_effect
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.familiarity import Familiarity
from ecoc_keras.coding.layers import Decoder
from ecoc_keras.data.labels import composed
from ecoc_keras.data.pixels import as_floats, checked_pixels
from ecoc_keras.errors import EcocError
from ecoc_keras.graphs.activation_swaps import hidden_dense_layers
from ecoc_keras.graphs.batch_size import working_size
from ecoc_keras.graphs.graph import all_layers, inference_by_default
from ecoc_keras.graphs.inputs import (
    Inlet,
    Ramp,
    declared_shape,
    divides_bytes,
    likely_pixel_scale,
    live_range,
    pixel_ramps,
)
from ecoc_keras.graphs.logits import agree, derive, outputs_of
from ecoc_keras.graphs.trunks import with_features
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.settings import Positive, Settings, described

T = TypeVar("T")
_MODEL_NAME, _INPUT_NAME = "classifier", "images"
# `adapt` puts new constants in these attributes of Normalization and Discretization layers.
_ADAPTED = ("mean", "variance", "bin_boundaries")


class _Scale(Settings):
    pixel_scale: Positive


class _Kept(NamedTuple):
    """Something made from a network, and the state that the network was in."""

    value: Any
    constants: list[Any]
    weights_checksum: int | None  # This is None for a function, which reads the weights anew at each call.


class Classifier:
    """A model that is ready to be measured.

    Args:
        network: A network with the logits of `code`, a model that ends in `Codewords` or `Decoder`, or any plain Keras
            classifier. Its layers are shared, so training it further changes this too. A calibration is not fitted
            again, and holds only for the weights that it was fitted to.
        code: A `Code` or its matrix, if the network's outputs are bits and it carries no code itself.
        class_names: One for each class, in the model's order. By default those that the model carries.
        image_shape: (height, width, channels), where the model's input shape leaves that open.
        pixel_scale: 255 for a model that expects pixels from 0 to 255, or 1 for [0, 1]. By default 1, unless the
            model's first layers divide by about 255. The images that you pass are in [0, 1] either way.

    Attributes:
        network: From images (batch, height, width, channels) to logits (batch, bits).
        model: From images to class probabilities (batch, classes).
        calibration: What `calibrate` has fitted; "paper" for the paper's decoder; or None.

    >>> plain = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])
    >>> Classifier(plain, class_names=["a", "b", "c"]).predict(np.zeros((5, 8, 8, 1))).shape
    (5,)
    """

    def __init__(
        self,
        network: keras.Model,
        code: CodeLike | None = None,
        class_names: Iterable[str] | None = None,
        *,
        image_shape: Sequence[int] | None = None,
        pixel_scale: float | None = None,
    ) -> None:
        if not isinstance(network, keras.Model):
            raise EcocError(f"A Classifier wraps a Keras model; got {described(network)}. `load` opens files and runs.")
        self.original, self.scale_is_assumed = network, pixel_scale is None
        scale = 1.0 if pixel_scale is None else _Scale(pixel_scale=pixel_scale).pixel_scale
        self.inlet = Inlet.of(network, image_shape, scale)
        self.image_shape = self.inlet.image_shape
        probe = np.random.default_rng(0).uniform(0, scale, (4, *self.inlet.input_shape)).astype(np.float32)
        self._derived = derive(network, None if code is None else Code.of(code), probe)
        self.code: Code = self._derived.code
        if pixel_scale is None and not _is_our_saved_form(network, self._derived.decoder) and divides_bytes(network):
            scale = likely_pixel_scale(lambda x: outputs_of(self._derived.network, self.inlet(x)), self.image_shape)
            self.inlet = replace(self.inlet, pixel_scale=scale)
        self.network: keras.Model = self._fitted(inference_by_default(self._derived.network))
        self.working_size = working_size(self.network, self.image_shape)
        decoder = self._derived.decoder
        self.calibration: Choice = decoder.calibration if decoder else None
        self.familiarity: Familiarity | None = decoder.familiarity() if decoder else None
        self._name_classes(decoder.class_names if decoder and class_names is None else class_names)
        self._kept: dict[object, _Kept] = {}
        self._adaptable = [layer for layer in all_layers(self.network) if hasattr(layer, "adapt")]

    def _name_classes(self, class_names: Iterable[str] | None) -> None:
        if isinstance(class_names, str) or not isinstance(class_names, Iterable | None):
            raise EcocError(f"class_names is a list of names; got {described(class_names)}.")
        self.is_named = class_names is not None
        self.class_names = list(map(composed, range(self.code.classes) if class_names is None else class_names))
        if len(self.class_names) != self.code.classes or len(set(self.class_names)) != self.code.classes:
            raise EcocError(
                f"The model has {self.code.classes} classes; got {len(self.class_names)} class names. Name each once."
            )

    @cached_property
    def model(self) -> keras.Model:
        names = self.class_names if self.is_named else None
        return _decoding(self.network, Decoder(self.code, self.calibration, names, self.familiarity, dtype="float32"))

    @property
    def decoder(self) -> str | None:
        return decoder_name(self.calibration, signed=self.code.decoding.signed)

    def sizes(self) -> dict[str, Any]:
        """As a run records them."""
        enlarged = self.working_size if self.working_size != self.image_shape[:2] else None
        return {"parameters": self.network.count_params(), "working_size": enlarged}

    def with_decoder(self, calibration: Choice, familiarity: Familiarity | None = None) -> Classifier:
        """The same network, with other probabilities."""
        other = copy.copy(self)
        vars(other).pop("model", None)
        other.calibration, other.familiarity = calibration, familiarity
        return other

    def decoded_by(self, code: Code) -> Classifier:
        """The same network under the paper's decoder for another code, whose further rows are nameless classes."""
        other = self.with_decoder("paper")
        other.code, other._kept = code, {}
        other.class_names = [*self.class_names, *[""] * (code.classes - self.code.classes)]
        return other

    def named(self, class_names: Iterable[str]) -> Classifier:
        other = self.with_decoder(self.calibration, self.familiarity)
        other._name_classes(class_names)
        return other

    def _fitted(self, network: keras.Layer) -> keras.Model:
        """With our images as its one input, and a bare tensor as its output."""
        bare = isinstance(network, keras.Model) and isinstance(getattr(network, "output", None), keras.KerasTensor)
        if self.inlet.changes_nothing and declared_shape(network) == self.image_shape and bare:
            return network
        images = keras.Input(self.image_shape)
        return keras.Model(images, keras.tree.flatten(network(self.inlet(images)))[0])

    @cached_property
    def ramps(self) -> list[Ramp]:
        return pixel_ramps(self.network)

    @cached_property
    def hidden_dense_layers(self) -> list[Any]:
        return hidden_dense_layers(self.network)

    @property
    def live_range(self) -> Ramp:
        return live_range(self.ramps)

    def kept(self, make: Callable[[Classifier], T]) -> T:
        """Return `make(self)`, which is costly, and so is made again only when the network has changed.

        A function must read the weights at each call, as those of `backend.compile_batched` do. It is made again only
        after `adapt`, whose constants compiling copies. Anything else is also made again when a weight changes.
        """
        constants = [getattr(layer, name, None) for layer in self._adaptable for name in _ADAPTED]
        old = self._kept.get(make)
        if (
            old is None
            or not all(map(operator.is_, old.constants, constants, strict=False))
            or (old.weights_checksum is not None and old.weights_checksum != self._weights_checksum())
        ):
            value = make(self)
            self._kept[make] = _Kept(value, constants, None if callable(value) else self._weights_checksum())
        return self._kept[make].value

    def _weights_checksum(self) -> int:
        return hash(tuple(zlib.crc32(weight.tobytes()) for weight in self.network.get_weights()))

    def logits(self, images: backend.Tensor) -> backend.Tensor:
        return keras.ops.cast(self.network(images, training=False), "float32")

    def forward(self, images: np.ndarray, *, features: bool = False) -> Decisions:
        """For pixels that are checked already."""
        size = limits.fit_batch(200, self.working_size)
        run = self.kept(_compile_with_features if features else _compile_forward)
        batches = [run(as_floats(images[start : start + size])) for start in range(0, len(images), size)]
        logits, scores, papers, evidence, *rest = map(np.concatenate, zip(*batches, strict=True))
        calibration = in_effect(self.calibration, self.code)
        with np.errstate(invalid="ignore", over="ignore"):
            probabilities = calibration.probabilities(evidence, np) if calibration else papers
        return Decisions(logits, scores, probabilities, papers, evidence, *rest)

    def assess(self, images: np.ndarray) -> Decisions:
        """`forward`, and each image's typicality if the model is calibrated."""
        if self.familiarity is None:
            return self.forward(images)
        found = self.forward(images, features=True)
        if found.features.shape[1] != self.familiarity.centres.shape[1]:
            raise EcocError("The model's decoder was calibrated for another network. Calibrate it again.")
        return replace(found, typicality=self.familiarity.typicality(found.features, found.evidence))

    def decide(self, images: ArrayLike) -> Decisions:
        """The `logits`, `correlations`, `probabilities`, `predicted` class and `confidence` of each image.

        A calibrated model adds its `typicality`: to decline 5% of ordinary images, decline those below 0.05.
        `images` has the shape (count, height, width, channels), with pixels in [0, 1] or from 0 to 255.
        """
        return self.assess(self._checked(images))

    def _checked(self, images: ArrayLike) -> np.ndarray:
        pixels = checked_pixels(images)
        if pixels.shape[1:] != self.image_shape:
            raise EcocError(f"The model takes one or more images of shape {self.image_shape}; got {pixels.shape}.")
        return pixels

    def predict(self, images: ArrayLike) -> np.ndarray:
        """The class number of each image, of shape (count,)."""
        return self.forward(self._checked(images)).predicted

    def is_faithful(self, images: np.ndarray) -> bool:
        """Whether our logits give the outputs of the model that was passed in."""
        theirs = outputs_of(self.original, self.inlet(as_floats(images)))
        return bool(agree(np.asarray(self._derived.outputs(self.forward(images).logits)), theirs, self.original).all())


def _decoded(code: Code, logits: backend.Tensor, *rest: backend.Tensor) -> tuple[backend.Tensor, ...]:
    return logits, code.scores(logits), code.probabilities(logits), code.decoding.evidence(logits, code), *rest


def _compile_forward(classifier: Classifier) -> Callable[[np.ndarray], list[np.ndarray]]:
    return backend.compile_batched(lambda x: _decoded(classifier.code, classifier.logits(x)), classifier.network)


def _compile_with_features(classifier: Classifier) -> Callable[[np.ndarray], list[np.ndarray]]:
    run = with_features(classifier.network)
    return backend.compile_batched(lambda images: _decoded(classifier.code, *run(images)), classifier.network)


def _decoding(network: keras.Model, decoder: Decoder) -> keras.Model:
    """The form in which a model is saved: from images to probabilities, with its code."""
    images = keras.Input(network.input_shape[1:], name=_INPUT_NAME)
    return keras.Model(images, decoder(network(images)), name=_MODEL_NAME)


def _is_our_saved_form(model: keras.Model, decoder: Decoder | None) -> bool:
    """Say whether `_decoding` made the model. Then it takes pixels in [0, 1], whatever its first layers are."""
    return decoder is not None and (model.name, model.inputs[0].name) == (_MODEL_NAME, _INPUT_NAME)


def of_logits(network: keras.Model, code: Code, class_names: Iterable[str] | None = None) -> Classifier:
    """For a network that is known to take our images and to output logits."""
    return Classifier(_decoding(network, Decoder(code, dtype="float32")), class_names=class_names, pixel_scale=1)


def of_run(model: keras.Model, class_names: Iterable[str], calibration: Choice) -> Classifier:
    """With the decoder that the run stands for, which a file of format 1 doesn't name."""
    classifier = Classifier(model, class_names=class_names, pixel_scale=1)
    return classifier.with_decoder(calibration, classifier.familiarity)
