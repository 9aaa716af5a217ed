import click

from ecoc_keras.attacks.base import Perturbation
from ecoc_keras.cli import options
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import LISTED_MODELS, find_model
from ecoc_keras.report.formats import as_text
from ecoc_keras.seams import Seam
from ecoc_keras.store.runs import SHIPPED, describe_run, run_folders, shipped_models
from ecoc_keras.training.recipes import Recipe


def _described(seam: type[Seam]) -> dict[str, str]:
    return {name: known.description for name, known in seam.known().items()}


@click.command("list")
@options.as_json
def command(as_json: bool) -> None:
    """Show the models, recipes, architectures, data sets, attacks and runs."""
    sections = {
        "models": {name: find_model(name).description for name in LISTED_MODELS},
        "recipes": _described(Recipe),
        "architectures": _described(Architecture),
        "activations": _described(Decoding),
        "losses": _described(Criterion),
        "datasets": {name: known.description for name, known in DATASETS.items()},
        "attacks": _described(Perturbation),
        "shipped": {name: describe_run(SHIPPED / name) for name in shipped_models()},
        "runs": {str(folder): describe_run(folder) for folder in run_folders()},
    }
    notes = {
        "models": ["The number is the code's length: tanh64 and tanhens128 work too. Without it, it follows the data."],
        "datasets": ["Also: an image folder, an .npz, a CSV, or any image classification set of tensorflow-datasets."],
    }
    tables = (
        as_text([[[title], [""]], *([[name], [text]] for name, text in entries.items())], notes.get(title, ()))
        for title, entries in sections.items()
    )
    options.emit(as_json, sections, "\n\n".join(tables))
