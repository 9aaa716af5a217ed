"""From the arguments of `train` to a run that is wanted. Everything is checked here, before anything is written."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ecoc_keras import backend, limits
from ecoc_keras.coding.codes import Code, read_code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.dataset import Dataset, RawData, is_named
from ecoc_keras.data.loading import identify, labels_file, read_source, split_dataset
from ecoc_keras.data.named.catalog import is_the_papers
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.data.reading import Reading
from ecoc_keras.data.seen_images import SeenImages
from ecoc_keras.data.splitting import with_validation
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.architectures.own import Own
from ecoc_keras.models.catalog import ModelSpec, find_model, member_widths
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, without_none
from ecoc_keras.store import migrations
from ecoc_keras.store.ancestry import run_of_file, seen_by_model, seen_by_run
from ecoc_keras.store.loading import load
from ecoc_keras.store.records import CodeRecord, RunRecord
from ecoc_keras.store.run_data import ADDED_SINCE, describe_data, own_images
from ecoc_keras.store.runs import RUNS, Run, check_destination, open_run, read_run, run_folders
from ecoc_keras.training import naming
from ecoc_keras.training.options import TrainOptions
from ecoc_keras.training.plan import Method, Plan, make_plan, stored_architecture
from ecoc_keras.training.recipes import Recipe
from ecoc_keras.training.session import Intent

Reader = Callable[[str, PathLike | None, Reading], RawData]
_FROM_THE_PARENT = ("architecture", "width", "weights", "pixel_scale", "members", "code", "activation")


def intend(dataset: PathLike, model: str, options: TrainOptions, read: Reader = read_source) -> Intent:
    """Return the run that these arguments mean: one that they began earlier, or else a new one."""
    request = _Request(dataset, model, options, read)
    for begun in request.begun_runs():
        with suppress(EcocError):
            if intent := request.continuing(begun):
                return intent
    return request.anew()


class _Request:
    """The arguments of `train`, with all that follows from them before the data is read."""

    def __init__(self, dataset: PathLike, model: str, options: TrainOptions, read: Reader) -> None:
        self.model, self.options, self.read = model, options, read
        self.spec, self.seed = find_model(model), options.get("seed") or 0
        self.out = None if (given := options.get("out")) is None else Path(given).expanduser()
        self.parent = parent = _parent(options)
        # The origin is the run whose weights the training starts from, in whole or in part.
        self.network: Any
        self.origin: Run | None
        self.network, self.origin = (
            (stored_architecture(parent), parent) if parent else _network(self.spec, options, self.out)
        )
        self.recipe = Recipe.of(options.get("recipe") or getattr(self.network, "recipe", Own.recipe))
        self.profile = find_profile(name) if (name := options.get("profile")) else parent and parent.profile
        self.code = _own_code(options.get("code"))
        self.activation = None if (activation := options.get("activation")) is None else Decoding.of(activation)
        self.data_name, self.source = identify(dataset)
        self.folder = self.out or RUNS / naming.short_name(self.data_name, model, self.recipe.name)
        check_destination(self.folder)
        if not is_named(self.source) and self.folder.resolve().is_relative_to(Path(self.source).resolve()):
            raise EcocError(
                f"{self.folder} is inside the data, where it would be read as a class. Pass an --out elsewhere."
            )
        size = parent.facts.data.image_shape[:2] if parent else self.network.image_size()
        # A backbone is often reused on other data, which the earlier run's --groups would not describe.
        earlier = self.origin.facts.data if self.origin and not is_named(self.source) else None
        inherited_groups = earlier.reading.groups if earlier and (parent or earlier.name == self.data_name) else None
        self.reading = Reading(
            image_size=options.get("image_size") or size,  # type: ignore[arg-type]
            longest_side=getattr(self.network, "longest_side", None),
            pixel_max=options.get("pixel_max"),
            labels=labels_file(labels, dataset) if (labels := options.get("labels")) else None,
            layout=options.get("layout") or "auto",
            groups=options.get("groups") or inherited_groups,
        )

    def begun_runs(self) -> Iterator[Run]:
        """Yield the stored runs that these arguments may have begun, and whose split a new run might not repeat."""
        for folder in [self.out] if self.out else run_folders():
            try:
                run = read_run(folder)
            except EcocError:
                continue
            facts = run.facts
            if facts.finished and (self.options.get("overwrite") or not migrations.predates_image_lists(facts)):
                continue
            is_alike = facts.seed == self.seed and facts.settings.recipe == self.recipe.name
            if is_alike and (self.out or naming.is_named_for(folder, self.model, self.options, facts)):
                yield run

    def continuing(self, begun: Run) -> Intent | None:
        """Return the stored run with its own images and defaults, or None if the arguments describe another run."""
        reading = migrations.reading_then(begun.facts, Path(self.source), self.reading)
        raw = self.read(self.source, self.options.get("data_dir"), reading)
        data = own_images(begun.facts, begun.path, begun.images_folder, self.source, raw, reading)
        if ADDED_SINCE in data.split and (begun.facts.finished or self.options.get("overwrite")):
            return None
        then = {k: v for k, v in migrations.options_then(begun.facts).items() if self.options.get(k) is None}
        plan, code, method = self._planned(data, *self._model_for(raw), without_none(then))
        plan = plan.but(**{name: None for name, value in then.items() if value is None})
        method = Method.of(plan, code, method.architecture)
        facts = self._record(plan, code, method, data)
        return None if naming.differences(begun.facts, facts) else self._intent(Run(begun.path, facts), data, method)

    def anew(self) -> Intent:
        raw = self.read(self.source, self.options.get("data_dir"), self.reading)
        limits.check_classes(len(raw.class_names))
        model = self._model_for(raw)
        data = split_dataset(self.data_name, self.source, raw, self.reading, self._seen())
        if self.options.get("validation") is not None:  # It takes the place of the data's own validation images.
            data = with_validation(data, 0, self.seed)
        plan, code, method = self._planned(data, *model, {})
        if data.validation is None:
            data = with_validation(data, plan.validation, self.seed, may_be_known=method.objective.robust)
        if self.options.get("decoder") == "calibrated" and data.calibration is None:
            raise EcocError(
                f"{data.name} has no images to calibrate on that the model hasn't learnt from. Add some, or drop "
                "--decoder calibrated and give `calibrate` new images later."
            )
        facts = self._record(plan, code, method, data)
        return self._intent(
            Run(self.out or naming.default_folder(self.model, self.options, facts), facts), data, method
        )

    def _model_for(self, raw: RawData) -> tuple[Code, list[int], Architecture]:
        """Return the code, the number of bits in each member, and the members' network."""
        image_shape = raw.examples.images.shape[1:]
        if self.parent:
            _require_the_parents_model(self.parent, self.spec, self.data_name, raw)
            return self.parent.code, list(self.parent.facts.settings.member_bits), self.network
        code = self.spec.code(len(raw.class_names), self.code, self.activation)
        widths = member_widths(code, self.options.get("members"), ensemble=self.spec.ensemble)
        if isinstance(self.network, Architecture):
            return code, widths, self.network
        return code, widths, self.network.architecture(image_shape, len(widths), self.options.get("pixel_scale"))

    def _seen(self) -> SeenImages | None:
        """Return the images that the starting weights were fitted to, or None if the weights are new."""
        places = (self.options.get("data_dir"), None if is_named(self.source) else self.source)
        if self.origin:
            return seen_by_run(self.origin, *places)
        if isinstance(self.network, Architecture):
            return None
        return sum((seen_by_model(model, *places) for model in self.network.models), SeenImages())

    def _planned(
        self, data: Dataset, code: Code, widths: list[int], network: Architecture, defaults: dict[str, Any]
    ) -> tuple[Plan, Code, Method]:
        profile = self.profile or find_profile(data.profile)
        architecture = network.suited(profile, ensemble=self.spec.ensemble)
        if width := self.options.get("width"):
            architecture = architecture.widened(width)
        if self.recipe.is_the_papers and not self.parent and self.code is None:
            code = architecture.papers_code(code)
        if self.parent:
            settings = self.parent.facts.settings
            is_a_choice = "validation" not in self.parent.facts.data.split  # Otherwise the parent's data decided it.
            defaults = {"eps": settings.eps, "validation": (is_a_choice and settings.validation) or None} | defaults
        if data.validation is not None and "validation" in data.split:
            defaults = defaults | {"validation": float(len(data.validation) / data.class_counts.sum())}
        plan = make_plan(
            self.recipe.suited(profile),
            profile,
            cast(TrainOptions, defaults | without_none(dict(self.options))),
            model=self.spec.name(code),
            code=code,
            architecture=architecture,
            member_bits=widths,
            counts=data.class_counts,
            image_shape=data.image_shape,
            papers_data=is_the_papers(self.source),
        )
        return plan, code, Method.of(plan, code, architecture)

    def _record(self, plan: Plan, code: Code, method: Method, data: Dataset) -> RunRecord:
        facts = new_record(plan, code, method, self.seed, data, self.folder, self.options.get("data_dir"))
        return facts.but(started_from=self.parent and self.parent.as_parent())

    def _intent(self, run: Run, data: Dataset, method: Method) -> Intent:
        overwrite, snapshots = bool(self.options.get("overwrite")), self.options.get("snapshots")
        return Intent(run, data, method, overwrite, snapshots=snapshots, initial_weights=_weights_of(self.parent))


def new_record(
    plan: Plan, code: Code, method: Method, seed: int, data: Dataset, folder: Path, data_dir: PathLike | None
) -> RunRecord:
    return RunRecord(
        settings=plan.to_json(),  # type: ignore[arg-type]
        seed=seed,
        code=CodeRecord(**code.get_config()),
        class_names=data.class_names,
        data=describe_data(data, folder, data_dir),
        user_code=method.user_code() | code.decoding.user_code(),
    )


def _own_code(given: Any) -> Code | None:
    if given is None:
        return None
    return Code.of(read_code(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else given)


def _parent(options: TrainOptions) -> Run | None:
    if (given := options.get("start_from")) is None:
        return None
    parent = open_run(given)
    for name in (name for name in _FROM_THE_PARENT if options.get(name) is not None):
        raise EcocError(f"--start-from takes the {name.replace('_', ' ')} of {parent.path}. Drop that option.")
    if (out := options.get("out")) and Path(out).expanduser().resolve() == parent.path.resolve():
        raise EcocError("--start-from writes a new run and leaves the old one as it is. Choose another --out.")
    return parent


def _network(spec: ModelSpec, options: TrainOptions, out: Path | None) -> tuple[Any, Run | None]:
    """Return an `Architecture`, or the `Backbones` that become one once the data is known, and any run it is from."""
    given = spec.architecture if options.get("architecture") is None else options["architecture"]
    weights = Path(place).expanduser() if (place := options.get("weights")) else None
    is_name = isinstance(given, str) and not Path(given).suffix and not Path(given).expanduser().is_file()
    if is_name or isinstance(given, Architecture) or (isinstance(given, type) and issubclass(given, Architecture)):
        if options.get("pixel_scale") is not None:
            raise EcocError("--pixel-scale describes a network of your own. Drop it, or pass that as --architecture.")
        return Architecture.of(given).prepared(weights, size_is_given=options.get("image_size") is not None), None
    if weights:
        raise EcocError("A network of your own has its weights already. Drop --weights.")
    if isinstance(given, str | os.PathLike) and not Path(given).expanduser().is_file():
        return _kept_copy(Path(given), out)
    backend.start()
    from ecoc_keras.models.backbones import Backbones

    origin = run_of_file(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else None
    return Backbones(given, options.get("seed") or 0), origin


def _kept_copy(path: Path, out: Path | None) -> tuple[Architecture, Run]:
    """Return a run's copy of a network whose file is gone, so that the command that began the run resumes it."""
    copies: dict[str, tuple[Architecture, Run]] = {}
    for folder in [out] if out else run_folders():
        with suppress(EcocError):
            run = read_run(folder)
            if (settings := Plan.of(run).architecture_settings).get("source") == path.name:
                copies[settings["digest"]] = stored_architecture(run), run
    if len(copies) != 1:
        raise EcocError(f"{path} doesn't exist. Give --architecture a .keras file, or a name from `ecoc-keras list`.")
    say(f"{path} doesn't exist, so the copy of it that a run has kept is used.")
    return copies.popitem()[1]


def _require_the_parents_model(parent: Run, spec: ModelSpec, data_name: str, raw: RawData) -> None:
    if list(raw.class_names) != parent.class_names or raw.examples.images.shape[1:] != parent.facts.data.image_shape:
        raise EcocError(f"{parent.path} has other classes or another image shape than {data_name}. Name its own data.")
    if spec.name(parent.code) != parent.facts.settings.model or spec.bits not in (None, parent.code.bits):
        raise EcocError(f"{parent.path} is a {parent.facts.settings.model}. Name that model.")


def _weights_of(parent: Run | None) -> dict[int, Any]:
    if parent is None:
        return {}
    network = load(parent).network
    from ecoc_keras.models.building import split_members

    return {index: member.get_weights() for index, member in enumerate(split_members(network))}
