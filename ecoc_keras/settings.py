"""Typed settings and arguments, checked by pydantic, with errors that users can act on."""

import math
import os
from collections.abc import Callable, Iterable
from functools import cache, wraps
from numbers import Integral, Real
from typing import Annotated, Any, ParamSpec, Self, TypeVar

import pydantic
from pydantic import BeforeValidator

from ecoc_keras.errors import EcocError

P = ParamSpec("P")
R = TypeVar("R")


def whole(least: int) -> BeforeValidator:
    def check(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"must be a whole number, {least} or more")
        return int(value)

    return BeforeValidator(check)


def parse_number(text: str) -> float:
    """A number or a fraction, such as 8/255."""
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except ValueError, ZeroDivisionError:
        raise ValueError("must be a number such as 0.3 or 8/255") from None


def within(low: float, high: float = math.inf, *, above: bool = False, why: str = "") -> BeforeValidator:
    """A finite number from `low` to `high`; with `above`, not `low` itself."""

    def check(value: object) -> float:
        number = parse_number(value) if isinstance(value, str) else value
        valid = isinstance(number, Real) and not isinstance(number, bool) and math.isfinite(number)
        if not valid or not low <= float(number) <= high or (above and number == low):  # type: ignore[arg-type]
            bounded = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of {low:g} or more"
            raise ValueError(f"must be a number {f'above {low:g}' if above else bounded}{why}")
        return float(number)  # type: ignore[arg-type]

    return BeforeValidator(check)


def _path(value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("must be a name or a path")
    return value


Count = Annotated[int, whole(1)]
Whole = Annotated[int, whole(0)]
Amount = Annotated[float, within(0)]
Positive = Annotated[float, within(0, above=True)]
Share = Annotated[float, within(0, 1)]
PixelChange = Annotated[float, within(0, 1, why=" (as pixels run)")]
PathLike = Annotated[str | os.PathLike[str], pydantic.PlainValidator(_path)]


def without_none(options: dict[str, Any]) -> dict[str, Any]:
    """An option of None is not given."""
    return {name: value for name, value in options.items() if value is not None}


def described(value: object) -> str:
    """A value for a message: itself if it is short, else its type."""
    text = repr(value) if isinstance(value, str | Real | list | tuple | None) else ""
    return text if 0 < len(text) <= 60 else f"a {type(value).__name__}"


def explain(error: pydantic.ValidationError, owner: str, names: Iterable[str] = ()) -> EcocError:
    """The first fault, in one line. `names` are the owner's settings, in the order of its positional arguments."""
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
    """Immutable, with no unknown fields. A wrong value raises `EcocError`."""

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
        """What error messages call it."""
        return cls.__name__

    def but(self, **changes: Any) -> Self:
        """Return a checked copy with these changes. It still knows which of its settings were given."""
        return type(self)(**{name: value for name, value in self if name in self.model_fields_set} | changes)

    def filled(self, **defaults: Any) -> Self:
        """A copy with these values in the fields that are None."""
        return self.but(**{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Hold a public function's arguments to their annotations."""

    @cache  # on first use, since building the check takes longer than importing the function
    def check() -> Callable[..., tuple[Any, Any]]:
        @wraps(function)
        def echo(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            return args, kwargs

        return pydantic.validate_call(config={"arbitrary_types_allowed": True})(echo)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            good_args, good_kwargs = check()(*args, **kwargs)
        except pydantic.ValidationError as error:
            raise explain(error, f"{function.__name__}()", _parameters(function)) from None
        return function(*good_args, **good_kwargs)

    return call


def _parameters(function: Callable[..., Any]) -> list[str]:
    code, options = function.__code__, getattr(function.__annotations__.get("options"), "__args__", [None])[0]
    return [*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *getattr(options, "__annotations__", ())]
