"""`Classifier`: a network together with its code, in the one form that prediction, attacks and proofs work with."""

import copy
import operator
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import ArrayLike

from ecoc_keras import backend, limits
from ecoc_keras.backend import Tensor
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.layers import Decoder
from ecoc_keras.coding.probabilities import DecoderChoice, decoder_name, effective_calibration
from ecoc_keras.data.arrays.streams import is_stream, read_stream_images
from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.pixels import as_floats, checked_pixels
from ecoc_keras.errors import EcocError
from ecoc_keras.graphs.activation_swaps import hidden_dense_layers
from ecoc_keras.graphs.batch_size import working_size
from ecoc_keras.graphs.features import with_features
from ecoc_keras.graphs.graph import all_layers
from ecoc_keras.graphs.inference_mode import inference_by_default
from ecoc_keras.graphs.inputs import InputAdapter, declared_shape
from ecoc_keras.graphs.logits import agree, find_logits, outputs_of
from ecoc_keras.graphs.pixel_values import PixelRange, divides_bytes, likely_pixel_scale, live_range, pixel_ramps
from ecoc_keras.graphs.quantised import QuantisedNetwork
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.models.familiarity import Familiarity
from ecoc_keras.progress import Progress
from ecoc_keras.settings import Positive, Settings, described

# A model that we have saved is recognised by these names.
_MODEL_NAME, _INPUT_NAME = "classifier", "images"
# `adapt` puts new constants in these attributes of Normalization and Discretization layers.
_ADAPTED = ("mean", "variance", "bin_boundaries")
_MAX_BATCH = 200


class _PixelScale(Settings):
    """Checks the `pixel_scale` argument, with the same message as any other setting."""

    pixel_scale: Positive


class _CacheEntry(NamedTuple):
    """Something that was made from a network, and the state that the network was in."""

    value: Any
    constants: list[Any]
    weights_checksum: int | None  # This is None for a function, which reads the weights anew at each call.


class Classifier:
    """A trained model, wrapped so that it can predict, and be attacked, certified and calibrated.

    It finds the logits inside the model, and converts images to the input that the model expects. So it always takes
    images of shape (count, height, width, channels), and treats output codes and plain softmax models alike.

    Args:
        network: Any plain Keras classifier, a model that ends in `Codewords` or `Decoder`, or a network that outputs
            the logits of `code`. Its layers are shared, so training it further changes the classifier too. A
            calibration is not fitted again, and holds only for the weights that it was fitted to.
        code: A `Code` or its matrix, if the network's outputs are bits and it carries no code itself.
        class_names: A name for each class, in the model's order. The default is the names that the model carries.
        image_shape: (height, width, channels), if the model's input shape leaves that open.
        pixel_scale: 255 for a model that expects pixels from 0 to 255, or 1 for [0, 1]. The default is 1, unless the
            model's first layers divide by about 255. The images that you pass are in [0, 1] either way.

    Attributes:
        network: A Keras model from images in [0, 1] to logits of shape (batch, bits).
        code: The model's `Code`, which is the identity code for a plain classifier.
        class_names: The name of each class. Classes without names are called "0", "1" and so on.
        image_shape: The height, width and channels of the images that it takes.
        calibration: The `Calibration` that `calibrate` has fitted, "paper" for the paper's formula, or None.
        familiarity: What `calibrate` has fitted to recognise unfamiliar images, or None.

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
        self.original = network
        self.scale_is_assumed = pixel_scale is None
        scale = 1.0 if pixel_scale is None else _PixelScale(pixel_scale=pixel_scale).pixel_scale
        self.input_adapter = InputAdapter.of(network, image_shape, scale)
        self.image_shape = self.input_adapter.image_shape

        # Find the network that computes the logits, and check it against the whole model on a few random images.
        probe = np.random.default_rng(0).uniform(0, scale, (4, *self.input_adapter.input_shape)).astype(np.float32)
        found = find_logits(network, None if code is None else Code.of(code), probe)
        decoder = found.decoder
        if pixel_scale is None and not _is_our_saved_form(network, decoder) and divides_bytes(network):
            scale = likely_pixel_scale(lambda x: outputs_of(found.network, self.input_adapter(x)), self.image_shape)
            self.input_adapter = replace(self.input_adapter, pixel_scale=scale)
        self.code: Code = found.code
        self.network: keras.Model = _taking_our_images(inference_by_default(found.network), self.input_adapter)
        self.working_size = working_size(self.network, self.image_shape)
        self._to_original_outputs = found.to_outputs

        # A model that ends in our `Decoder` layer brings its calibration and its class names with it.
        arrays = decoder.familiarity_arrays() if decoder else {}
        self.calibration: DecoderChoice = decoder.calibration if decoder else None
        self.familiarity = Familiarity(**arrays) if arrays else None
        self._name_classes(decoder.class_names if decoder and class_names is None else class_names)

        self._cache: dict[object, _CacheEntry] = {}
        self._adaptable_layers = [layer for layer in all_layers(self.network) if hasattr(layer, "adapt")]

    def _name_classes(self, class_names: Iterable[str] | None) -> None:
        """Set the class names, after checking that each class has its own. With None, the classes are numbered."""
        if isinstance(class_names, str) or not isinstance(class_names, Iterable | None):
            raise EcocError(f"class_names is a list of names; got {described(class_names)}.")
        self.is_named = class_names is not None
        self.class_names = list(map(normalised_name, range(self.code.classes) if class_names is None else class_names))
        if len(self.class_names) != self.code.classes or len(set(self.class_names)) != self.code.classes:
            raise EcocError(
                f"The model has {self.code.classes} classes; got {len(self.class_names)} class names. Name each once."
            )

    # These are for using the model.

    @cached_property
    def model(self) -> keras.Model:
        """A Keras model from images in [0, 1] to class probabilities of shape (batch, classes), to save or export."""
        names = self.class_names if self.is_named else None
        arrays = vars(self.familiarity) if self.familiarity else None
        return _saved_form(self.network, Decoder(self.code, self.calibration, names, arrays, dtype="float32"))

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Return the number of each image's class, with the shape (count,). It takes the same images as `decide`."""
        return self.forward(self.checked_images(images)).predicted

    def decide(self, images: ArrayLike) -> Decisions:
        """Return all that the model makes of each image.

        Args:
            images: An array of shape (count, height, width, channels), with pixels in [0, 1] or from 0 to 255; or a
                `tf.data.Dataset` of such images, with or without labels.

        Returns:
            The `logits`, `correlations`, `probabilities`, `predicted` class and `confidence` of each image. A
            calibrated model adds its `typicality`: to decline 5% of ordinary images, decline those below 0.05.
        """
        return self.assess(self.checked_images(images))

    def checked_images(self, images: ArrayLike) -> np.ndarray:
        """Return a user's images as bytes or as float32 in [0, 1], and refuse any that don't suit the model."""
        pixels = checked_pixels(read_stream_images(images) if is_stream(images) else images)
        if pixels.shape[1:] != self.image_shape:
            raise EcocError(f"The model takes one or more images of shape {self.image_shape}; got {pixels.shape}.")
        return pixels

    # These run the model on images that have been checked already: bytes, or float32 in [0, 1].

    def logits(self, images: Tensor) -> Tensor:
        """Return the float32 logits of a tensor of float32 images. Gradients pass through this."""
        return keras.ops.cast(self.network(images, training=False), "float32")

    def forward(self, images: np.ndarray, *, features: bool = False, progress: Progress | None = None) -> Decisions:
        """Run the compiled model on any number of images, in batches that fit in memory.

        With `features`, the result has the network's features too. `progress` is advanced by each batch's size.
        """
        size = limits.fit_batch(_MAX_BATCH, self.working_size)
        run = self.kept(_compile_with_features if features else _compile_forward)
        batches = []
        for start in range(0, len(images), size):
            batches.append(run(as_floats(images[start : start + size])))
            if progress:
                progress.advance(min(size, len(images) - start))
        logits, scores, paper_probabilities, evidence, *rest = map(np.concatenate, zip(*batches, strict=True))
        calibration = effective_calibration(self.calibration, self.code)
        with np.errstate(invalid="ignore", over="ignore"):
            probabilities = calibration.probabilities(evidence, np) if calibration else paper_probabilities
        return Decisions(logits, scores, probabilities, paper_probabilities, evidence, *rest)

    def assess(self, images: np.ndarray, progress: Progress | None = None) -> Decisions:
        """Run the model on checked images. A calibrated model adds how typical each is of those that it learnt from."""
        if self.familiarity is None:
            return self.forward(images, progress=progress)
        decisions = self.forward(images, features=True, progress=progress)
        if decisions.features.shape[1] != self.familiarity.centres.shape[1]:
            raise EcocError("The model's decoder was calibrated for another network. Calibrate it again.")
        return replace(decisions, typicality=self.familiarity.typicality(decisions.features, decisions.evidence))

    def is_faithful(self, images: np.ndarray) -> bool:
        """Return whether the logits that we found reproduce the original model's outputs on these images."""
        expected = outputs_of(self.original, self.input_adapter(as_floats(images)))
        reproduced = np.asarray(self._to_original_outputs(self.forward(images).logits))
        return bool(agree(reproduced, expected, self.original).all())

    def kept[T](self, make: Callable[[Classifier], T]) -> T:
        """Return `make(self)` from a cache. It is for costly things, and makes them again only if the network changes.

        If `make` returns a function, that must read the weights at each call, and is made again only after a layer's
        `adapt`, because compiling copies adapted constants. Any other value is also made again when a weight changes.
        """
        constants = [getattr(layer, name, None) for layer in self._adaptable_layers for name in _ADAPTED]
        entry = self._cache.get(make)
        if (
            entry is None
            or not all(map(operator.is_, entry.constants, constants, strict=True))
            or (entry.weights_checksum is not None and entry.weights_checksum != self._weights_checksum())
        ):
            value = make(self)
            self._cache[make] = _CacheEntry(value, constants, None if callable(value) else self._weights_checksum())
        return self._cache[make].value

    def _weights_checksum(self) -> int:
        return hash(tuple(zlib.crc32(weight.tobytes()) for weight in self.network.get_weights()))

    # These return a changed copy, which shares the network.

    def with_decoder(self, calibration: DecoderChoice, familiarity: Familiarity | None = None) -> Classifier:
        """Return a copy that makes its probabilities in another way. Its predicted classes are the same."""
        other = copy.copy(self)
        vars(other).pop("model", None)  # The cached `model` ends in the old decoder.
        other.calibration, other.familiarity = calibration, familiarity
        return other

    def recompiled(self) -> Classifier:
        """Return a copy that shares none of this one's compiled functions."""
        other = copy.copy(self)
        other._cache = {}
        return other

    def decoded_by(self, code: Code) -> Classifier:
        """Return a copy that decodes with another code, by the paper's formula. Extra rows become nameless classes."""
        other = self.with_decoder("paper").recompiled()
        other.code = code
        other.class_names = [*self.class_names, *[""] * (code.classes - self.code.classes)]
        return other

    def named(self, class_names: Iterable[str]) -> Classifier:
        """Return a copy with these class names."""
        other = self.with_decoder(self.calibration, self.familiarity)
        other._name_classes(class_names)
        return other

    # These describe the model, for records and for attacks.

    @property
    def decoder(self) -> str | None:
        """The name that stored results use for this model's way to make probabilities. The paper's is None."""
        return decoder_name(self.calibration, signed=self.code.decoding.signed)

    def sizes(self) -> dict[str, Any]:
        """Return the sizes that a run records: the number of parameters, and any size that images are enlarged to."""
        enlarged = self.working_size if self.working_size != self.image_shape[:2] else None
        return {"parameters": self.network.count_params(), "working_size": enlarged}

    def quantised(self) -> QuantisedNetwork:
        """Return the network with its kernels held in 8 bits. The network itself stays as it is."""
        return self.kept(_quantised)

    @cached_property
    def ramps(self) -> list[PixelRange]:
        """The ranges of pixel values within which the network notices a change. Most networks have only [0, 1]."""
        return pixel_ramps(self.network)

    @property
    def live_range(self) -> PixelRange:
        """The range that spans all of the `ramps`."""
        return live_range(self.ramps)

    @cached_property
    def hidden_dense_layers(self) -> list[Any]:
        """The layers whose activations an attack can let its gradient leak past, with `leaky_gradients`."""
        return hidden_dense_layers(self.network)


def classifier_from_logits(network: keras.Model, code: Code, class_names: Iterable[str] | None = None) -> Classifier:
    """Wrap a network that is known to take our images and to output the logits of `code`, so nothing is guessed."""
    return Classifier(_saved_form(network, Decoder(code, dtype="float32")), class_names=class_names, pixel_scale=1)


def classifier_from_run(model: keras.Model, class_names: Iterable[str], calibration: DecoderChoice) -> Classifier:
    """Wrap the model from a run's file, with the run's class names and calibration, which the file may lack."""
    classifier = Classifier(model, class_names=class_names, pixel_scale=1)
    return classifier.with_decoder(calibration, classifier.familiarity)


def _taking_our_images(network: keras.Layer, adapter: InputAdapter) -> keras.Model:
    """Return the network as a model that takes images in [0, 1] through `adapter`, and outputs a bare tensor."""
    is_bare = isinstance(network, keras.Model) and isinstance(getattr(network, "output", None), keras.KerasTensor)
    if adapter.changes_nothing and declared_shape(network) == adapter.image_shape and is_bare:
        return network
    images = keras.Input(adapter.image_shape)
    return keras.Model(images, keras.tree.flatten(network(adapter(images)))[0])


def _saved_form(network: keras.Model, decoder: Decoder) -> keras.Model:
    """Return the form in which a model is saved: from images to probabilities, with its code."""
    images = keras.Input(network.input_shape[1:], name=_INPUT_NAME)
    return keras.Model(images, decoder(network(images)), name=_MODEL_NAME)


def _is_our_saved_form(model: keras.Model, decoder: Decoder | None) -> bool:
    """Return whether `_saved_form` made the model. Then it takes pixels in [0, 1], whatever its first layers are."""
    return decoder is not None and model.name == _MODEL_NAME and model.inputs[0].name == _INPUT_NAME


def _compile_forward(classifier: Classifier) -> Callable[[np.ndarray], list[np.ndarray]]:
    return backend.compile_batched(lambda x: _outputs(classifier.code, classifier.logits(x)), classifier.network)


def _compile_with_features(classifier: Classifier) -> Callable[[np.ndarray], list[np.ndarray]]:
    run = with_features(classifier.network)
    return backend.compile_batched(lambda images: _outputs(classifier.code, *run(images)), classifier.network)


def _quantised(classifier: Classifier) -> QuantisedNetwork:
    return QuantisedNetwork(classifier.network, limits.fit_batch(256, classifier.working_size))


def _outputs(code: Code, logits: Tensor, *features: Tensor) -> tuple[Tensor, ...]:
    """Return what `forward` computes on the device. None of it depends on the calibration, so copies can share it."""
    return logits, code.scores(logits), code.probabilities(logits), code.decoding.evidence(logits, code), *features
