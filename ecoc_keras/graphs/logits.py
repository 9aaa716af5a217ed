"""A user's model as logits and a code. Attacking its probabilities instead would flatter it.

The wiring suggests where the logits are, and only a suggestion that gives the model's own outputs back is taken.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import layers, ops

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.layers import Codewords, Decoder, LogOdds, LogProbabilities
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.graphs.trunks import Ending, find_ending

_PASS_THE_LOGITS = "Pass a model that ends before its last activation, so that its outputs are the logits."


@dataclass(frozen=True)
class Derived:
    network: keras.Model
    code: Code
    outputs: Callable[[Tensor], Tensor]  # from the network's logits back to what the model outputs
    decoder: Decoder | None = None  # that the model ends in


def outputs_of(model: keras.Model, inputs: np.ndarray) -> np.ndarray:
    try:
        outputs = keras.tree.flatten(model(inputs, training=False))
    except EcocError:
        raise
    except Exception as error:  # a user's model fails in its own ways
        raise EcocError(
            f"The model can't run on inputs of shape {inputs.shape[1:]} ({first_line(error)}). Check image_shape."
        ) from error
    if len(outputs) != 1 or len(outputs[0].shape) != 2:
        raise EcocError("A classifier has one output, of shape (batch, classes). Pass the model with its head on.")
    return np.asarray(ops.cast(outputs[0], "float32"))


def agree(ours: np.ndarray, theirs: np.ndarray, model: keras.Model) -> np.ndarray:
    """For each example, whether two computations differ by no more than the model's rounding."""
    tolerance = 1e-3 if _computes_in_float32(model) else 5e-2
    if ours.shape != theirs.shape:
        return np.zeros(len(ours), bool)
    size = np.nan_to_num(np.abs(theirs), posinf=0).max(axis=1, keepdims=True)
    return np.isclose(ours, theirs, rtol=0, atol=tolerance * size + 1e-6, equal_nan=True).all(axis=1)


def _computes_in_float32(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "float32" and all(map(_computes_in_float32, getattr(layer, "layers", ())))


def derive(model: keras.Model, code: Code | None, probe: np.ndarray) -> Derived:
    """`probe` is a batch of the model's inputs. A `code` says that the outputs are its bits."""
    ending = find_ending(model) if model.built else None
    if ending and ending.step.kind == "Decoder":
        code = _carried(ending.step.layer, code)
        return Derived(ending.without_step(), code, ending.step.layer.call, ending.step.layer)
    outputs = outputs_of(model, probe)
    ending = ending or find_ending(model)
    last = [step.layer for step in ending.passed] if ending else model.layers[-1:]
    for layer in (layer for layer in last if isinstance(layer, Codewords | Decoder)):
        if isinstance(layer, Codewords):
            code = _carried(layer, code)
        elif code is not None:
            raise EcocError(f"The model ends in a Decoder, but its wiring can't be read. {_PASS_THE_LOGITS}")
    if code is not None and code.bits != outputs.shape[1]:
        raise EcocError(f"The code has {code.bits} bits, but the network outputs {outputs.shape[1]} logits.")
    # A random model can't be compared with itself. No figure that needs its logits is given for it.
    repeatable = np.array_equal(outputs, outputs_of(model, probe), equal_nan=True)
    for network, squashing in _suggestions(model, ending, code, probe):
        found = _with_code(network, squashing, code, probe)
        ours = np.asarray(found.outputs(outputs_of(found.network, probe)))
        if not repeatable or agree(ours, outputs, model).all():
            return found
    raise EcocError(f"Can't find logits that give this model's outputs. {_PASS_THE_LOGITS}")


def _carried(layer: Codewords | Decoder, given: Code | None) -> Code:
    if given not in (None, layer.code):
        raise EcocError("The model carries a different code than the one given. Leave the code out.")
    return layer.code


def _suggestions(
    model: keras.Model, ending: Ending | None, code: Code | None, probe: np.ndarray
) -> Iterator[tuple[keras.Model, str]]:
    """Networks, each with the function that would turn its outputs into the model's."""
    if ending and ending.is_linear:
        yield model, "linear"
    if ending and ending.squashing:
        yield ending.without_squashing(), ending.squashing
    # No logit stays within the range of a sigmoid or a tanh on inputs this far from any image.
    values = outputs_of(model, np.concatenate([probe, *(reach * (probe - probe.mean()) for reach in (1e3, -1e3))]))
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


def _with_code(network: keras.Model, squashing: str, code: Code | None, probe: np.ndarray) -> Derived:
    function = keras.activations.get(squashing)
    width = outputs_of(network, probe[:2]).shape[1]
    if code is None and width > 1:
        code = Code.identity(width, squashing if squashing in ("sigmoid", "tanh") else "softmax")
    if code is not None:
        return Derived(network, code, lambda logits: function(ops.convert_to_tensor(logits)))
    # softmax([0, z]) is [1 - sigmoid(z), sigmoid(z)].
    two_logits = layers.Dense(2, use_bias=False, trainable=False, dtype="float32")
    found = _with_code(_followed_by(network, two_logits, probe), squashing, Code.identity(2), probe)
    two_logits.set_weights([np.array([[0.0, 1.0]])])
    return replace(found, outputs=lambda logits: found.outputs(logits[:, 1:]))


def _followed_by(model: keras.Model, layer: layers.Layer, probe: np.ndarray) -> keras.Model:
    inputs = keras.Input(probe.shape[1:])
    return keras.Model(inputs, layer(keras.tree.flatten(model(inputs))[0]))
