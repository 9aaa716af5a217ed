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
from ecoc_keras.models.classifier import Classifier, of_logits
from ecoc_keras.settings import Count, Whole, checked, described

# Code heads on a user's own backbone.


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


# A model's members, apart and as one network.


def join_members(members: Sequence[keras.Model], code: Code) -> keras.Model:
    """One network whose logits are those of the members: side by side, or for a softmax their mean."""
    if len(members) == 1:
        return members[0]
    images = keras.Input(members[0].input_shape[1:], name="images")
    join = keras.layers.Average() if code.decoding.joint else keras.layers.Concatenate()
    logits = join([member(images) for member in members])
    return keras.Model(images, logits, name="ensemble")


def split_members(network: keras.Model) -> list[keras.Model]:
    """Undoes `join_members`."""
    return (
        [layer for layer in network.layers if isinstance(layer, keras.Model)]
        if network.name == "ensemble"
        else [network]
    )


@checked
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
    """An untrained model.

    Args:
        name: Such as "tanhens16". It chooses the code, the activation and the members.
        image_shape: (height, width, channels).
        classes: How many there are.
        members: Networks that share out the bits, up to one each. A softmax averages theirs.
        profile: Whose network sizes to use. By default CIFAR-10's for colour images, and MNIST's for grey ones.
        seed: Decides the initial weights.
        architecture: The network under the code, if not the name's own.
        activation: The decoder's, if not the name's own.

    >>> build_model("tanhens16").network.count_params()
    223696
    """
    spec = find_model(name)
    limits.check_image_size(*image_shape[:2])
    code = spec.code(classes, activation=activation)
    sizes = find_profile(profile or guess_profile(image_shape))
    chosen = Architecture.of(architecture or spec.architecture).prepared(None, size_is_given=False)
    chosen = chosen.suited(sizes, ensemble=spec.ensemble)
    widths = member_widths(code, members, ensemble=spec.ensemble)
    parts = [chosen.build(Member(image_shape, bits, index, seed)) for index, bits in enumerate(widths)]
    return of_logits(join_members(parts, code), code)
