"""This file has moved."""


# Former names, for files that still import them.
def __getattr__(name: str):  # type: ignore[no-untyped-def]
    from pkgutil import resolve_name

    homes = {
        "Calibration": "coding.probabilities:Calibration",
        "Choice": "coding.probabilities:DecoderChoice",
        "decoded": "coding.probabilities:class_probabilities",
        "decoder_name": "coding.probabilities:decoder_name",
        "in_effect": "coding.probabilities:effective_calibration",
    }
    if name not in homes:
        raise AttributeError(name)
    return resolve_name(f"ecoc_keras.{homes[name]}")
