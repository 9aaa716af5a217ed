"""`figures`, which has `evaluation` make the results that the chosen figures lack, and `report` draw them."""

from pathlib import Path

from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.evaluation.evaluating import Names, listed_names, measure_or_note
from ecoc_keras.evaluation.figure_needs import Need, requests_for
from ecoc_keras.measurement.subject import Subject, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.report.runs import Runs, runs_by_name
from ecoc_keras.settings import Count, PathLike, check_arguments
from ecoc_keras.store.runs import RUNS, SHIPPED

# This shipped model is drawn for a user who has no runs of their own.
_SHOWCASE = "mnist-tanhens16-released"

_ONLY_QUICK_FIGURES = "choose only figures that need no attack, such as --only confusion,training"
# For each need that takes an attack, this says what is run and how to skip it.
_ATTACK_NOTICES = {
    Need.PGD: ("PGD", _ONLY_QUICK_FIGURES),
    Need.PGD_IMAGES: ("PGD", _ONLY_QUICK_FIGURES),
    Need.SWEEP: ("PGD at three more budgets, and the search for smallest perturbations", "pass --no-sweep"),
    Need.SNAPSHOTS: ("PGD and the adaptive attack on each snapshot", "pass --no-sweep"),
}


@check_arguments
def figures(
    runs: Runs = (),
    *,
    only: Names | None = None,
    examples: Count | None = None,
    out: PathLike = "figures",
    captions: bool = True,
    sweep: bool = True,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
) -> list[Path]:
    """Draw figures of some runs as PNG and PDF, and return the paths of the files.

    Results that a chosen figure needs are measured, unless they are stored. The figures that need no attack are
    written first, and a notice comes before each attack.

    | Name | What it shows | Attacks that it needs |
    |---|---|---|
    | `confusion` | The test images by true and predicted class | None |
    | `training` | The loss and the validation accuracy in each epoch | None |
    | `reliability` | Accuracy against top probability | None |
    | `bit-errors` | The code, and which bits go wrong together | None |
    | `s3`, `s4` | The paper's Figures S3 and S4: confident and unsure mistakes | PGD |
    | `top-probability` | Its histogram on test, adversarial and random inputs | PGD |
    | `accuracy-against-eps` | Accuracy under attack at each L-inf budget | PGD at four budgets, and smallest |
    | `accuracy-against-epoch` | Accuracy under attack of each snapshot | PGD and adaptive, on each snapshot |
    | `accuracy-against-eps-l2` | Accuracy at each L2 budget that has stored results | None |

    A file is named after its figure, except that each run has its own `RUN-s3` and `RUN-s4`. With several runs,
    `training`, `reliability` and the curves against eps are also drawn on shared axes, as `overlay-NAME`.

    Args:
        runs: One run or several. By default these are the runs under `runs/`, or the shipped TanhEns16 if there are
            none.
        only: The names of the figures to draw. By default all are drawn.
        examples: How many test images to attack, of which the curves take at most 100. By default a stored PGD result
            of any size is used, and a new one gets 2,000.
        out: The folder to write the files into.
        captions: Whether each figure includes its caption.
        sweep: Whether to attack at the budgets, and on the snapshots, that the curves of accuracy lack. Without that,
            the curves show only the stored results.
        data_dir: Where the runs' data is, if it has moved since training.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to work on, in place of local processes.

    >>> [path.name for path in figures("mnist-tanhens16", only=["confusion"])]
    ['confusion.png', 'confusion.pdf']
    """
    # This imports Matplotlib, which would slow down the start of every other command.
    from ecoc_keras.report.figures.catalog import FIGURES

    kinds = [FIGURES[name] for name in _chosen_names(only, list(FIGURES))]
    placement = Placement(workers=workers, scheduler=scheduler)
    folder = Path(out).expanduser()
    if folder.is_file():
        raise EcocError(f"{folder} is a file. Give --out a folder.")
    named = runs_by_name(runs)
    if not named:
        say(f"No runs under {RUNS}/, so these are the figures of the shipped {_SHOWCASE}.")
        named = runs_by_name(SHIPPED / _SHOWCASE)
    subjects = {name: as_subject(run, data_dir=data_dir) for name, run in named.items()}
    titles = {name: f"{name} (shipped)" if run.shipped else name for name, run in named.items()}

    # Each need is tried once, so that an attack that fails isn't repeated for the next figure.
    tried = set() if sweep else {Need.SWEEP, Need.SNAPSHOTS}
    plot_data: dict[str, PlotData] = {}
    paths: list[Path] = []
    for kind in kinds:
        has_measured = False
        for need in kind.needs:
            if need not in tried:
                has_measured |= _measure(need, subjects, examples, placement, kind.name, paths)
                tried |= {need, Need.PGD} if need is Need.PGD_IMAGES else {need}
        if has_measured or not plot_data:
            plot_data = {name: PlotData(titles[name], subject, examples) for name, subject in subjects.items()}
        written = kind.write(plot_data, folder, captions=captions)
        if only and not written:
            say(f"The figure {kind.name} has nothing to show. {kind.remedy}")
        paths += written
    return paths


def _chosen_names(only: Names | None, known: list[str]) -> list[str]:
    wanted = listed_names(only or known)
    for name in wanted:
        if name not in known:
            raise unknown("figure", name, known)
    return [name for name in known if name in wanted]


def _measure(
    need: Need,
    subjects: dict[str, Subject],
    examples: int | None,
    placement: Placement,
    figure: str,
    written: list[Path],
) -> bool:
    """Make the results of the kind `need` that the runs lack for a figure, and return whether any may be new.

    `written` are the files so far. The notice before an attack points to them, so that the user needn't wait for it.
    """
    has_measured = False
    for name, subject in subjects.items():
        missing = requests_for(need, subject, examples)
        if missing and need in _ATTACK_NOTICES:
            attacks, how_to_skip = _ATTACK_NOTICES[need]
            sizes = [each.examples or each.measurement.default_examples or 0 for _, group in missing for each in group]
            images = min(max(sizes), subject.test_examples)
            so_far = f" The figures drawn so far are in the folder {written[0].parent}." if written else ""
            say(
                f"The figure {figure} needs an attack on {name}: running {attacks}, with {images:,} test images. "
                f"That can take minutes. To skip it, {how_to_skip}.{so_far}"
            )
        for model, requests in missing:
            for note in measure_or_note(model, requests, placement, announce=False):
                say(note)
            has_measured = True
    return has_measured
