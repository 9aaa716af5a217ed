"""A copy of a run that is safe to pass on."""

import re
import shutil
from pathlib import Path

from ecoc_keras import files
from ecoc_keras.data.seen_images import FITTED
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike, check_arguments
from ecoc_keras.store.image_records import SPLIT_FILE, read_seen
from ecoc_keras.store.records import UNKNOWN_TO_DESCENDANTS
from ecoc_keras.store.results import ResultStore
from ecoc_keras.store.run_data import without_paths
from ecoc_keras.store.runs import Run, RunLike, open_run

# These files under `architecture/` hold a user's own network or its pretrained weights, and nothing of the data.
_BACKBONE = re.compile(r"\d+\.keras|pretrained\.npz")


@check_arguments
def share(run: RunLike, out: PathLike) -> Run:
    """Copy a run's model, record and results, without its images, its list of them, or this machine's paths.

    The class names stay. So do the weights, which can still reveal something of the images they were trained on.

    Args:
        run: A finished run.
        out: A new or empty folder.

    Returns:
        The copy.

    >>> sorted(path.name for path in share("mnist-certified", "to-send").path.iterdir())
    ['model.keras', 'results', 'run.json']
    """
    original, folder = open_run(run), Path(out).expanduser()
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise EcocError(f"{folder} is not empty. Give --out a new folder, so that it holds nothing but the copy.")
    # Files are copied by name, and never a whole folder, so that nothing unforeseen leaves with the copy.
    with files.staged(folder, Path.rmdir) as staging:
        (staging / "results").mkdir(parents=True)
        shutil.copyfile(original.model_path, staging / "model.keras")
        if (original.images_folder / SPLIT_FILE).exists():
            shutil.copyfile(original.images_folder / SPLIT_FILE, staging / SPLIT_FILE)
        for backbone in original.path.glob("architecture/*"):
            if _BACKBONE.fullmatch(backbone.name):
                (staging / "architecture").mkdir(exist_ok=True)
                shutil.copyfile(backbone, staging / "architecture" / backbone.name)
        for result in ResultStore.of(original).all():
            files.write_json(staging / "results" / result.path.name, result.record)
            files.write_arrays(staging / "results" / result.path.with_suffix(".npz").name, result.outcomes)
        data = without_paths(original.facts.data)
        seen, own_rows = read_seen(original.images_folder)
        # The copy has no list of the images that only the run's ancestors were fitted to. If there are any, a model
        # that is trained from the copy must be told that its history is incomplete.
        if (seen.uses[own_rows:] & FITTED).any():
            data = data.but(split=data.split | {UNKNOWN_TO_DESCENDANTS: True})
        Run(staging, original.facts).but(data=data).save()
    return open_run(folder)
