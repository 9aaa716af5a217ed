"""A run folder's way from nothing, through any number of interruptions, to a finished model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from ecoc_keras import files
from ecoc_keras.backend import Model
from ecoc_keras.data.dataset import Dataset
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.models.architectures.supplement import Supplement
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.store.run_data import write_images
from ecoc_keras.store.runs import Run, check_destination, open_run, read_run
from ecoc_keras.store.writing import clear_run, complete_replacement, locked, staging_folder
from ecoc_keras.training import finishing
from ecoc_keras.training.coordinator import Trainee, train_members
from ecoc_keras.training.frozen import HeadJob
from ecoc_keras.training.job import Job
from ecoc_keras.training.naming import differences, has_work
from ecoc_keras.training.plan import Method, Plan
from ecoc_keras.training.state import checkpoint_path, load_checkpoint


@dataclass(frozen=True, eq=False)
class Intent:
    """A run that is wanted, fully checked. Nothing has been written yet."""

    run: Run
    dataset: Dataset
    method: Method
    overwrite: bool = False
    inherited: Sequence[Model] = ()  # the first members, taken over as they are
    initial_weights: dict[int, list[np.ndarray]] = field(default_factory=dict)  # by member
    snapshots: int | None = None

    @property
    def members(self) -> range:
        return range(len(self.inherited), len(self.run.facts.settings.member_bits))


def complete(intents: Sequence[Intent], placement: Placement) -> list[Run]:
    """Train the members that aren't finished, those of all these runs side by side, and save the models."""
    with ExitStack() as stack:
        started = [stack.enter_context(_working_on(intent)) for intent in intents]
        named = len(intents) > 1
        trainees = [_trainees(intent, run, named) for intent, run in zip(intents, started, strict=True)]
        train_members([trainee for own in trainees for trainee in own], placement)
        return [_finish(*each) for each in zip(intents, started, trainees, strict=True)]


@contextmanager
def _working_on(intent: Intent) -> Iterator[Run]:
    """The run to continue: the one that is there, or a new one, which waits beside any that it is to replace."""
    folder = intent.run.path
    check_destination(folder)
    with locked(folder):
        run = _resume_or_begin(intent)
        try:
            yield run
        except Exception:
            if not run.facts.finished and not has_work(run.path):  # it never got going, and would only be in the way
                clear_run(run.path)
                files.remove(run.path / "run.json" if run.path == folder else run.path)
            raise


def _resume_or_begin(intent: Intent) -> Run:
    wanted = intent.run
    if (wanted.path / "run.json").exists():
        existing = read_run(wanted.path)
        changed = differences(existing.facts, wanted.facts)
        # A command with --overwrite, repeated after an interruption, resumes like any other.
        if not changed and not (intent.overwrite and existing.facts.finished):
            return existing
        if existing.facts.finished or has_work(existing.path):
            if not intent.overwrite:
                state = "a finished" if existing.facts.finished else "an unfinished"
                raise EcocError(
                    f"{existing.path} holds {state} run with different settings "
                    f"({'; '.join([*changed.values()][:3])}). "
                    "Repeat its settings, choose another --out, or pass --overwrite to replace it."
                )
            wanted = Run(staging_folder(wanted.path), wanted.facts)
            if (wanted.path / "run.json").exists() and not differences(read_run(wanted.path).facts, wanted.facts):
                return wanted
    # Checkpoints go first: with the new record beside them, they would be resumed as its own.
    clear_run(wanted.path)
    write_images(wanted.path, intent.dataset)
    wanted.save()
    return wanted


def _trainees(intent: Intent, run: Run, named: bool) -> list[Trainee]:
    if run.facts.finished:
        open_run(run.path)  # names any damage
        say(f"{run.path} is already trained with these settings, and is left as it is. --overwrite trains anew.")
        return []
    intent.method.architecture.keep(run.path)
    job = Job(Plan.of(run), intent.method, run.code, run.facts.seed, intent.dataset.train, intent.dataset.validation)
    if job.validation is None and job.method.objective.robust:
        raise EcocError("Validation needs two unrelated training images of a class, to hold one out. Add more.")
    states = {index: load_checkpoint(checkpoint_path(run.path, index)) for index in intent.members}
    _announce(intent, job, resuming=any(state.step for state in states.values()))
    trainees: list[Trainee] = []
    for index, state in states.items():
        own, weights = job, intent.initial_weights.get(index, [])
        if job.plan.frozen:
            same_trunk = trainees and job.method.architecture.members_share_a_start and not weights
            own = trainees[0].job if same_trunk else HeadJob(job, index, weights)
        elif not state.step:
            state = replace(state, weights=weights)
        label = f"{intent.run.name}, member {index}" if named else f"member {index}"
        trainees.append(Trainee(own, index, state, run.path, label, intent.snapshots))
    return trainees


def _announce(intent: Intent, job: Job, *, resuming: bool) -> None:
    plan, data = job.plan, intent.dataset
    counts = data.class_counts
    classes = listed((f"{name} ({count:,})" for name, count in zip(data.class_names, counts, strict=True)), 30)
    held = "" if job.validation is None else f"{len(job.validation):,} held out, "
    groups = len(data.test) if data.test.groups is None else len(np.unique(data.test.groups))
    grouped = f", in {groups:,} groups" if groups < len(data.test) and not data.is_named else ""
    say(
        f"{'Resuming' if resuming else 'Training'} {plan.model} on {data.name} "
        f"({len(job.train):,} images of {'x'.join(map(str, data.image_shape))}, "
        f"{held}{len(data.test):,} more to test{grouped}), "
        f"recipe {plan.recipe}, {plan.epochs} epochs, into {intent.run.path}.\n"
        f"{len(counts):,} classes: {classes}.{' Rare ones get more weight.' if plan.balance else ''}\n"
        f"Profile {plan.profile}: augmentation {plan.augmentation}; attack budget eps {plan.eps:.3g}."
    )
    if not data.is_named and data.image_shape[2] == 3 and isinstance(job.method.architecture, Supplement):
        say("For photographs of your own, --architecture resnet18 or compact learns more in less time.")


def _finish(intent: Intent, run: Run, trainees: list[Trainee]) -> Run:
    if run.facts.finished:
        return run
    classifier = finishing.save_finished(run, intent.inherited, trainees, intent.dataset)
    complete_replacement(intent.run.path)
    subject = as_subject(intent.run.path)
    subject.model.holding(classifier)
    measure(replace(subject, test=lambda: intent.dataset.test), Request(Benign()), Placement(workers=1))
    return open_run(intent.run.path)
