"""Code heads on a user's own backbone."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers

from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.layers import Codewords
from ecoc_keras.errors import EcocError
from ecoc_keras.models.catalog import member_widths
from ecoc_keras.settings import described


def code_head(backbone: keras.Model, code: CodeLike) -> keras.Model:
    """A model from images to the logits of `code`, of shape (batch, bits).

    Args:
        backbone: A Keras model from images to features. Feature maps are averaged over their positions.
        code: A `Code`, or its matrix.

    >>> backbone = keras.Sequential([keras.Input((28, 28, 1)), layers.Conv2D(8, 3, activation="relu")])
    >>> code_head(backbone, Code.hadamard(10)).output_shape
    (None, 16)
    """
    code = Code.of(code)
    images = _input_for(backbone)
    return keras.Model(images, Codewords(code)(layers.Dense(code.bits)(pooled_features(backbone, images))))


def code_ensemble(make_backbone: Callable[[], keras.Model], code: CodeLike, members: int | None = None) -> keras.Model:
    """Like `code_head`, with a new backbone for each member and the bits divided among them.

    The loss is a mean over bits, so `fit` gives each member the gradient of its own bits alone.

    Args:
        make_backbone: Returns a new Keras model from images to features at each call.
        code: A `Code`, or its matrix.
        members: Up to one for each bit. By default 4 if that divides the bits, else 2.

    >>> make = lambda: keras.Sequential([keras.Input((28, 28, 1)), layers.Conv2D(8, 3, activation="relu")])
    >>> code_ensemble(make, Code.hadamard(10)).output_shape
    (None, 16)
    """
    if isinstance(make_backbone, keras.Model) or not callable(make_backbone):
        raise EcocError("Members need separate weights: pass a function that makes a new backbone, not a backbone.")
    code = Code.of(code)
    widths = member_widths(code, members, ensemble=True)
    if sum(widths) > code.bits:
        raise EcocError(
            f"A {code.activation} compares all of its outputs, so `fit` trains it as one network. Drop members."
        )
    backbones = [make_backbone() for _ in widths]
    images = _input_for(backbones[0])
    weights = [id(weight) for backbone in backbones for weight in backbone.trainable_weights]
    if len(set(weights)) < len(weights):
        raise EcocError("The backbones share trainable weights. Make the function build a new model at each call.")
    logits = []
    for index, (backbone, width) in enumerate(zip(backbones, widths, strict=True)):
        # Wrapped, since backbones from keras.applications all have the same name.
        own = _input_for(backbone)
        member = keras.Model(own, layers.Dense(width)(pooled_features(backbone, own)), name=f"member_{index}")
        logits.append(member(images))
    return keras.Model(images, Codewords(code)(layers.Concatenate()(logits)))


def _input_for(backbone: keras.Model) -> Any:
    if not isinstance(backbone, keras.Layer):
        raise EcocError(f"A backbone is a Keras model from images to features; got {described(backbone)}.")
    if not hasattr(backbone, "input_shape"):
        raise EcocError("The backbone has no input shape. Start it with keras.Input((height, width, channels)).")
    return keras.Input(backbone.input_shape[1:])


def pooled_features(backbone: keras.Model, images: Any) -> Any:
    features, *others = keras.tree.flatten(backbone(images))
    if others or not 2 <= len(features.shape) <= 4:
        raise EcocError("A backbone has one output: features, or feature maps. Make a keras.Model of that one alone.")
    if len(features.shape) == 4:
        return layers.GlobalAveragePooling2D()(features)
    return layers.GlobalAveragePooling1D()(features) if len(features.shape) == 3 else features
