"""The Keras layers that attach a code to a model: `Codewords` for training, and `Decoder` for prediction."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.probabilities import Calibration, DecoderChoice, as_decoder_choice, class_probabilities
from ecoc_keras.errors import EcocError


class _CodeLayer(keras.layers.Layer):
    """A layer that takes the logits of a code, and saves that code with the model."""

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
    """A layer that marks a network's outputs as the logits of a code, and passes them on unchanged.

    End a network with it, and train that with `code_loss`. The code is then saved with the model, so `load` and
    `Classifier` know how to decode it. The input and the output both have the shape (batch, bits).

    Args:
        code: A `Code`, or its matrix.

    >>> network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(16), Codewords(Code.hadamard(10))])
    >>> network.output_shape
    (None, 16)
    """

    def call(self, logits: Tensor) -> Tensor:
        return logits


@keras.saving.register_keras_serializable("ecoc_keras")
class Decoder(_CodeLayer):
    """A layer that turns a code's logits, of shape (batch, bits), into class probabilities, of shape (batch, classes).

    Put it after a trained network to get an ordinary classifier. The layer only applies the code's rule for scoring
    the classes. To change that rule, give the code another `Decoding`.

    Args:
        code: A `Code`, or its matrix.
        calibration: "paper" for the paper's formula, which is `code.probabilities`, or the parameters that `calibrate`
            has fitted. By default, a code of -1/+1 gets a softmax of its scores, scaled so that a perfect codeword has
            odds of about a thousand to one, and a one-hot code gets the paper's formula.
        class_names: A name for each class, to be saved with the model.
        familiarity: The arrays that `calibrate` has fitted to recognise unfamiliar images, by name. The layer doesn't
            use them, but saves them with the model.

    >>> code = Code.hadamard(10)
    >>> probabilities = np.asarray(Decoder(code)(3 * code.signs[[7]]))
    >>> probabilities.shape, int(probabilities.argmax())
    ((1, 10), 7)
    """

    def __init__(
        self,
        code: CodeLike,
        calibration: DecoderChoice | dict[str, Any] = None,
        class_names: Sequence[str] | None = None,
        familiarity: Mapping[str, np.ndarray | Sequence[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(code, **kwargs)
        self.calibration = as_decoder_choice(calibration)
        self.class_names = None if class_names is None else tuple(class_names)
        # The arrays that recognise unfamiliar images are held as weights, so that they are saved with the model. When
        # Keras opens a file, it passes only their shapes here, and loads the values afterwards.
        for name, given in (familiarity or {}).items():
            shape = given.shape if isinstance(given, np.ndarray) else tuple(given)
            weight = self.add_weight(shape, "zeros", "float32", trainable=False, name=name)
            if isinstance(given, np.ndarray):
                weight.assign(given.astype("float32"))

    def familiarity_arrays(self) -> dict[str, np.ndarray]:
        """Return the `familiarity` arrays by name. A model that was never calibrated has none."""
        return {weight.name: weight.numpy() for weight in self.weights}

    def call(self, logits: Tensor) -> Tensor:
        return class_probabilities(logits, self.code, self.calibration)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.code.classes)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if isinstance(self.calibration, Calibration):
            config["calibration"] = self.calibration.to_json()
        elif self.calibration:
            config["calibration"] = self.calibration
        if self.class_names:
            config["class_names"] = list(self.class_names)
        if self.weights:
            config["familiarity"] = {weight.name: list(weight.shape) for weight in self.weights}
        return config
