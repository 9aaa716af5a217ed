"""Turning what earlier releases stored into today's form."""

from typing import Any

from ecoc_keras.store.records import RunRecord

# These revisions of each method could prove something false, but only for layers or decoders that a user brought:
# a ReLU with a threshold, for one, or an operation that mixes the examples of a batch.
_UNSOUND_ON_OTHER_LAYERS = {"interval": 2, "linear": 1, "branch": 1, "auto": 1, "smoothing": 1}
# These were built in at the time, and have none of those layers.
_SOUND_ARCHITECTURES = (
    "compact",
    "deep-ramp",
    "deep-steps",
    "madry",
    "ramp",
    "released",
    "resnet18",
    "steps",
    "supplement",
)
_SOUND_DECODERS = ("identity", "sigmoid", "softmax", "tanh")


def upgraded_certificate(record: dict[str, Any], run: RunRecord | None) -> dict[str, Any]:
    """Count an earlier certificate as made by the next revision if the run has nothing that the earlier one misread.

    Any other certificate keeps its revision, and so is marked as outdated and is measured again.
    """
    if run is None or record["kind"] != "certify":
        return record
    is_affected = record["revision"] == _UNSOUND_ON_OTHER_LAYERS.get(record["settings"]["method"])
    architecture = getattr(run.settings, "architecture", None)  # An adopted model has none.
    is_sound = architecture in _SOUND_ARCHITECTURES and run.code.activation in _SOUND_DECODERS
    return record | {"revision": record["revision"] + 1} if is_affected and is_sound else record
