"""The Keras layers that we put around a network: before its input, after its output, or around one of its layers.

Each is registered with Keras, so that a model which holds it can be saved and opened without running stored code. The
registered names are in users' files, and so must not change.
"""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from PIL import Image

from ecoc_keras.backend import Tensor
from ecoc_keras.errors import EcocError

# Adding this keeps the logarithm of zero finite. It is close to the smallest normal float32.
_TINY = 1e-37


@keras.saving.register_keras_serializable("ecoc_keras")
class PixelRamp(keras.layers.Layer):
    """A soft threshold on the pixels, which absorbs small changes to black and white ones.

        output = clip((pixel - low) / (high - low), 0, 1)

    The gradient is the ramp's slope everywhere, on the flat parts too: a zero there would hide from every gradient
    attack which way a pixel should move.

    Args:
        ramps: Pairs of (low, high). Each gives one copy of the image, and the copies are joined along the channels.
    """

    def __init__(self, ramps: Sequence[Sequence[float]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ramps = tuple((float(low), float(high)) for low, high in ramps)
        if not self.ramps or any(low >= high for low, high in self.ramps):
            raise EcocError(f"Pixel ramps are pairs with low < high; got {ramps}.")

    def call(self, images: Tensor) -> Tensor:
        lines = ops.concatenate([(images - low) / (high - low) for low, high in self.ramps], axis=-1)
        # The first term gives the value, and the second, which is zero, gives the gradient.
        return ops.stop_gradient(ops.clip(lines, 0, 1)) + (lines - ops.stop_gradient(lines))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "ramps": [list(ramp) for ramp in self.ramps]}


@keras.saving.register_keras_serializable("ecoc_keras")
class Enlarge(keras.layers.Layer):
    """Bicubic resizing to `height` by `width`. It uses two matrix products, since TFLite has no operation for it."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = height, width

    def call(self, images: Tensor) -> Tensor:
        """Resize a batch of images bicubically, with one matrix product for the height and one for the width."""
        # Each pass moves axis 1 to the end, and resizes it there. A third move restores the order of the axes.
        for length in (self.height, self.width):
            # Resizing is linear, so resizing the identity matrix gives the matrix that does it.
            identity = Image.fromarray(np.eye(images.shape[1], dtype=np.float32))
            matrix = np.array(identity.resize((length, images.shape[1]), Image.Resampling.BICUBIC))
            images = ops.matmul(ops.transpose(images, (0, 2, 3, 1)), matrix)
        return ops.transpose(images, (0, 2, 3, 1))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "height": self.height, "width": self.width}


@keras.saving.register_keras_serializable("ecoc_keras")
class LogProbabilities(keras.layers.Layer):
    """Recovers logits as `log(p)`, for a classifier whose softmax can't be taken off."""

    def call(self, values: Tensor) -> Tensor:
        return ops.log(values + _TINY)


@keras.saving.register_keras_serializable("ecoc_keras")
class LogOdds(keras.layers.Layer):
    """Recovers logits as `log(p / (1 - p))`, for a classifier whose sigmoid can't be taken off."""

    def call(self, values: Tensor) -> Tensor:
        return ops.log(values + _TINY) - ops.log(1 - values + _TINY)


class _Wrapper(keras.layers.Layer):
    """A layer that calls another in a special way. It holds that very layer, so further training changes both."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**{"name": layer.name, "dtype": layer.dtype_policy.compute_dtype, **kwargs})
        self.layer = layer

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "layer": keras.saving.deserialize_keras_object(config["layer"])})


@keras.saving.register_keras_serializable("ecoc_keras")
class WithoutActivation(_Wrapper):
    """Runs another layer without its activation. Around `Dense(10, "softmax")`, it outputs the logits."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        """Run the wrapped layer with its activation switched off for this call only."""
        activation, self.layer.activation = self.layer.activation, keras.activations.linear
        try:
            return self.layer(inputs)
        finally:
            self.layer.activation = activation


@keras.saving.register_keras_serializable("ecoc_keras")
class InferenceByDefault(_Wrapper):
    """Runs another layer with `training=False`, unless the caller or `fit` says otherwise."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(layer, **{"autocast": False, **kwargs})

    def call(self, inputs: Tensor, *args: Any, training: bool = False, **kwargs: Any) -> Tensor:
        return self.layer(inputs, *args, training=bool(training), **kwargs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return self.layer(*args, **kwargs)
