"""A model's members, apart and as one network."""

from collections.abc import Sequence

import keras

from ecoc_keras import limits
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.profiles import find_profile, guess_profile
from ecoc_keras.models.architecture import Architecture, Member
from ecoc_keras.models.catalog import find_model, member_widths
from ecoc_keras.models.classifier import Classifier, of_logits
from ecoc_keras.settings import Count, Whole, checked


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
