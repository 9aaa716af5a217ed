"""The errors that users see."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class EcocError(ValueError):
    """Bad input or state. The message names the cause and the remedy."""


class UnsuitedModelError(EcocError):
    """This measurement can give no sound figure for this model, though others may."""


class NoRuleError(UnsuitedModelError):
    """Linear bounds can't read this model, though intervals can."""


def unknown(kind: str, name: str, known: Iterable[str]) -> EcocError:
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return EcocError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed(choices, 40)}.")


def listed(names: Iterable[object], most: int = 5) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def first_line(error: object) -> str:
    """Of another library's error. Keras puts the cause on the line after its own preamble."""
    lines = [line.strip() for line in str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()]
    useful = (line for line in lines if line and not line.startswith("Exception encountered"))
    return next(useful, type(error).__name__)[:200].rstrip(".")


def require_whole(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EcocError(f"{name} must be a whole number, {least} or more; got {value!r}.")
