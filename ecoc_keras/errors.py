"""The errors that users see, and helpers for wording their messages."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class EcocError(ValueError):
    """Something is wrong that the user can put right, such as an option, a data set or a stored run.

    The message names the cause and the remedy. The command line prints it without a traceback.
    """


class UnsuitedModelError(EcocError):
    """A measurement can give no sound figure for this model. Other measurements may still work on it."""


class NoRuleError(UnsuitedModelError):
    """Linear bounds have no rule for some part of this model. Interval bounds still work on it."""


def unknown(kind: str, name: str, known: Iterable[str]) -> EcocError:
    """Return the error for a `name` that is not among the `known` ones. It suggests the closest of them.

    `kind` says what was being named, such as "recipe".
    """
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return EcocError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed(choices, 40)}.")


def listed(names: Iterable[object], most: int = 5) -> str:
    """Join the first `most` names with commas, and count the rest, as in "a, b and 3 more"."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def first_line(error: object) -> str:
    """Return the first informative line of another library's error, to be quoted in one of our messages."""
    # Keras prints the cause in bold, after a line that only says "Exception encountered when calling ...".
    lines = [line.strip() for line in str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()]
    useful = (line for line in lines if line and not line.startswith("Exception encountered"))
    return next(useful, type(error).__name__)[:200].rstrip(".")


def require_whole(name: str, value: object, least: int = 1) -> None:
    """Raise `EcocError` unless the argument called `name` is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EcocError(f"{name} must be a whole number, {least} or more; got {value!r}.")
