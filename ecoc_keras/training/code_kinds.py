"""The kinds of code that `--code` can name: Hadamard, random, optimised and learned."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, SkipValidation

from ecoc_keras import backend
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.resizing import resized, with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture, Member
from ecoc_keras.progress import Progress
from ecoc_keras.seams import Seam
from ecoc_keras.settings import without_none
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, RunLike, open_run

# The mean features of a class are taken from at most this many of its images.
_IMAGES_PER_CLASS = 20


@dataclass(frozen=True, eq=False)
class CodeRequest:
    """The code that a `CodeKind` is asked to make.

    Attributes:
        classes: The number of rows that it must have.
        bits: The number of columns.
        seed: The run's seed, which is the only source of randomness that keeps a run repeatable.
        train: The run's training images and their labels. No held-out or test image is among them.
    """

    classes: int
    bits: int
    seed: int
    train: Split


class CodeKind(Seam):
    """A way to choose codewords. A subclass needs a `name` and `matrix`, and is chosen with `code=` or `--code`.

    Its fields are its settings. They become options of `train` and keys of experiment files, and are stored with the
    run, as the matrix itself is.

    >>> class Counting(CodeKind):
    ...     name = "counting"
    ...     def matrix(self, request):
    ...         return np.arange(request.classes)[:, None] >> np.arange(request.bits) & 1
    >>> Code(Counting().matrix(CodeRequest(classes=8, bits=3, seed=0, train=None)))
    <Code: 8 classes, 3 tanh bits, distance 1>
    """

    kind = "code"
    home = __name__

    def matrix(self, request: CodeRequest) -> ArrayLike:
        """Return a matrix of 0/1 or of -1/+1, of shape (request.classes, request.bits), whose rows all differ."""
        raise NotImplementedError

    def prepared(self, architecture: Architecture | None) -> Self:
        """Return a copy that holds any files which the settings name. This comes before the data is read.

        `architecture` is the one that is to be trained, unless that is a network of the user's own.
        """
        return self

    def make(self, request: CodeRequest, like: Code) -> Code:
        """Return the checked code, with the activation of the code `like`."""
        signs = Code(self.matrix(request)).signs
        if signs.shape != (request.classes, request.bits):
            raise EcocError(
                f"{self.title()} has the shape {signs.shape}. "
                f"Make it {request.classes} rows of {request.bits} bits, as the request says."
            )
        return Code(signs > 0, like.decoding)


class Hadamard(CodeKind):
    name = "hadamard"
    description = "rows of a Hadamard matrix, as in the paper"

    def matrix(self, request: CodeRequest) -> ArrayLike:
        return Code.hadamard(request.classes, request.bits).signs


class Random(CodeKind):
    name = "random"
    description = "a coin toss for each bit"

    def matrix(self, request: CodeRequest) -> ArrayLike:
        return Code.random(request.classes, request.bits, request.seed).signs


class Optimised(CodeKind):
    name = "optimised"
    description = "the largest distances between rows and between columns that a search finds"

    def matrix(self, request: CodeRequest) -> ArrayLike:
        return Code.optimised(request.classes, request.bits, request.seed).signs


class Learned(CodeKind):
    """Codewords whose distances follow how alike the classes look to another network.

    The similarity of two classes is the cosine between the mean features of their training images, after the mean over
    all classes is subtracted.

    Attributes:
        digest: A hash of that network's weights, which tells codes that were learned from different ones apart.
        source: The run or the pretrained architecture that `similarity_from` names, once it is opened.
    """

    name = "learned"
    description = "distances that follow how alike the classes look to another network"

    similarity_from: RunLike = Field(
        default="resnet18",
        title="RUN|NAME",
        description="Judge how alike the classes are by the features of this finished run, or of this pretrained "
        "architecture. Default: resnet18.",
    )
    similar_classes: Literal["near", "distant"] = Field(
        default="near", description="Give classes that look alike near or distant codewords. Default: near."
    )
    digest: str = Field(default="", exclude=True)
    source: SkipValidation[Run | Architecture | None] = Field(default=None, exclude=True, repr=False)

    def prepared(self, architecture: Architecture | None) -> Self:
        name = self.similarity_from
        if not isinstance(name, str) or name not in Architecture.known():
            run = open_run(name)
            return self.but(similarity_from=run.name, source=run, digest=run.weights_hash)
        # The architecture that is to be trained may hold weights that were given as a file, so it is preferred.
        if architecture is None or architecture.name != name:
            try:
                architecture = Architecture.of(name).prepared(None, size_is_given=False)
            except EcocError as error:
                raise EcocError(
                    f"A learned code compares the classes with {name}, whose weights can't be fetched. "
                    "Connect and try again, or give --similarity-from a finished run."
                ) from error
        if not architecture.members_share_a_start:
            raise EcocError(f"{name} isn't pretrained. Give --similarity-from a finished run, or resnet18.")
        return self.but(source=architecture, digest=hashlib.sha256(repr(architecture).encode()).hexdigest()[:16])

    def to_json(self) -> dict[str, Any]:
        return {"similarity_from": self.similarity_from, "similar_classes": self.similar_classes, "digest": self.digest}

    def matrix(self, request: CodeRequest) -> ArrayLike:
        means = self._mean_features(request)
        centred = means - means.mean(axis=0)
        directions = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
        return Code.learned(directions @ directions.T, request.bits, self.similar_classes, request.seed).signs

    def _mean_features(self, request: CodeRequest) -> np.ndarray:
        """Return the mean features of each class's first few training images. A class without any gets the mean."""
        backend.start_deterministic()
        from ecoc_keras.models.classifier import classifier_from_logits

        if isinstance(self.source, Architecture):
            network = self.source.build(Member(request.train.images.shape[1:], bits=2, index=0, seed=0))
            classifier = classifier_from_logits(network, Code.identity(2))
        else:
            classifier = load(self.source or self.similarity_from)
        rows = [np.flatnonzero(request.train.labels == label)[:_IMAGES_PER_CLASS] for label in range(request.classes)]
        sample = request.train.take(np.concatenate(rows))
        height, width, channels = classifier.image_shape
        images = with_channels(resized("The training set", sample.images[:], (height, width)), channels)
        with Progress("Comparing the classes", len(sample)) as progress:
            features = classifier.forward(images, features=True, progress=progress).features
        by_class = (features[sample.labels == label] for label in range(request.classes))
        return np.stack([(each if len(each) else features).mean(axis=0) for each in by_class])


def names_a_kind(code: object) -> bool:
    """Return whether a value of the option `code` is a kind of code, and not a file or a matrix."""
    if isinstance(code, str):
        return code.lower() in CodeKind.known()
    return isinstance(code, CodeKind) or (isinstance(code, type) and issubclass(code, CodeKind))


def code_setting_names() -> set[str]:
    """Return the names of the settings that the known kinds of code have, such as "similar_classes"."""
    return {
        name for each in CodeKind.known().values() for name, field in each.model_fields.items() if not field.exclude
    }


def with_code_settings(options: Mapping[str, Any], own_names: set[str]) -> dict[str, Any]:
    """Return the options with any settings of a kind of code moved into the option `code`.

    The options in `own_names` stay where they are, even if a kind of code has a setting of the same name.
    """
    names = code_setting_names() - own_names
    settings = without_none({name: value for name, value in options.items() if name in names})
    rest = {name: value for name, value in options.items() if name not in names}
    if names_a_kind(rest.get("code")):
        return rest | {"code": CodeKind.of(rest["code"], **settings)}
    if settings:
        name = next(iter(settings))
        owners = [kind for kind, each in CodeKind.known().items() if name in each.model_fields]
        raise EcocError(f"--{name.replace('_', '-')} is a setting of a kind of code. Add --code {owners[0]}.")
    return rest


def taking_code_settings[F: Callable[..., Any]](own_names: set[str]) -> Callable[[F], F]:
    """Return a decorator that lets a function take the settings of a kind of code beside its own keyword options."""

    def decorate(function: F) -> Any:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            return function(*arguments, **with_code_settings(options, own_names))

        return call

    return decorate
