"""Converting results that earlier releases stored."""

from typing import Any

from ecoc_keras.store.records import RunRecord

# A result from before revisions left out these settings, which then had only one value.
_IMPLIED_SETTINGS = {"certify": {"method": "interval"}, "adaptive": {"effort": "thorough"}}
_EVIDENCE = {"certify": "proofs"} | dict.fromkeys(("pgd", "cw", "adaptive", "confident"), "mistakes")
# These revisions of each method could prove something false, but only for layers or decoders that a user brought,
# such as a ReLU with a threshold, or an operation that mixes the examples of a batch.
_UNSOUND_REVISIONS = {"interval": 2, "linear": 1, "branch": 1, "auto": 1, "smoothing": 1}
# These architectures and decoders were built in at the time, and have nothing that those revisions misread.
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
# Revisions 2 and 3 of the adaptive attack took a model to have a plateau if at least this share of its logits lay
# on one. The value describes stored results, so it must stay as it is if the attack's own threshold changes.
_FAINT_PLATEAU = 0.1


def upgraded_result(result: dict[str, Any], run: RunRecord | None) -> dict[str, Any]:
    """Return the contents of a result's JSON file in the current form. `run` is None for a model in memory."""
    if "revision" not in result:
        kind = result["kind"]
        settings = _IMPLIED_SETTINGS.get(kind, {}) | result["settings"]
        result = result | {"revision": 1, "evidence": _EVIDENCE.get(kind), "settings": settings}
    # A revision is the version of a measurement's algorithm. Raising it keeps a valid result from being measured again.
    if _is_still_a_valid_attack(result):
        return result | {"revision": 4}
    if run is not None and _is_still_a_valid_certificate(result, run):
        return result | {"revision": result["revision"] + 1}
    return result


def _is_still_a_valid_attack(result: dict[str, Any]) -> bool:
    """Return whether a result is from revision 2 or 3 of the adaptive attack, but is as good as one from revision 4.

    Those revisions differ from it only in searching too little on a model whose logits lie on a plateau. So a result
    is outdated only if it is for such a model, and some examples survived.
    """
    if result["kind"] != "adaptive" or result["revision"] not in (2, 3):
        return False
    return result["checks"].get("plateau", 0) < _FAINT_PLATEAU or result["accuracy"] == 0


def _is_still_a_valid_certificate(result: dict[str, Any], run: RunRecord) -> bool:
    """Return whether a result is a certificate from a faulty version of its method, but is right all the same.

    The faults affected only users' own layers and decoders. A certificate for built-in ones counts as made by the
    revision that fixed the fault. Any other keeps its revision, and so is marked as outdated and is measured again.
    """
    if result["kind"] != "certify" or result["revision"] != _UNSOUND_REVISIONS.get(result["settings"]["method"]):
        return False
    architecture = getattr(run.settings, "architecture", None)  # An adopted model has none.
    return architecture in _SOUND_ARCHITECTURES and run.code.activation in _SOUND_DECODERS
