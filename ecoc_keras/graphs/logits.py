"""Finding the logits and the code in a user's model, whatever that ends in.

Attacks need logits: a saturated softmax hides the gradient, so attacking probabilities would flatter the model. The
model's graph and outputs suggest where the logits are. A candidate is taken only if it reproduces the model's outputs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import layers, ops

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.layers import Codewords, Decoder
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.graphs.last_step import LastStep, find_last_step
from ecoc_keras.graphs.layers import LogOdds, LogProbabilities

_PASS_THE_LOGITS = "Pass a model that ends before its last activation, so that its outputs are the logits."


@dataclass(frozen=True)
class LogitNetwork:
    """The part of a model that computes its logits, and what is needed to read them.

    Attributes:
        network: A model from the original's input to the logits. It shares the original's layers.
        code: The code that the logits belong to. For an ordinary classifier it is the identity code.
        to_outputs: A function from the logits back to what the original model outputs.
        decoder: The `Decoder` layer that the original ends in, if there is one.
    """

    network: keras.Model
    code: Code
    to_outputs: Callable[[Tensor], Tensor]
    decoder: Decoder | None = None


def find_logits(model: keras.Model, code: Code | None, probe: np.ndarray) -> LogitNetwork:
    """Return the network that computes a model's logits.

    Args:
        model: Any Keras classifier with one output.
        code: The code whose bits the model outputs, if the user gave one.
        probe: A small batch of inputs for the model, on which each candidate network must reproduce its outputs.
    """
    last = find_last_step(model) if model.built else None  # This is the last step that changes the values.
    if last and last.step.kind == "Decoder":
        decoder = last.step.layer
        code = _code_of(decoder, code)
        return LogitNetwork(last.without_step(), code, decoder.call, decoder)

    outputs = outputs_of(model, probe)
    last = last or find_last_step(model)  # A model that wasn't built has been built by running it.
    for layer in [step.layer for step in last.passed] if last else model.layers[-1:]:
        if isinstance(layer, Codewords):
            code = _code_of(layer, code)
        elif isinstance(layer, Decoder) and code is not None:
            raise EcocError(f"The model ends in a Decoder, but its wiring can't be read. {_PASS_THE_LOGITS}")
    if code is not None and code.bits != outputs.shape[1]:
        raise EcocError(f"The code has {code.bits} bits, but the network outputs {outputs.shape[1]} logits.")

    for network, activation in _candidate_networks(model, last, code, probe):
        found = _with_code(network, activation, code, probe)
        reproduced = np.asarray(found.to_outputs(outputs_of(found.network, probe)))
        # A random model doesn't even reproduce its own outputs, so it gets the first candidate unchecked.
        # Measurements that rely on the logits refuse such a model.
        if agree(reproduced, outputs, model).all() or _is_random(model, probe, outputs):
            return found
    raise EcocError(f"Can't find logits that give this model's outputs. {_PASS_THE_LOGITS}")


def outputs_of(model: keras.Model, inputs: np.ndarray) -> np.ndarray:
    """Run a model in inference mode, and return its float32 outputs. Refuse a model that isn't a classifier."""
    try:
        outputs = keras.tree.flatten(model(inputs, training=False))
    except EcocError:
        raise
    except Exception as error:  # A user's model can raise any kind of error.
        raise EcocError(
            f"The model can't run on inputs of shape {inputs.shape[1:]} ({first_line(error)}). Check image_shape."
        ) from error
    if len(outputs) != 1 or len(outputs[0].shape) != 2:
        raise EcocError("A classifier has one output, of shape (batch, classes). Pass the model with its head on.")
    return np.asarray(ops.cast(outputs[0], "float32"))


def agree(actual: np.ndarray, expected: np.ndarray, model: keras.Model) -> np.ndarray:
    """Return, for each example, whether two arrays of outputs differ by no more than the model's rounding explains."""
    if actual.shape != expected.shape:
        return np.zeros(len(actual), bool)
    tolerance = 1e-3 if _computes_in_float32(model) else 5e-2
    size = np.nan_to_num(np.abs(expected), posinf=0).max(axis=1, keepdims=True)
    return np.isclose(actual, expected, rtol=0, atol=tolerance * size + 1e-6, equal_nan=True).all(axis=1)


def _is_random(model: keras.Model, probe: np.ndarray, outputs: np.ndarray) -> bool:
    """Return whether the model ever gives other outputs than these. One repeat could match them by chance."""
    return any(not np.array_equal(outputs, outputs_of(model, probe), equal_nan=True) for _ in range(40))


def _computes_in_float32(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "float32" and all(map(_computes_in_float32, getattr(layer, "layers", ())))


def _code_of(layer: Codewords | Decoder, given: Code | None) -> Code:
    """Return the code that the layer carries, which must be the same as any that the user gave."""
    if given not in (None, layer.code):
        raise EcocError("The model carries a different code than the one given. Leave the code out.")
    return layer.code


def _candidate_networks(
    model: keras.Model, last: LastStep | None, code: Code | None, probe: np.ndarray
) -> Iterator[tuple[keras.Model, str]]:
    """Yield networks that may output the logits, each with the activation that would give the model's outputs."""
    if last and last.is_linear:
        yield model, "linear"
    if last and last.squashing:
        yield last.without_squashing(), last.squashing

    # The graph didn't settle it, so judge by the range of the outputs. On inputs this far from any image, no logit
    # stays within the range of a sigmoid or a tanh.
    extreme = 1e3 * (probe - probe.mean())
    values = outputs_of(model, np.concatenate([probe, extreme, -extreme]))
    values = values[np.isfinite(values).all(axis=1)]
    low, high = values.min(initial=0), values.max(initial=0)
    if values.shape[1] > 1 and low >= 0 and np.allclose(values.sum(axis=1), 1, atol=2e-2):
        yield _followed_by(model, LogProbabilities(dtype="float32"), probe), "softmax"
    elif low >= 0 and high <= 1:
        yield _followed_by(model, LogOdds(dtype="float32"), probe), "sigmoid"
    elif code is not None and 0.9 < max(high, -low) <= 1:
        raise EcocError(f"The model's outputs stay within -1 and 1, so they are bits, not logits. {_PASS_THE_LOGITS}")
    elif values.shape[1] == 1 and code is None and low >= 0:
        raise EcocError("Can't tell at which value this model's one output changes class. Give it two outputs.")
    else:
        yield model, "linear"


def _with_code(network: keras.Model, activation: str, code: Code | None, probe: np.ndarray) -> LogitNetwork:
    """Pair a network of logits with `code`, or else with the identity code. `activation` follows it in the model."""
    function = keras.activations.get(activation)
    width = outputs_of(network, probe[:2]).shape[1]
    if code is None and width > 1:
        code = Code.identity(width, activation if activation in ("sigmoid", "tanh") else "softmax")
    if code is not None:
        return LogitNetwork(network, code, lambda logits: function(ops.convert_to_tensor(logits)))

    # A binary classifier with one logit z gets the two logits [0, z], whose softmax is [1 - sigmoid(z), sigmoid(z)].
    two_logits = layers.Dense(2, use_bias=False, trainable=False, dtype="float32")
    found = _with_code(_followed_by(network, two_logits, probe), activation, Code.identity(2), probe)
    two_logits.set_weights([np.array([[0.0, 1.0]])])
    return replace(found, to_outputs=lambda logits: found.to_outputs(logits[:, 1:]))


def _followed_by(model: keras.Model, layer: layers.Layer, probe: np.ndarray) -> keras.Model:
    inputs = keras.Input(probe.shape[1:])
    return keras.Model(inputs, layer(keras.tree.flatten(model(inputs))[0]))
