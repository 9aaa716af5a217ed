"""From the arguments of `train` to a run that is wanted. Everything is checked here, before anything is written."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

from ecoc_keras import backend
from ecoc_keras.coding.code_files import read_code
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.catalog import is_the_papers
from ecoc_keras.data.dataset import Dataset
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.data.reading import Reading
from ecoc_keras.data.sources import identify, labels_file, read_dataset
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.architectures.own import Own
from ecoc_keras.models.catalog import ModelSpec, find_model, member_widths
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, without_none
from ecoc_keras.store.loading import load
from ecoc_keras.store.records import CodeRecord, RunRecord
from ecoc_keras.store.run_data import describe_data
from ecoc_keras.store.runs import RUNS, Run, check_destination, open_run, read_run, run_folders
from ecoc_keras.training import naming
from ecoc_keras.training.options import TrainOptions
from ecoc_keras.training.plan import Method, Plan, make_plan, stored_architecture
from ecoc_keras.training.recipes import Recipe
from ecoc_keras.training.session import Intent

Reader = Callable[[PathLike, PathLike | None, Reading], Dataset]
_FROM_THE_PARENT = ("architecture", "width", "weights", "pixel_scale", "members", "code", "activation")


def intend(dataset: PathLike, model: str, options: TrainOptions, read: Reader = read_dataset) -> Intent:
    return _first_format_intent(dataset, model, options, read) or _intent(dataset, model, options, read)


def _first_format_intent(dataset: PathLike, model: str, options: TrainOptions, read: Reader) -> Intent | None:
    """The command that began a run of format 1 still means that run, with the reading and the defaults that it had."""
    spec = find_model(model)
    with suppress(EcocError):
        recipe = options.get("recipe") or Architecture.named(spec.architecture).recipe
        usual = RUNS / naming.short_name(identify(dataset)[0], model, Recipe.of(recipe).name)
        begun = read_run(Path(options.get("out") or usual).expanduser())
        if begun.facts.data.reading.first_format and not options.get("overwrite"):
            then = {name: getattr(Plan.of(begun), name) for name in ("validation", "batch_size")} | {"balance": False}
            given = cast(TrainOptions, then | without_none(dict(options)) | {"out": begun.path})
            intent = _intent(dataset, model, given, lambda a, b, reading: read(a, b, reading.but(first_format=True)))
            return None if naming.differences(begun.facts, intent.run.facts) else intent
    return None


def _intent(dataset: PathLike, model: str, options: TrainOptions, read: Reader) -> Intent:
    spec, seed = find_model(model), options.get("seed") or 0
    out = None if (given := options.get("out")) is None else Path(given).expanduser()
    parent = _parent(options)
    network = stored_architecture(parent) if parent else _network(spec, options, out)
    recipe = Recipe.of(options.get("recipe") or getattr(network, "recipe", Own.recipe))
    own_profile = (name := options.get("profile")) and find_profile(name)
    own_code, activation = _own_code(options.get("code")), options.get("activation")
    activation = None if activation is None else Decoding.of(activation)
    data_name, source = identify(dataset)
    folder = out or RUNS / naming.short_name(data_name, model, recipe.name)
    check_destination(folder)
    if Path(source).is_absolute() and folder.resolve().is_relative_to(Path(source).resolve()):
        raise EcocError(f"{folder} is inside the data, where it would be read as a class. Pass an --out elsewhere.")

    size = options.get("image_size") or (parent.facts.data.image_shape[:2] if parent else network.image_size())
    reading = _reading(dataset, options, size, getattr(network, "longest_side", None))
    data = read(dataset, options.get("data_dir"), reading)
    profile = own_profile or (parent.profile if parent else find_profile(data.profile))
    if parent:
        data = _as_the_parent_takes_it(data, parent, spec)
        code, widths = parent.code, list(parent.facts.settings.member_bits)
    else:
        code = spec.code(len(data.class_names), own_code, activation)
        widths = member_widths(code, options.get("members"), ensemble=spec.ensemble)
    if not isinstance(network, Architecture):
        network = network.architecture(data.image_shape, len(widths), options.get("pixel_scale"))
    architecture = network.suited(profile, ensemble=spec.ensemble)
    if width := options.get("width"):
        architecture = architecture.widened(width)
    if recipe.is_the_papers and not parent and own_code is None:
        code = architecture.papers_code(code)
    plan = make_plan(
        recipe if data.reading.first_format else recipe.suited(profile),
        profile,
        _with_the_parents(parent, options) if parent else options,
        model=spec.name(code),
        code=code,
        architecture=architecture,
        member_bits=widths,
        counts=np.bincount(data.train.labels),
        image_shape=data.image_shape,
        papers_data=is_the_papers(source),
    )
    if parent and (data.fingerprint != parent.facts.data.fingerprint or _held_out_by(parent) >= plan.validation > 0):
        plan = plan.but(validation_seed=parent.facts.validation_seed)
    facts = new_record(plan, code, seed, data, folder, options.get("data_dir"))
    facts = facts.but(started_from=parent and parent.as_parent())
    run = Run(out or naming.default_folder(model, options, facts), facts)
    method = Method.of(plan, code, architecture)
    return Intent(
        run,
        data,
        method,
        bool(options.get("overwrite")),
        snapshots=options.get("snapshots"),
        initial_weights=_weights_of(parent),
    )


def _held_out_by(parent: Run) -> float:
    return 0.0 if parent.facts.parent_saw_the_held_out else parent.facts.settings.validation or 0.0


def _with_the_parents(parent: Run, options: TrainOptions) -> TrainOptions:
    settings = parent.facts.settings
    inherited = {"eps": settings.eps, "validation": settings.validation or None}
    return cast(TrainOptions, inherited | without_none(dict(options)))


def new_record(plan: Plan, code: Code, seed: int, data: Dataset, folder: Path, data_dir: PathLike | None) -> RunRecord:
    return RunRecord(
        settings=plan.to_json(),  # type: ignore[arg-type]
        seed=seed,
        code=CodeRecord(**code.get_config()),
        class_names=data.class_names,
        data=describe_data(data, folder, data_dir),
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


def _network(spec: ModelSpec, options: TrainOptions, out: Path | None) -> Any:
    """An `Architecture`, or the `Backbones` that become one once the data is known."""
    given = spec.architecture if options.get("architecture") is None else options["architecture"]
    weights = Path(place).expanduser() if (place := options.get("weights")) else None
    is_name = isinstance(given, str) and not Path(given).suffix and not Path(given).expanduser().is_file()
    if is_name or isinstance(given, Architecture) or (isinstance(given, type) and issubclass(given, Architecture)):
        if options.get("pixel_scale") is not None:
            raise EcocError("--pixel-scale describes a network of your own. Drop it, or pass that as --architecture.")
        return Architecture.of(given).prepared(weights, size_is_given=options.get("image_size") is not None)
    if weights:
        raise EcocError("A network of your own has its weights already. Drop --weights.")
    if isinstance(given, str | os.PathLike) and not Path(given).expanduser().is_file():
        return _kept_copy(Path(given), out)
    backend.start()
    from ecoc_keras.models.backbones import Backbones

    return Backbones(given, options.get("seed") or 0)


def _kept_copy(path: Path, out: Path | None) -> Architecture:
    """So that the command that began a run resumes it, though the network's file is gone."""
    copies: dict[str, Architecture] = {}
    for folder in [out] if out else run_folders():
        with suppress(EcocError):
            run = read_run(folder)
            if (settings := Plan.of(run).architecture_settings).get("source") == path.name:
                copies[settings["digest"]] = stored_architecture(run)
    if len(copies) != 1:
        raise EcocError(f"{path} doesn't exist. Give --architecture a .keras file, or a name from `ecoc-keras list`.")
    say(f"{path} doesn't exist, so the copy of it that a run has kept is used.")
    return copies.popitem()[1]


def _reading(dataset: PathLike, options: TrainOptions, size: Any, longest_side: int | None) -> Reading:
    labels = options.get("labels")
    return Reading(
        image_size=size,
        longest_side=longest_side,
        pixel_max=options.get("pixel_max"),
        labels=None if labels is None else labels_file(labels, dataset),
        layout=options.get("layout") or "auto",
    )


def _as_the_parent_takes_it(data: Dataset, parent: Run, spec: ModelSpec) -> Dataset:
    if data.class_names != parent.class_names or data.image_shape != parent.facts.data.image_shape:
        raise EcocError(f"{parent.path} has other classes or another image shape than {data.name}. Name its own data.")
    if spec.name(parent.code) != parent.facts.settings.model or spec.bits not in (None, parent.code.bits):
        raise EcocError(f"{parent.path} is a {parent.facts.settings.model}. Name that model.")
    if data.fingerprint != parent.facts.data.fingerprint:
        say(f"{parent.path} was trained on other data. Figures hold only if it saw none of {data.name}'s test images.")
    return data


def _weights_of(parent: Run | None) -> dict[int, Any]:
    if parent is None:
        return {}
    network = load(parent).network
    from ecoc_keras.models.members import split_members

    return {index: member.get_weights() for index, member in enumerate(split_members(network))}
