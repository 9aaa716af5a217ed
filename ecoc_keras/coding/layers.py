"""Keras layers for output codes."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from PIL import Image

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.calibration import Calibration, Choice, as_choice, decoded
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.familiarity import Familiarity
from ecoc_keras.errors import EcocError


class _CodeLayer(keras.layers.Layer):
    def __init__(self, code: CodeLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.code = Code.of(code)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if input_shape[-1] != self.code.bits:
            raise EcocError(f"The code has {self.code.bits} bits, but the network outputs {input_shape[-1]} logits.")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "code": self.code.get_config()}


@keras.saving.register_keras_serializable("ecoc_keras")
class Codewords(_CodeLayer):
    """Passes logits (batch, bits) through unchanged, so that a saved network carries its `code`.

    >>> network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(16), Codewords(Code.hadamard(10))])
    """

    def call(self, logits: Tensor) -> Tensor:
        return logits


@keras.saving.register_keras_serializable("ecoc_keras")
class Decoder(_CodeLayer):
    """From the logits of `code` (batch, bits) to class probabilities (batch, classes).

    Args:
        code: A `Code`, or its matrix.
        calibration: "paper" for the paper's formula, or what `calibrate` has fitted. With neither, a tanh code gets a
            softmax of its correlations.
        class_names: Saved with the model.

    >>> tuple(Decoder(Code.hadamard(10))(ops.ones((2, 16))).shape)
    (2, 10)
    """

    def __init__(
        self,
        code: CodeLike,
        calibration: Choice | dict[str, Any] = None,
        class_names: Sequence[str] | None = None,
        familiarity: Familiarity | dict[str, list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(code, **kwargs)
        self.calibration = as_choice(calibration)
        self.class_names = None if class_names is None else tuple(class_names)
        # As weights, so that every copy of the model has it. A config has only their shapes.
        arrays = vars(familiarity) if isinstance(familiarity, Familiarity) else {}
        shapes = familiarity if isinstance(familiarity, dict) else {name: each.shape for name, each in arrays.items()}
        for name, shape in shapes.items():
            weight = self.add_weight(tuple(shape), "zeros", "float32", trainable=False, name=name)
            if arrays:
                weight.assign(arrays[name].astype("float32"))

    def familiarity(self) -> Familiarity | None:
        return Familiarity(**{weight.name: weight.numpy() for weight in self.weights}) if self.weights else None

    def call(self, logits: Tensor) -> Tensor:
        return decoded(logits, self.code, self.calibration)

    def get_config(self) -> dict[str, Any]:
        own = {
            "calibration": self.calibration.to_json()
            if isinstance(self.calibration, Calibration)
            else self.calibration,
            "class_names": self.class_names and list(self.class_names),
            "familiarity": {weight.name: list(weight.shape) for weight in self.weights},
        }
        return super().get_config() | {name: value for name, value in own.items() if value}

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.code.classes)


@keras.saving.register_keras_serializable("ecoc_keras")
class PixelRamp(keras.layers.Layer):
    """For each (low, high) in `ramps`, a copy of the image with pixels up to low as 0, from high as 1, linear between.

    The gradient is the ramp's slope everywhere, on the flat parts too: a zero there would hide from
    every gradient attack which way a pixel should move.
    """

    def __init__(self, ramps: Sequence[Sequence[float]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ramps = tuple((float(low), float(high)) for low, high in ramps)
        if not self.ramps or any(low >= high for low, high in self.ramps):
            raise EcocError(f"Pixel ramps are pairs with low < high; got {ramps}.")

    def call(self, images: Tensor) -> Tensor:
        lines = ops.concatenate([(images - low) / (high - low) for low, high in self.ramps], axis=-1)
        return ops.stop_gradient(ops.clip(lines, 0, 1)) + (lines - ops.stop_gradient(lines))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "ramps": [list(ramp) for ramp in self.ramps]}


@keras.saving.register_keras_serializable("ecoc_keras")
class Enlarge(keras.layers.Layer):
    """Bicubic resizing as two matrix products, since TFLite has no operation for it."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = height, width

    def call(self, images: Tensor) -> Tensor:
        for length in (self.height, self.width):
            identity = Image.fromarray(np.eye(images.shape[1], dtype=np.float32))
            matrix = np.array(identity.resize((length, images.shape[1]), Image.Resampling.BICUBIC))
            images = ops.matmul(ops.transpose(images, (0, 2, 3, 1)), matrix)
        return ops.transpose(images, (0, 2, 3, 1))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "height": self.height, "width": self.width}


@keras.saving.register_keras_serializable("ecoc_keras")
class LogProbabilities(keras.layers.Layer):
    """Logits for a classifier that shows only its probabilities."""

    def call(self, values: Tensor) -> Tensor:
        return ops.log(values + 1e-37)


@keras.saving.register_keras_serializable("ecoc_keras")
class LogOdds(keras.layers.Layer):
    """Logits for a classifier that shows only its sigmoids."""

    def call(self, values: Tensor) -> Tensor:
        return ops.log(values + 1e-37) - ops.log(1 - values + 1e-37)


class Wrapper(keras.layers.Layer):
    """Calls another layer in a special way. It holds that very layer, so further training changes both."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**{"name": layer.name, "dtype": layer.dtype_policy.compute_dtype, **kwargs})
        self.layer = layer

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "layer": keras.saving.deserialize_keras_object(config["layer"])})


@keras.saving.register_keras_serializable("ecoc_keras")
class WithoutActivation(Wrapper):
    """Another layer up to its activation."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        activation, self.layer.activation = self.layer.activation, keras.activations.linear
        try:
            return self.layer(inputs)
        finally:
            self.layer.activation = activation


@keras.saving.register_keras_serializable("ecoc_keras")
class InferenceByDefault(Wrapper):
    """Another layer, which runs with `training=False` unless its caller or `fit` says otherwise."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(layer, **{"autocast": False, **kwargs})

    def call(self, inputs: Tensor, *args: Any, training: bool = False, **kwargs: Any) -> Tensor:
        return self.layer(inputs, *args, training=bool(training), **kwargs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return self.layer(*args, **kwargs)
