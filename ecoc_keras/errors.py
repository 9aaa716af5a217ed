"""The errors that users see."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class EcocError(ValueError):
    """Bad input or state. The message names the cause and the remedy."""


class UnboundedLayerError(EcocError):
    """A model has a layer that interval bounds can't pass through."""


def unknown(kind: str, name: str, known: Iterable[str]) -> EcocError:
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return EcocError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def require_whole(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EcocError(f"{name} must be a whole number, {least} or more; got {value!r}.")


def require_within(name: str, value: object, low: float, high: float = math.inf) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        wanted = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of {low:g} or more"
        raise EcocError(f"{name} must be a number {wanted}; got {value!r}.")
