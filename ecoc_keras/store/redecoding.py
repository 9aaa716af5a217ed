"""Giving a run's model another decoder. Its network is the same, so its results still count."""

from typing import TYPE_CHECKING

from ecoc_keras import files
from ecoc_keras.models.storage import save_model
from ecoc_keras.store.locks import locked
from ecoc_keras.store.runs import Run, open_run
from ecoc_keras.store.shrinking import shrink_file

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def with_new_decoder(run: Run, classifier: "Classifier") -> Run:
    """The record learns the new file's hash first, so whichever file an interruption leaves has its results."""
    with locked(run.path), files.replacing(run.model_path) as temporary:
        save_model(classifier.model, temporary)
        if run.facts.shrunk:
            shrink_file(temporary)
        hashes = (files.sha256(path)[:16] for path in (run.model_path, temporary))
        run.but(recalibrated=dict.fromkeys(hashes, run.weights_hash)).save()
    return open_run(run.path)
