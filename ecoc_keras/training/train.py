"""Training a model, step by step.

`prepare_run` reads the data and resolves the config. It checks everything, and writes nothing. `train_runs` then trains
the members and saves the model.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ecoc_keras import limits
from ecoc_keras.backend import Model
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.dataset import Dataset, RawData, is_named
from ecoc_keras.data.loading import (
    DatasetLike,
    identify_source,
    labels_file,
    read_source,
    split_dataset,
    stored_dataset,
)
from ecoc_keras.data.named.catalog import is_paper_dataset
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.data.splitting import with_validation
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.architectures.supplement import Supplement
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, check_arguments
from ecoc_keras.store import migrations
from ecoc_keras.store.run_data import ADDED_SINCE, own_images
from ecoc_keras.store.runs import RUNS, Run, open_run
from ecoc_keras.store.writing import complete_replacement
from ecoc_keras.training import run_folder
from ecoc_keras.training.checkpoints import checkpoint_path, load_checkpoint
from ecoc_keras.training.code_kinds import CodeRequest, taking_code_settings
from ecoc_keras.training.config import TrainingConfig, resolve_config
from ecoc_keras.training.feature_inputs import FeatureInputs
from ecoc_keras.training.inputs import TrainingInputs
from ecoc_keras.training.members import MemberInTraining, train_members
from ecoc_keras.training.options import TrainOptions
from ecoc_keras.training.recipes import Recipe
from ecoc_keras.training.saving import save_trained_model
from ecoc_keras.training.starting_point import StartingPoint, compared_with_parent

if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Any  # `find_model` checks it, and has better advice for someone who passes a Keras model here.

type ReadSource = Callable[[str, PathLike | None, ReadOptions], RawData]


@taking_code_settings(set(TrainOptions.__annotations__))
@check_arguments
def train(dataset: DatasetLike, model: ModelName, **options: Unpack[TrainOptions]) -> Run:
    """Train a model. If the same call was interrupted earlier, resume it.

    Args:
        dataset: A name such as "mnist", an image folder, an `.npz` file or a CSV file. Or a `tf.data.Dataset` of
            images and labels, which is read once and saved beside the run.
        model: A name such as "tanhens16". It chooses the code, the activation and the members.
        **options: The options of `ecoc-keras train`, with underscores. `architecture` may also be a Keras model from
            images (batch, height, width, channels) to features, or a function that makes one. `code` may be a `Code`,
            a matrix (classes, bits) or a `CodeKind`. `recipe`, `architecture`, `activation`, `loss` and `optimizer` may
            be objects.

    Returns:
        The finished run, with its `path`, `settings` and `record`.

    >>> train("mnist-sample", "tanh16", recipe="quick", epochs=1, learning_rate=2e-3).path.name  # doctest: +SKIP
    'mnist-sample-tanh16-quick-lr0.002'
    """
    placement = Placement(workers=options.get("workers"), scheduler=options.get("scheduler"))
    source = stored_dataset(dataset, beside=Path(out).expanduser().parent if (out := options.get("out")) else RUNS)
    [run] = train_runs([prepare_run(source, model, options)], placement)
    return run


@dataclass(frozen=True, eq=False)
class PreparedRun:
    """A run that is checked and ready to be trained. Nothing of it has been written yet.

    Attributes:
        run: The folder that it is to have, and its record.
        data: Its images.
        config: Its config.
        overwrite: Whether it may replace another run in its folder.
        snapshots: If set, the model of every so many epochs is kept too.
        initial_weights: The weights that members start from, by their index. Other members get new weights.
        kept_members: The first members, if they are taken from another run and aren't trained.
        parent: The run that `--start-from` names, if any.
    """

    run: Run
    data: Dataset
    config: TrainingConfig
    overwrite: bool = False
    snapshots: int | None = None
    initial_weights: dict[int, list[np.ndarray]] = field(default_factory=dict)
    kept_members: Sequence[Model] = ()
    parent: Run | None = None

    @property
    def members_to_train(self) -> range:
        return range(len(self.kept_members), len(self.config.member_bits))

    @property
    def weights_to_beat(self) -> list[list[np.ndarray]]:
        """The parent's weights, which are saved in place of the trained ones if they validate better.

        The list is empty if the recipe makes no such comparison, or if the parent has other classes.
        """
        has_same_classes = self.parent is not None and self.parent.class_names == self.run.class_names
        return list(self.initial_weights.values()) if self.config.keeps_the_better and has_same_classes else []


def prepare_run(dataset: PathLike, model: str, options: TrainOptions, read: ReadSource = read_source) -> PreparedRun:
    """Return the run that the arguments of `train` describe: one that they began earlier, or else a new one.

    An experiment passes its own `read`, which remembers the data sets that it has read.
    """
    # 1. The model, as far as it can be known without the data.
    start = StartingPoint(model, options)
    recipe = Recipe.of(options.get("recipe") or start.default_recipe)
    profile = find_profile(name) if (name := options.get("profile")) else start.parent and start.parent.profile
    data_name, source = identify_source(dataset)
    data_dir = options.get("data_dir")
    folder = run_folder.provisional_folder(data_name, source, model, recipe.name, options)

    def configure(data: Dataset, network: tuple[Code, list[int], Architecture], **defaults: Any) -> TrainingConfig:
        code, member_bits, architecture = network
        return resolve_config(
            options,
            recipe,
            profile or find_profile(data.profile),
            model=start.model,
            code=code,
            member_bits=member_bits,
            architecture=architecture,
            class_counts=data.class_counts,
            image_shape=data.image_shape,
            code_kind=start.code_kind,
            is_papers_data=is_paper_dataset(source),
            defaults=_parents_defaults(start.parent) | defaults | _given_validation(data),
        )

    def prepared(run: Run, data: Dataset, config: TrainingConfig) -> PreparedRun:
        overwrite = bool(options.get("overwrite"))
        weights = start.parents_weights(config, data)
        return PreparedRun(run, data, config, overwrite, options.get("snapshots"), weights, parent=start.parent)

    # 2. If these arguments began a run earlier, it goes on with the split and the defaults that it had then.
    reading = _read_options(dataset, start, options)
    for begun in run_folder.begun_runs(model, recipe.name, options):
        with suppress(EcocError):  # Arguments that don't fit this run describe another one.
            its_reading = migrations.original_read_options(begun.facts, Path(source), reading)
            raw = read(source, data_dir, its_reading)
            data = own_images(begun.facts, begun.path, begun.images_folder, source, raw, its_reading)
            if ADDED_SINCE in data.split and (begun.facts.finished or options.get("overwrite")):
                continue  # The data has gained images, which only a new run would learn from.
            its_defaults = {
                k: v for k, v in migrations.original_defaults(begun.facts).items() if options.get(k) is None
            }
            config = configure(data, start.fitted_to(raw, data_name), **its_defaults)
            if "loss" in its_defaults and its_defaults["loss"] is None:
                config = config.but(loss=None)
            record = run_folder.new_record(config, data, folder, data_dir, started_from=start.parent)
            if not run_folder.differences(begun.facts, record):
                return prepared(Run(begun.path, record.but(code=begun.facts.code)), data, config.but(code=begun.code))

    # 3. The data. No image that the starting weights have learnt from is tested on.
    raw = read(source, data_dir, reading)
    limits.check_classes(len(raw.class_names))
    network = start.fitted_to(raw, data_name)
    seen = start.seen_images(data_dir, None if is_named(source) else source)
    data = split_dataset(data_name, source, raw, reading, seen)
    if options.get("validation") is not None:  # The option replaces any validation images that came with the data.
        data = with_validation(data, 0, options.get("seed") or 0)

    # 4. The config, which says how many images to hold out.
    config = configure(data, network)
    if data.validation is None:
        data = with_validation(data, config.validation, config.seed, may_be_known=config.objective.robust)
    if options.get("decoder") == "calibrated" and data.calibration is None:
        raise EcocError(
            f"{data.name} has no images to calibrate on that the model hasn't learnt from. Add some, or drop "
            "--decoder calibrated and give `calibrate` new images later."
        )

    # 5. The run's record and its folder.
    record = run_folder.new_record(config, data, folder, data_dir, started_from=start.parent)
    if options.get("out") is None:
        folder = run_folder.default_folder(model, options, record)

    # 6. The codewords, if a kind of code is to choose them. That can be slow, so a run that has them keeps them.
    if start.code_kind:
        request = CodeRequest(config.code.classes, config.code.bits, config.seed, data.train)
        kept_code = run_folder.kept_code(Run(folder, record), overwrite=bool(options.get("overwrite")))
        config = config.but(code=kept_code or start.code_kind.make(request, like=config.code))
        record = record.but(code=config.code.get_config())
    return prepared(Run(folder, record), data, config)


def train_runs(prepared_runs: Sequence[PreparedRun], placement: Placement) -> list[Run]:
    """Train the unfinished members of all these runs side by side, save the models, and return the finished runs."""
    with ExitStack() as stack:
        # 7. Lock each run's folder, and load its checkpoints.
        runs = [stack.enter_context(run_folder.opened(each.run, each.data, each.overwrite)) for each in prepared_runs]
        members = [
            _members_to_train(prepared, run, is_one_of_several=len(runs) > 1)
            for prepared, run in zip(prepared_runs, runs, strict=True)
        ]

        # 8. The training loop.
        train_members([member for of_one_run in members for member in of_one_run], placement)

        # 9. Save each model, and measure its accuracy.
        return [_finish(*each) for each in zip(prepared_runs, runs, members, strict=True)]


def _read_options(dataset: PathLike, start: StartingPoint, options: TrainOptions) -> ReadOptions:
    """Return how to read the data. The starting network or its run may supply the image size and --groups."""
    data_name, source = identify_source(dataset)
    groups, labels = options.get("groups"), options.get("labels")
    if not groups and start.origin and not is_named(source):
        earlier = start.origin.facts.data
        # A backbone is often reused on other data, which the earlier run's --groups would not describe.
        if start.parent or earlier.name == data_name:
            groups = earlier.reading.groups
    networks_size = start.image_size()
    return ReadOptions(
        image_size=options.get("image_size") or networks_size,  # type: ignore[arg-type]
        longest_side=start.longest_side,
        pixel_max=options.get("pixel_max"),
        labels=labels_file(labels, dataset) if labels else None,
        layout=options.get("layout") or "auto",
        groups=groups or None,
    )


def _parents_defaults(parent: Run | None) -> dict[str, Any]:
    """Return what a run that is trained further passes on: its budget, and the share of images that it held out."""
    if parent is None:
        return {}
    settings = parent.facts.settings
    came_with_the_data = "validation" in parent.facts.data.split
    if came_with_the_data or not settings.validation:
        return {"eps": settings.eps}
    return {"eps": settings.eps, "validation": settings.validation}


def _given_validation(data: Dataset) -> dict[str, float]:
    """Return the `validation` setting that describes the data's own validation images, if it came with some."""
    if data.validation is None or "validation" not in data.split:
        return {}
    return {"validation": float(len(data.validation) / data.class_counts.sum())}


def _members_to_train(prepared: PreparedRun, run: Run, *, is_one_of_several: bool) -> list[MemberInTraining]:
    """Return the run's members, each at its last checkpoint. A finished run has none to train."""
    if run.facts.finished:
        open_run(run.path)  # This raises an error if the model's file is damaged.
        say(f"{run.path} is already trained with these settings, and is left as it is. --overwrite trains anew.")
        return []
    config, data = prepared.config, prepared.data
    config.architecture.keep(run.path)  # This saves any pretrained weights in the run's folder, for resuming.
    inputs = TrainingInputs(config, data.train, data.validation)
    if inputs.validation is None and config.objective.robust:
        raise EcocError("Validation needs two unrelated training images of a class, to hold one out. Add more.")
    states = {index: load_checkpoint(checkpoint_path(run.path, index)) for index in prepared.members_to_train}
    _announce(prepared, inputs, is_resumed=any(state.step for state in states.values()))
    members: list[MemberInTraining] = []
    for index, state in states.items():
        its_inputs, weights = inputs, prepared.initial_weights.get(index, [])
        if config.frozen:
            # Only the last layer is trained, on features that are computed once. Members whose earlier layers have the
            # same weights reuse the first member's features.
            shares_features = members and config.architecture.members_share_a_start and not weights
            its_inputs = members[0].inputs if shares_features else FeatureInputs(inputs, index, weights)
            weights = its_inputs.initial_weights if isinstance(its_inputs, FeatureInputs) and weights else []
        if not state.step:
            state = replace(state, weights=weights)
        label = f"{prepared.run.name}, member {index}" if is_one_of_several else f"member {index}"
        members.append(MemberInTraining(its_inputs, index, state, run.path, label, prepared.snapshots))
    return members


def _announce(prepared: PreparedRun, inputs: TrainingInputs, *, is_resumed: bool) -> None:
    """Tell the user what is about to be trained, so that a misread data set is noticed before hours are spent."""
    config, data = prepared.config, prepared.data
    counts = data.class_counts
    classes = listed((f"{name} ({count:,})" for name, count in zip(data.class_names, counts, strict=True)), 30)
    held_out = "" if inputs.validation is None else f"{len(inputs.validation):,} held out, "
    groups = len(data.test) if data.test.groups is None else len(np.unique(data.test.groups))
    in_groups = f", in {groups:,} groups" if groups < len(data.test) and not data.is_named else ""
    say(
        f"{'Resuming' if is_resumed else 'Training'} {config.model} on {data.name} "
        f"({len(inputs.labels):,} images of {'x'.join(map(str, data.image_shape))}, "
        f"{held_out}{len(data.test):,} more to test{in_groups}), "
        f"recipe {config.recipe}, {config.epochs} epochs, into {prepared.run.path}.\n"
        f"{len(counts):,} classes: {classes}.{' Rare ones get more weight.' if config.balance else ''}\n"
        f"Profile {config.profile}: augmentation {config.augmentation}; attack budget eps {config.eps:.3g}."
    )
    if config.code_kind:
        say(config.code.describe())
    if not data.is_named and data.image_shape[2] == 3 and isinstance(config.architecture, Supplement):
        say("For photographs of your own, --architecture mobilenetv3 or compact learns more in less time.")


def _finish(prepared: PreparedRun, run: Run, members: list[MemberInTraining]) -> Run:
    """Save the model, let it take the place of any run that it overwrites, and measure its test accuracy."""
    if run.facts.finished:
        return run
    classifier = save_trained_model(run, prepared.kept_members, members, prepared.data, prepared.weights_to_beat)
    complete_replacement(prepared.run.path)
    # The model and the test images are in memory already, so they needn't be read again.
    subject = as_subject(prepared.run.path)
    subject.model.holding(classifier)
    benign = measure(replace(subject, test=lambda: prepared.data.test), Request(Benign()), Placement(workers=1))
    finished = open_run(prepared.run.path)
    if prepared.parent:
        comparison = compared_with_parent(prepared.parent, prepared.data, benign.outcomes["correct"])
        finished = finished.but(started_from=prepared.parent.as_parent().but(comparison=comparison))
        finished.save()
    return finished
