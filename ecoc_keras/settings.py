"""Checks on settings and on the arguments of public functions.

Pydantic does the checking, from type annotations. This module supplies the common types, and turns pydantic's reports
into one-line errors that a user can act on.
"""

import inspect
import math
import os
from collections.abc import Callable, Iterable
from functools import cache, wraps
from numbers import Integral, Real
from typing import Annotated, Any, Self, get_args, get_type_hints, is_typeddict

import pydantic
from pydantic import BeforeValidator

from ecoc_keras.errors import EcocError


def whole(least: int) -> BeforeValidator:
    """Return a validator that accepts an integer of at least `least`. It refuses True and False."""

    def check(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"must be a whole number, {least} or more")
        return int(value)

    return BeforeValidator(check)


def parse_number(text: str) -> float:
    """Read a number such as "0.3", or a fraction such as "8/255"."""
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except ValueError, ZeroDivisionError:
        raise ValueError("must be a number such as 0.3 or 8/255") from None


def within(low: float, high: float = math.inf, *, above: bool = False, why: str = "") -> BeforeValidator:
    """Return a validator that accepts a finite number from `low` to `high`, or a text such as "8/255" that gives one.

    With `above`, `low` itself is refused. `why` is appended to the error message, to explain the range.
    """
    if math.isfinite(high):
        allowed = f"above {low:g} and at most {high:g}" if above else f"from {low:g} to {high:g}"
    else:
        allowed = f"above {low:g}" if above else f"of {low:g} or more"

    def check(value: object) -> float:
        given = parse_number(value) if isinstance(value, str) else value
        if isinstance(given, Real) and not isinstance(given, bool):
            number = float(given)
            if math.isfinite(number) and low <= number <= high and not (above and number == low):
                return number
        raise ValueError(f"must be a number {allowed}{why}")

    return BeforeValidator(check)


def _path(value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("must be a name or a path")
    return value


Count = Annotated[int, whole(1)]  # 1, 2, 3, ...
Whole = Annotated[int, whole(0)]  # 0, 1, 2, ...
Amount = Annotated[float, within(0)]  # Any number that is not negative.
Positive = Annotated[float, within(0, above=True)]
Share = Annotated[float, within(0, 1)]
PixelChange = Annotated[float, within(0, 1, why=" (the range of a pixel's value)")]
PathLike = Annotated[str | os.PathLike[str], pydantic.PlainValidator(_path)]


def without_none(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options whose value is None, which means that the user didn't give them."""
    return {name: value for name, value in options.items() if value is not None}


def described(value: object) -> str:
    """Return how an error message shows a value: as its repr if that is short, and otherwise by its type."""
    text = repr(value) if isinstance(value, str | Real | list | tuple | None) else ""
    return text if 0 < len(text) <= 60 else f"a {type(value).__name__}"


def explain(error: pydantic.ValidationError, owner: str, names: Iterable[str] = ()) -> EcocError:
    """Turn the first fault that pydantic found into a one-line error.

    Args:
        owner: What the message calls the function or class that was given the wrong value.
        names: The owner's parameters, in order. Pydantic identifies a positional argument only by its index.
    """
    fault, names = error.errors()[0], list(names)
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, EcocError):
        return cause
    place = next(iter(fault["loc"]), owner)
    name = names[place] if isinstance(place, int) and place < len(names) else place
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return EcocError(f"{owner} has no setting {name!r}. It takes: {', '.join(names) or 'none'}.")
    if fault["type"] == "unexpected_positional_argument":
        return EcocError(f"{owner} got too many arguments. Pass its options by name.")
    if fault["type"].startswith("missing"):
        return EcocError(f"{owner} needs {'.'.join(map(str, (name, *fault['loc'][1:])))}.")
    wanted = str(cause or fault["msg"].replace("Input should", "must"))
    return EcocError(f"{name} {wanted}; got {described(fault['input'])}.")


class Settings(pydantic.BaseModel):
    """An immutable set of checked values. A wrong value or an unknown field raises `EcocError`."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, populate_by_name=True, defer_build=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            names = (field.alias or name for name, field in type(self).model_fields.items())
            raise explain(error, self.title(), names) from None

    @classmethod
    def title(cls) -> str:
        """Return what error messages call this class."""
        return cls.__name__

    def but(self, **changes: Any) -> Self:
        """Return a checked copy with these changes. Fields that were left at their defaults still count as unset."""
        given = {name: value for name, value in self if name in self.model_fields_set}
        return type(self)(**given | changes)

    def filled(self, **defaults: Any) -> Self:
        """Return a copy in which the fields that are None have these values."""
        return self.but(**{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, leaving out those that are None."""
        return self.model_dump(mode="json", exclude_none=True)


def check_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function, so that its arguments are checked against their annotations and converted."""

    @cache  # The validator is built on the first call, since building it takes longer than importing the function.
    def validator() -> Callable[..., tuple[Any, Any]]:
        # Pydantic wraps a stand-in with the same signature, and not the function itself. A ValidationError from deep
        # inside the function is then never mistaken for a wrong argument.
        @wraps(function)
        def echo(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            return args, kwargs

        return pydantic.validate_call(config={"arbitrary_types_allowed": True})(echo)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            good_args, good_kwargs = validator()(*args, **kwargs)
        except pydantic.ValidationError as error:
            raise explain(error, f"{function.__name__}()", _parameter_names(function)) from None
        return function(*good_args, **good_kwargs)

    return call


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    """Return the names that a function takes, including the keys of a `**options: Unpack[SomeTypedDict]`."""
    names: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in filter(is_typeddict, get_args(parameter.annotation)):
                names += get_type_hints(options)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            names.append(parameter.name)
    return names
