"""Command-line options that are generated from type annotations, so that a new setting needs no code in `cli/`.

There are two sources. `options_of` reads a `TypedDict`, such as the options of `train`. `SeamCommand` reads the fields
of the classes of a seam, such as all attacks, including those that a user's plug-in defines.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import click
import cloup
import pydantic
from pydantic.fields import FieldInfo

from ecoc_keras.seams import Seam
from ecoc_keras.settings import explain, parse_number
from ecoc_keras.training.options import Help, HelpGroup

type Decorator = Callable[[Any], Any]


class _NumberType(click.ParamType):
    """A number, which may be written as a fraction."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_number(str(value))
        except ValueError:
            self.fail(f"{value!r} is not a number such as 0.3 or 8/255.", param, ctx)


class _NumbersType(click.ParamType):
    """One or more numbers, with commas between them."""

    name = "numbers"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[float]:
        return [NUMBER.convert(part.strip(), param, ctx) for part in str(value).strip("()[]").split(",")]


NUMBER, NUMBERS = _NumberType(), _NumbersType()


class IntegerType(click.ParamType):
    """An integer within the limits that an annotation such as `Count` sets."""

    name = "integer"

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return pydantic.TypeAdapter(self.annotation).validate_python(click.INT.convert(value, param, ctx))
        except pydantic.ValidationError as error:
            self.fail(str(explain(error, "it")), param, ctx)


class PartNameType(click.ParamType):
    """The name of a pluggable class. The choices are looked up on use, since a plug-in may have added to them."""

    name = "name"

    def __init__(self, seam: type[Seam]) -> None:
        self.seam = seam

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"[{'|'.join(self.seam.known())}]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return click.Choice(list(self.seam.known()), case_sensitive=False).convert(value, param, ctx)


class _AnyValueType(click.ParamType):
    """A value that a pluggable class checks itself. Digits become an integer, and anything else stays text."""

    name = "value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return int(value) if str(value).isdecimal() else value


def _plain_types(annotation: Any) -> Iterator[Any]:
    """Yield the types that an annotation allows, without None and without constraints: int for `Count | None`."""
    if isinstance(annotation, TypeAliasType):
        yield from _plain_types(annotation.__value__)
    elif get_origin(annotation) is Annotated:
        yield from _plain_types(get_args(annotation)[0])
    elif get_origin(annotation) is Union:
        for alternative in get_args(annotation):
            yield from _plain_types(alternative)
    elif annotation is not NoneType:
        yield annotation


def click_type(annotation: Any) -> click.ParamType:
    """Return the click type that parses values for an annotation. What it doesn't recognise is passed on as text."""
    types = list(_plain_types(annotation))
    for each in types:
        if isinstance(each, type) and issubclass(each, Seam):
            return PartNameType(each)
    if get_origin(types[0]) is Literal:
        return click.Choice(get_args(types[0]), case_sensitive=False)
    if types == [int]:
        return IntegerType(annotation)
    return NUMBER if types == [float] else click.STRING


def _option_arguments(name: str, field: FieldInfo) -> tuple[list[str], dict[str, Any]]:
    """Return the declarations and keyword arguments of the click option for a field.

    The option's value is None unless the user gives it, so that the library applies its own default.
    """
    dashed = (field.alias or name).replace("_", "-")
    if list(_plain_types(field.annotation)) == [bool]:
        is_off_by_default = field.annotation is bool and field.default is not True
        flag = f"--{dashed}" if is_off_by_default else f"--{dashed}/--no-{dashed}"
        return [flag, name], {"is_flag": True, "default": None}
    annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return [f"--{dashed}", name], {"type": click_type(annotation)}


def options_of(typed_dict: type) -> Decorator:
    """Return a decorator that gives a command an option for each key, in the group that the key's `Help` names."""
    by_group: dict[HelpGroup, list[Decorator]] = defaultdict(list)
    for name, hint in get_type_hints(typed_dict, include_extras=True).items():
        [help] = [each for each in get_args(hint) if isinstance(each, Help)]
        declarations, arguments = _option_arguments(name, FieldInfo.from_annotation(hint))
        by_group[help.group].append(click.option(*declarations, **arguments, help=help.text, metavar=help.metavar))

    def add_options(command: Any) -> Any:
        for group in reversed(HelpGroup):  # Of several decorators, the one that is applied last is shown first.
            if group in by_group:
                heading, introduction = group.value
                command = cloup.option_group(heading, *by_group[group], help=introduction)(command)
        return command

    return add_options


class SeamCommand(cloup.Command):
    """A command that also has an option for every setting of some pluggable classes, and whose help lists them.

    These options are made each time that the command line is parsed, because `--plugin` may have added classes by then.
    With `takes_lists`, a setting that is a number may be given several, with commas between them.
    """

    def __init__(self, *args: Any, seam: type[Seam], takes_lists: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seam, self.takes_lists = seam, takes_lists

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, help_option = super().get_params(ctx)
        return [*own, *self._setting_options(ctx), help_option]

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """End the help with the pluggable classes to choose among, such as the attacks, and with their options."""
        choices = [(name, pluggable.description) for name, pluggable in self.seam.known().items()]
        settings = [record for option in self._setting_options(ctx) if (record := option.get_help_record(ctx))]
        assert isinstance(formatter, cloup.HelpFormatter)
        formatter.write_section(cloup.HelpSection(f"{self.seam.kind.title()}s", choices))
        formatter.write_section(cloup.HelpSection(f"Options of particular {self.seam.kind}s", settings))

    def _setting_options(self, ctx: click.Context) -> list[click.Option]:
        """Return the options for the settings of the command's pluggable classes, such as the attacks."""
        # Click asks for the parameters several times while it parses, and must get the same objects each time.
        key = f"{__name__}.{self.name}"
        if key not in ctx.meta:
            ctx.meta[key] = [
                _setting_option(name, fields, self.takes_lists) for name, fields in self._fields_by_setting().items()
            ]
        return ctx.meta[key]

    def _fields_by_setting(self) -> dict[str, dict[str, FieldInfo]]:
        """Return the settings that still need a command-line option, as {setting's name: {class's name: field}}.

        The classes are the pluggable ones that the command chooses among, such as the attacks.
        """
        taken = {parameter.name for parameter in self.params} | {"help"}
        found: dict[str, dict[str, FieldInfo]] = defaultdict(dict)
        for class_name, pluggable in self.seam.known().items():
            for name, field in pluggable.model_fields.items():
                is_internal = field.exclude and not field.description
                if name not in taken and not is_internal:
                    found[name][class_name] = field
        return found


def _setting_option(name: str, field_by_class: dict[str, FieldInfo], takes_lists: bool) -> click.Option:
    """Return one command-line option for a setting that several pluggable classes, such as attacks, may share."""
    first = next(iter(field_by_class.values()))
    declarations, arguments = _option_arguments(name, first)
    # Two classes may give one name different types. Then each of them has to interpret the value itself.
    if len({tuple(_plain_types(field.annotation)) for field in field_by_class.values()}) > 1:
        arguments["type"] = _AnyValueType()
    elif takes_lists and all(field.annotation is float for field in field_by_class.values()):
        arguments["type"] = NUMBERS
    help = f"{first.description or ''} (For {', '.join(field_by_class)}.)".lstrip()
    return click.Option(declarations, **arguments, help=help, metavar=first.title or None)
