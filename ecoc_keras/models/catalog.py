"""Model names such as "tanhens16", and the code, activation, members and architecture that each stands for."""

import re
from dataclasses import dataclass, replace

from ecoc_keras import limits
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.errors import EcocError, require_whole, unknown

_MOST_AVERAGED_MEMBERS = 64


@dataclass(frozen=True)
class NamedModel:
    """What a model's name stands for. "tanhens16" is the family TanhEns with 16 bits.

    Attributes:
        family: The name without its number, spelt as in the paper.
        activation: The name of the activation that the decoder applies to each logit.
        description: The line that `ecoc-keras list` shows.
        architecture: The name of the default architecture.
        ensemble: Whether the bits are divided among several members by default.
        bits: The length of the code, or None if the name has no number.
    """

    family: str
    activation: str
    description: str
    architecture: str = "supplement"
    ensemble: bool = False
    bits: int | None = None

    @property
    def hadamard(self) -> bool:
        """Whether the default code is a Hadamard code. Otherwise it is the identity, with a bit for each class."""
        return Decoding.named(self.activation).signed

    def name(self, code: Code) -> str:
        """Return the name that tables show for this model with this code, such as "TanhEns16" or "Softmax"."""
        return f"{self.family}{code.bits if self.hadamard or self.ensemble else ''}"

    def code(self, classes: int, own: Code | None = None, activation: str | Decoding | None = None) -> Code:
        """Return the model's code for this many classes.

        Args:
            classes: The number of classes in the data.
            own: A code of the user's own, in place of the Hadamard code.
            activation: An activation in place of the model's.
        """
        if own is None:
            own = Code.hadamard(classes, self.bits) if self.hadamard else Code.identity(classes, self.activation)
        # A user's one-hot matrix comes with a sigmoid, which gives way to the activation of a Hadamard model.
        default = own.decoding if own.decoding.signed or not self.hadamard else self.activation
        code = Code(own.signs > 0, activation or default)
        if code.classes != classes:
            raise EcocError(f"The code has {code.classes} rows but the data has {classes} classes. Give one row each.")
        if self.bits not in (None, code.bits):
            raise EcocError(
                f"{self.family}{self.bits} has {self.bits} bits but the code for this data has {code.bits}. "
                f"Name the model {self.family.lower()}, without a number."
            )
        return code


def member_widths(code: Code, members: int | None, *, ensemble: bool) -> list[int]:
    """Return how many bits each member outputs.

    Members normally divide the code's columns among them, in order. A softmax compares all bits with each other, so
    each of its members outputs all of them, and their logits are averaged.

    Args:
        code: The model's code.
        members: The number of members. By default an ensemble has four, or two if four don't divide the bits evenly.
        ensemble: Whether the model has several members by default.
    """
    if members is None and (code.decoding.joint or not ensemble):
        members = 1
    elif members is None:
        members = 4 if code.bits % 4 == 0 else min(2, code.bits)  # A code can have a single bit.
    if code.decoding.joint:
        require_whole("members", members)
        if members > _MOST_AVERAGED_MEMBERS:
            raise EcocError(f"A {code.activation} averages at most {_MOST_AVERAGED_MEMBERS} members; got {members}.")
        return [code.bits] * members
    return split_bits(code.bits, members)


def split_bits(bits: int, members: int) -> list[int]:
    """Divide the bits among the members as evenly as possible.

    >>> split_bits(10, 4)
    [3, 3, 2, 2]
    """
    require_whole("members", members)
    if members > bits:
        raise EcocError(f"{bits} bits allow at most {bits} members, one per bit; got {members}.")
    return [bits // members + (index < bits % members) for index in range(members)]


MODELS = {
    model.family.lower(): model
    for model in (
        NamedModel("Softmax", "softmax", "one network, identity code, softmax"),
        NamedModel("Logistic", "sigmoid", "one network, identity code, sigmoid"),
        NamedModel("Tanh", "tanh", "one network, Hadamard code"),
        NamedModel("LogisticEns", "sigmoid", "separate members, identity code, sigmoid", ensemble=True),
        NamedModel("TanhEns", "tanh", "separate members, Hadamard code", ensemble=True),
        NamedModel("Madry", "softmax", "Madry et al.'s MNIST network", "madry"),
        NamedModel("TanhRamp", "tanh", "small, for near-binary images, Hadamard code", "ramp"),
        NamedModel("SoftmaxRamp", "softmax", "the same network with a softmax", "ramp"),
        NamedModel("TanhSteps", "tanh", "small, for near-binary images and proofs, Hadamard code", "steps"),
        NamedModel("SoftmaxSteps", "softmax", "the same network with a softmax", "steps"),
    )
}
_IN_THE_PAPER = ("softmax", "logistic", "tanh16", "logisticens10", "tanhens16", "tanhens32", "tanhens64", "madry")
# `ecoc-keras list` and tables show the models in this order.
LISTED_MODELS = (*_IN_THE_PAPER, "tanhramp32", "softmaxramp", "tanhsteps32", "softmaxsteps")


def find_model(name: object) -> NamedModel:
    """Return what a name such as "tanhens16" stands for. Upper and lower case don't matter."""
    if not isinstance(name, str):
        raise EcocError(
            f"The model is a name such as 'tanh16'; got a {type(name).__name__}. Pass a network of your own as "
            "architecture=, or store a trained one with save_run."
        )
    match = re.fullmatch(r"([a-z]+)([0-9]{0,9})", name.lower())
    if not match or match[1] not in MODELS:
        raise unknown("model", name, LISTED_MODELS)
    bits = int(match[2]) if match[2] else None
    if bits is not None:
        limits.check_bits(bits)
    return replace(MODELS[match[1]], bits=bits)
