"""Putting networks together: a code head on a backbone, an ensemble of members, and the paper's named models."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers

from ecoc_keras import limits
from ecoc_keras.coding.codes import Code, CodeLike
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.coding.layers import Codewords
from ecoc_keras.data.profiles import find_profile, guess_profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture, Member
from ecoc_keras.models.catalog import find_model, member_widths
from ecoc_keras.models.classifier import Classifier, classifier_from_logits
from ecoc_keras.settings import Count, Whole, check_arguments, described

_ENSEMBLE_NAME = "ensemble"


def code_head(backbone: keras.Model, code: CodeLike) -> keras.Model:
    """Put a dense layer with one output for each bit of a code on top of your own backbone.

    Args:
        backbone: A Keras model from images to features. Feature maps are averaged over their positions.
        code: A `Code`, or its matrix.

    Returns:
        A Keras model from images to logits of shape (batch, bits), which carries the code. Compile it with
        `code_loss(code)`, and wrap it in a `Classifier` to get classes and probabilities.

    >>> backbone = keras.Sequential([keras.Input((28, 28, 1)), layers.Conv2D(8, 3, activation="relu")])
    >>> code_head(backbone, Code.hadamard(10)).output_shape
    (None, 16)
    """
    code = Code.of(code)
    images = _input_for(backbone)
    logits = layers.Dense(code.bits)(pooled_features(backbone, images))
    return keras.Model(images, Codewords(code)(logits))


def code_ensemble(make_backbone: Callable[[], keras.Model], code: CodeLike, members: int | None = None) -> keras.Model:
    """Build an ensemble whose members each have their own backbone, and output their own share of a code's bits.

    Members share no weights, so fooling one doesn't fool the others. The loss is a mean over bits, so one call of `fit`
    gives each member the gradient of its own bits alone.

    Args:
        make_backbone: A function that returns a new Keras model from images to features at each call.
        code: A `Code`, or its matrix.
        members: The number of members, up to one for each bit. The default is 4 if that divides the bits, else 2.

    Returns:
        A Keras model from images to logits of shape (batch, bits), to be used like the one from `code_head`.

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
        # Each backbone is nested in a model with a name of its own, since those from keras.applications all have one.
        inputs = _input_for(backbone)
        member = keras.Model(inputs, layers.Dense(width)(pooled_features(backbone, inputs)), name=f"member_{index}")
        logits.append(member(images))
    return keras.Model(images, Codewords(code)(layers.Concatenate()(logits)))


def _input_for(backbone: keras.Model) -> Any:
    """Return a new `keras.Input` of the backbone's input shape. Refuse a backbone that has none."""
    if not isinstance(backbone, keras.Layer):
        raise EcocError(f"A backbone is a Keras model from images to features; got {described(backbone)}.")
    if not hasattr(backbone, "input_shape"):
        raise EcocError("The backbone has no input shape. Start it with keras.Input((height, width, channels)).")
    return keras.Input(backbone.input_shape[1:])


def pooled_features(backbone: keras.Model, images: Any) -> Any:
    """Return a backbone's features for symbolic images, averaged over any positions to the shape (batch, features)."""
    features, *others = keras.tree.flatten(backbone(images))
    if others or not 2 <= len(features.shape) <= 4:
        raise EcocError("A backbone has one output: features, or feature maps. Make a keras.Model of that one alone.")
    if len(features.shape) == 4:
        return layers.GlobalAveragePooling2D()(features)
    return layers.GlobalAveragePooling1D()(features) if len(features.shape) == 3 else features


def join_members(members: Sequence[keras.Model], code: Code) -> keras.Model:
    """Return one network that outputs the members' logits side by side or, for a softmax, their mean."""
    if len(members) == 1:
        return members[0]
    images = keras.Input(members[0].input_shape[1:], name="images")
    join = layers.Average() if code.decoding.joint else layers.Concatenate()
    logits = join([member(images) for member in members])
    return keras.Model(images, logits, name=_ENSEMBLE_NAME)


def split_members(network: keras.Model) -> list[keras.Model]:
    """Return the members of a network that `join_members` made. Any other network is its own only member."""
    if network.name != _ENSEMBLE_NAME:
        return [network]
    return [layer for layer in network.layers if isinstance(layer, keras.Model)]


@check_arguments
def build_model(
    name: str,
    image_shape: tuple[Count, Count, Count] = (28, 28, 1),
    classes: Count = 10,
    *,
    members: Count | None = None,
    profile: str | None = None,
    seed: Whole = 0,
    architecture: str | Architecture | None = None,
    activation: str | Decoding | None = None,
) -> Classifier:
    """Build one of the named models, such as the paper's TanhEns16, without training it.

    Args:
        name: A name such as "tanhens16", which chooses the code, the activation and the number of members.
            `ecoc-keras list` shows the names.
        image_shape: (height, width, channels).
        classes: The number of classes.
        members: The number of networks that divide the code's bits among them, up to one for each bit. If the
            activation is a softmax, each member outputs all of the logits instead, and their logits are averaged.
        profile: The data set whose network sizes to use. The default is CIFAR-10's sizes for colour images, and
            MNIST's for grey ones.
        seed: The seed of the initial weights.
        architecture: The network under the code, in place of the one that the name stands for.
        activation: The code's activation, in place of the one that the name stands for.

    Returns:
        A `Classifier`. Its `network` is the Keras model to train.

    >>> build_model("tanhens16").network.count_params()
    223696
    """
    spec = find_model(name)
    limits.check_image_size(*image_shape[:2])
    code = spec.code(classes, activation=activation)
    data_profile = find_profile(profile or guess_profile(image_shape))
    chosen = Architecture.of(architecture or spec.architecture).prepared(None, size_is_given=False)
    chosen = chosen.suited(data_profile, ensemble=spec.ensemble)
    widths = member_widths(code, members, ensemble=spec.ensemble)
    networks = [chosen.build(Member(image_shape, bits, index, seed)) for index, bits in enumerate(widths)]
    return classifier_from_logits(join_members(networks, code), code)
