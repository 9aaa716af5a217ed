"""What training starts from: an architecture's new weights, a network of the user's own, or a finished run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ecoc_keras import backend
from ecoc_keras.coding.codes import Code, read_code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.dataset import Dataset, RawData
from ecoc_keras.data.seen_images import SeenImages
from ecoc_keras.errors import EcocError, listed, unknown
from ecoc_keras.measurement.statistics import share
from ecoc_keras.models.architecture import Architecture, Member
from ecoc_keras.models.architectures.own import OwnNetwork
from ecoc_keras.models.catalog import find_model, member_widths
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike
from ecoc_keras.store.ancestry import run_of_file, seen_by_model, seen_by_run
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, open_run, read_run, run_folders
from ecoc_keras.training.code_kinds import CodeKind, names_a_kind
from ecoc_keras.training.config import TrainingConfig, stored_architecture
from ecoc_keras.training.options import TrainOptions

if TYPE_CHECKING:
    from ecoc_keras.models.backbones import Backbones

# With --start-from, the parent run decides these options.
_DECIDED_BY_THE_PARENT = ("architecture", "width", "weights", "pixel_scale", "members", "code", "activation")


class StartingPoint:
    """The model before training, as far as it is known without the data.

    It is made before the data is read, so that a wrong name or a missing file is reported at once, and because the
    network may decide the size at which images are read.

    Attributes:
        model: What the model's name stands for.
        parent: The run that `--start-from` names, if any.
        network: An architecture, or the user's own networks, which become an architecture once the data is known.
        origin: The run that the starting weights come from, if any: the parent, or the run that holds the file that
            `--architecture` names.
        code_kind: The kind of code that `--code` names, if any. It makes its matrix only once the data is split, so
            until then the model has the Hadamard code of the same length.
    """

    def __init__(self, model: str, options: TrainOptions) -> None:
        """Open the network and the code that `train` starts from. `origin` is the run that has its weights, if any."""
        self.model, self._options = find_model(model), options
        self.parent = _open_parent(options)
        self.network: Architecture | Backbones
        self.origin: Run | None
        if self.parent:
            self.network, self.origin = stored_architecture(self.parent), self.parent
        else:
            self.network, self.origin = _open_network(self.model.architecture, options)
        self.code_kind, self._own_code = self._open_code(options.get("code"))
        activation = options.get("activation")
        self._activation = None if activation is None else Decoding.of(activation)

    def _open_code(self, given: Any) -> tuple[CodeKind | None, Code | None]:
        """Return the kind of code that `--code` names, or else the code that it gives. At least one of them is None."""
        if given is None:
            return None, None
        if not self.model.hadamard:
            raise EcocError(f"{self.model.family} uses the identity code. Choose tanh or tanhens for another code.")
        if names_a_kind(given):
            return CodeKind.of(given).prepared(self.network if isinstance(self.network, Architecture) else None), None
        if not isinstance(given, str | os.PathLike):
            return None, Code.of(given)
        path = Path(given).expanduser()
        if not path.suffix and not path.exists():
            raise EcocError(f"{unknown('code', str(given), CodeKind.known())} Or give the path of a .npy or CSV file.")
        return None, Code.of(read_code(path))

    @property
    def default_recipe(self) -> str:
        return self.network.recipe if isinstance(self.network, Architecture) else OwnNetwork.recipe

    @property
    def longest_side(self) -> int | None:
        """The side that photographs are shrunk to by default, if the architecture has its own."""
        return self.network.longest_side if isinstance(self.network, Architecture) else None

    def image_size(self) -> tuple[int, int] | None:
        """Return the height and width to read images at, if the network needs or prefers one."""
        return self.parent.facts.data.image_shape[:2] if self.parent else self.network.image_size()

    def fitted_to(self, raw: RawData, data_name: str) -> tuple[Code, list[int], Architecture]:
        """Return the code, the number of bits in each member, and the architecture, for these classes and images."""
        if self.parent:
            self._require_the_parents_model(self.parent, raw, data_name)
            code = self.parent.code.with_classes(len(raw.class_names), _old_places(self.parent, raw.class_names))
            member_bits = list(self.parent.facts.settings.member_bits)
            if code.bits != self.parent.code.bits:
                member_bits = member_widths(code, len(member_bits), ensemble=self.model.ensemble)
        else:
            code = self.model.code(len(raw.class_names), self._own_code, self._activation)
            member_bits = member_widths(code, self._options.get("members"), ensemble=self.model.ensemble)
        if isinstance(self.network, Architecture):
            return code, member_bits, self.network
        image_shape, pixel_scale = raw.examples.images.shape[1:], self._options.get("pixel_scale")
        return code, member_bits, self.network.architecture(image_shape, len(member_bits), pixel_scale)

    def _require_the_parents_model(self, parent: Run, raw: RawData, data_name: str) -> None:
        """Refuse a --start-from run that doesn't suit the images, the classes or the model that are to be trained."""
        if raw.examples.images.shape[1:] != parent.facts.data.image_shape:
            raise EcocError(f"{parent.path} has another image shape than {data_name}. Name its own data.")
        if missing := [name for name in parent.class_names if name not in raw.class_names]:
            raise EcocError(
                f"{parent.path} has other classes than {data_name}, which lacks {listed(missing)}. "
                "Name its own data, which may have gained images and classes."
            )
        # In a one-hot code each class has its own output. Outputs can be added only if the old classes stay in order,
        # and only to a network that outputs all of them.
        places, is_changed = _old_places(parent, raw.class_names), list(raw.class_names) != parent.class_names
        can_add_outputs = places == sorted(places) and parent.facts.settings.member_bits[0] == parent.code.bits
        if is_changed and not parent.code.decoding.signed and not can_add_outputs:
            raise EcocError(f"{parent.path} can't take the other classes of {data_name}. Train without --start-from.")
        name = parent.facts.settings.model
        if self.model.name(parent.code) != name or self.model.bits not in (None, parent.code.bits):
            raise EcocError(f"{parent.path} is a {name}. Name that model.")

    def seen_images(self, *places: PathLike | None) -> SeenImages | None:
        """Return the images that the starting weights have learnt from, or None if the weights are new.

        Call `fitted_to` first, since that makes the user's networks. An earlier run's data is looked for in `places`.
        """
        if self.origin:
            return seen_by_run(self.origin, *places)
        if isinstance(self.network, Architecture):
            return None
        return sum((seen_by_model(model, *places) for model in self.network.models), SeenImages())

    def parents_weights(self, config: TrainingConfig, data: Dataset) -> dict[int, list[np.ndarray]]:
        """Return the weights of each of the parent's members, by its index. Without a parent there are none.

        If the model has gained outputs for new classes, those start from zeros.
        """
        if self.parent is None:
            return {}
        weights = {index: member.get_weights() for index, member in enumerate(load_members(self.parent))}
        if config.code.bits == self.parent.code.bits:
            return weights
        places = _old_places(self.parent, data.class_names)
        wider = config.architecture.build(Member(data.image_shape, config.code.bits, 0, config.seed))
        shapes = [each.shape for each in wider.get_weights()]

        def widened(old: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            if old.shape == shape:
                return old
            if old.shape != (*shape[:-1], len(places)):
                raise EcocError(f"{config.architecture.title()} can't gain outputs. Train without --start-from.")
            new = np.zeros(shape, old.dtype)
            new[..., places] = old
            return new

        return {index: list(map(widened, own, shapes, strict=True)) for index, own in weights.items()}


def _old_places(parent: Run, class_names: Sequence[str]) -> list[int]:
    """Return the number that each of the parent's classes has among these names."""
    return [list(class_names).index(name) for name in parent.class_names]


def compared_with_parent(parent: Run, data: Dataset, correct: np.ndarray) -> dict[str, Any] | None:
    """Return the parent's accuracy and the new model's, on the test images of the classes that the parent has.

    `correct` says which test images the new model gets right. Neither model has learnt from any of them.
    """
    parents_labels = np.full(len(data.class_names), -1)
    parents_labels[_old_places(parent, data.class_names)] = np.arange(len(parent.class_names))
    rows = np.flatnonzero(parents_labels[data.test.labels] >= 0)
    if not len(rows):
        return None
    test = data.test.take(rows)
    parents_correct = load(parent).forward(test.images).correct(parents_labels[test.labels])
    return {"parent": share(parents_correct, test.groups), "own": share(correct[rows], test.groups)}


def load_members(run: Run) -> list[backend.Model]:
    """Return the members of a finished run as separate networks."""
    network = load(run).network
    from ecoc_keras.models.building import split_members

    return list(split_members(network))


def _open_parent(options: TrainOptions) -> Run | None:
    """Return the run that --start-from names, if any, and refuse the options that conflict with it."""
    given, out = options.get("start_from"), options.get("out")
    if given is None:
        return None
    parent = open_run(given)
    for name in _DECIDED_BY_THE_PARENT:
        if options.get(name) is not None:
            raise EcocError(f"--start-from takes the {name.replace('_', ' ')} of {parent.path}. Drop that option.")
    if out and Path(out).expanduser().resolve() == parent.path.resolve():
        raise EcocError("--start-from writes a new run and leaves the old one as it is. Choose another --out.")
    return parent


def _open_network(default: str, options: TrainOptions) -> tuple[Architecture | Backbones, Run | None]:
    """Return the network that `--architecture` stands for, and the run that it is taken from, if any."""
    given: Any = default if options.get("architecture") is None else options["architecture"]
    weights = Path(folder).expanduser() if (folder := options.get("weights")) else None
    if _is_an_architecture(given):
        if options.get("pixel_scale") is not None:
            raise EcocError("--pixel-scale describes a network of your own. Drop it, or pass that as --architecture.")
        return Architecture.of(given).prepared(weights, size_is_given=options.get("image_size") is not None), None
    if weights:
        raise EcocError("A network of your own has its weights already. Drop --weights.")
    file = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if file and not file.is_file():
        return _find_kept_copy(Path(given), options.get("out"))
    backend.start()
    from ecoc_keras.models.backbones import Backbones

    origin = run_of_file(file) if file else None
    return Backbones(given, options.get("seed") or 0), origin


def _is_an_architecture(given: object) -> bool:
    """Return whether this is an `Architecture`, its class or its name, and not a file, a Keras model or a function."""
    if isinstance(given, str):
        return not Path(given).suffix and not Path(given).expanduser().is_file()
    return isinstance(given, Architecture) or (isinstance(given, type) and issubclass(given, Architecture))


def _find_kept_copy(file: Path, out: PathLike | None) -> tuple[Architecture, Run]:
    """Return a run's copy of a network whose file is gone, so that the command that began the run still resumes it."""
    copies: dict[str, tuple[Architecture, Run]] = {}
    for folder in [Path(out).expanduser()] if out else run_folders():
        with suppress(EcocError):
            run = read_run(folder)
            settings = run.settings.get("architecture_settings", {})
            if settings.get("source") == file.name:
                copies[settings["digest"]] = stored_architecture(run), run
    if len(copies) != 1:
        raise EcocError(f"{file} doesn't exist. Give --architecture a .keras file, or a name from `ecoc-keras list`.")
    say(f"{file} doesn't exist, so the copy of it that a run has kept is used.")
    return copies.popitem()[1]
