"""Model names, and the code, activation, members and default architecture that each stands for."""

import re
from dataclasses import dataclass, replace

from ecoc_keras import limits
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.errors import EcocError, require_whole, unknown

_MOST_AVERAGED = 64


@dataclass(frozen=True)
class ModelSpec:
    family: str
    activation: str
    description: str
    architecture: str = "supplement"
    ensemble: bool = False
    bits: int | None = None

    @property
    def hadamard(self) -> bool:
        return Decoding.named(self.activation).signed

    def name(self, code: Code) -> str:
        return f"{self.family}{code.bits if self.hadamard or self.ensemble else ''}"

    def code(self, classes: int, own: Code | None = None, activation: str | Decoding | None = None) -> Code:
        if own is not None and not self.hadamard:
            raise EcocError(f"{self.family} uses the identity code. Choose tanh or tanhens for a code of your own.")
        if own is None:
            own = Code.hadamard(classes, self.bits) if self.hadamard else Code.identity(classes, self.activation)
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
    """How many consecutive bits each member outputs. A softmax compares all of them, so its members each have all."""
    if members is None:
        members = 1 if not ensemble or code.decoding.joint else 4 if code.bits % 4 == 0 else min(2, code.bits)
    if code.decoding.joint:
        require_whole("members", members)
        if members > _MOST_AVERAGED:
            raise EcocError(f"A {code.activation} averages at most {_MOST_AVERAGED} members; got {members}.")
        return [code.bits] * members
    return split_bits(code.bits, members)


def split_bits(bits: int, members: int) -> list[int]:
    require_whole("members", members)
    if members > bits:
        raise EcocError(f"{bits} bits allow at most {bits} members, one per bit; got {members}.")
    return [bits // members + (index < bits % members) for index in range(members)]


MODELS = {
    spec.family.lower(): spec
    for spec in (
        ModelSpec("Softmax", "softmax", "one network, identity code, softmax"),
        ModelSpec("Logistic", "sigmoid", "one network, identity code, sigmoid"),
        ModelSpec("Tanh", "tanh", "one network, Hadamard code"),
        ModelSpec("LogisticEns", "sigmoid", "separate members, identity code, sigmoid", ensemble=True),
        ModelSpec("TanhEns", "tanh", "separate members, Hadamard code", ensemble=True),
        ModelSpec("Madry", "softmax", "Madry et al.'s MNIST network", "madry"),
        ModelSpec("TanhRamp", "tanh", "small, for near-binary images, Hadamard code", "ramp"),
        ModelSpec("SoftmaxRamp", "softmax", "the same network with a softmax", "ramp"),
        ModelSpec("TanhSteps", "tanh", "small, for near-binary images and proofs, Hadamard code", "steps"),
        ModelSpec("SoftmaxSteps", "softmax", "the same network with a softmax", "steps"),
    )
}
_PAPERS = ("softmax", "logistic", "tanh16", "logisticens10", "tanhens16", "tanhens32", "tanhens64", "madry")
LISTED_MODELS = (*_PAPERS, "tanhramp32", "softmaxramp", "tanhsteps32", "softmaxsteps")


def find_model(name: object) -> ModelSpec:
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
