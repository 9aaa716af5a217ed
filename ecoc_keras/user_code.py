"""Hashes of the code of a user's own classes, so that a stored run or result is not reused once that code has changed.

The hash covers the class, and whatever its methods reach by name: helper functions, constants, other classes and
the user's own modules. It is taken from the code that is loaded, so it also works for classes in a notebook, and
comments don't change it. Installed libraries count only by their names.
"""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module, util
from pathlib import PurePath
from types import CodeType, EllipsisType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
from pydantic import BaseModel

_LIBRARY_FOLDERS = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib")}
# A value of one of these types is fully described by its repr. Python compiles `x[1:3]` with a constant slice.
_PLAIN = (NoneType, EllipsisType, bool, int, float, complex, str, bytes, range, slice, PurePath, np.generic)
# Python stores a class's annotations as a function that refers to the whole class body, line numbers included.
_ANNOTATION_FUNCTIONS = ("__annotate__", "__annotate_func__")
# This holds the contents that each list, dictionary or other mutable object had when it was first hashed, by its id.
# The object itself is kept too, so that Python can't give its id to another.
_first_contents: dict[int, tuple[Any, Any]] = {}


def is_ours(part: Any) -> bool:
    """Return whether a class or a function belongs to this package."""
    return _package_of(part) == "ecoc_keras"


def code_digests(parts: dict[str, Any]) -> dict[str, str]:
    """Return a hash for each of these classes and functions that is a user's own, under the same name."""
    return {name: _digest(definition) for name, definition in parts.items() if not is_ours(definition)}


def _digest(definition: Any) -> str:
    description = "\n".join(_CodeDescriber(_package_of(definition)).describe(definition))
    return hashlib.sha256(description.encode(errors="backslashreplace")).hexdigest()[:16]


def _package_of(definition: Any) -> str:
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def is_library(module_name: str) -> bool:
    """Return whether a module is ours, Python's or an installed package's, as opposed to a user's own."""
    package = module_name.partition(".")[0]
    if package == "ecoc_keras" or package in sys.stdlib_module_names:
        return True
    if module := sys.modules.get(package):
        spec = getattr(module, "__spec__", None)
    else:
        spec = util.find_spec(package) if package else None
    if spec is None:  # The code is in a script or a notebook.
        return False
    # A namespace package has no file of its own, only folders.
    place = PurePath(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return bool({"site-packages", "dist-packages"} & set(place.parts)) or str(place.parent) in _LIBRARY_FOLDERS


class _CodeDescriber:
    """Describes an object and all of the user's code that it reaches, as lines of text."""

    def __init__(self, own_package: str) -> None:
        self.own_package = own_package  # The object's package counts as the user's code even if it is installed.
        self.visited: dict[int, Any] = {}

    def _is_users_module(self, module_name: Any) -> bool:
        name = str(module_name)
        return name.partition(".")[0] == self.own_package or not is_library(name)

    def describe(self, value: Any) -> Iterator[str]:
        """Yield lines of text that stand for a value and all that it refers to, to be hashed.

        An object is described only once, so that circular references end.
        """
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, tuple):
            yield f"tuple of {len(value)}"
            for item in value:
                yield from self.describe(item)
        elif id(value) in self.visited:
            yield "as before"
        else:
            self.visited[id(value)] = value
            yield from self.describe(self._contents(value))

    def _contents(self, value: Any) -> Any:
        """Return what an object consists of, as a tuple of further objects, or as a text that stands for it."""
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, ModuleType):
            return _members(value) if self._is_users_module(value.__name__) else value.__name__
        if isinstance(value, type) and self._is_users_module(value.__module__):
            fields = value.model_fields.items() if issubclass(value, BaseModel) else ()
            return value.__bases__, _members(value), tuple((name, field.default) for name, field in fields)
        if isinstance(value, FunctionType) and self._is_users_module(
            value.__globals__.get("__name__", value.__module__)
        ):
            return self._function(value)
        if isinstance(value, partial):
            return value.func, value.args, tuple(value.keywords.items())
        if isinstance(value, property | cached_property | MethodType):
            return tuple(getattr(value, name, None) for name in ("fget", "func", "__func__", "__self__"))
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return (value.__func__ if isinstance(value, staticmethod | classmethod) else wrapped,)
        if isinstance(value, type) or inspect.isroutine(value):
            return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"
        # Keep the contents as they were first seen, or code that logs or caches in an object would change its own hash.
        return _first_contents.setdefault(id(value), (value, self._data(value)))[1]

    def _data(self, value: Any) -> Any:
        """Return the contents of an array, a container or an instance. A library's instance counts only by its type."""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, dict):
            return tuple(value.items())
        if isinstance(value, list | set | frozenset):
            return tuple(value if isinstance(value, list) else sorted(value, key=repr))
        attributes_matter = self._is_users_module(type(value).__module__) or type(value).__name__ == "SimpleNamespace"
        return type(value), _members(value) if attributes_matter or isinstance(value, BaseModel) else ()

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        """Return a function's code and defaults, and the globals, imports and enclosing variables that it uses."""
        reached: list[Any] = []
        for code in _with_inner_code(function.__code__):
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    reached.append(function.__globals__.get(instruction.argval))
                elif instruction.opname == "IMPORT_NAME":
                    reached.append(self._imported(instruction.argval, function.__globals__.get("__package__")))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                reached.append(cell.cell_contents)
        return function.__code__, function.__defaults__, tuple((function.__kwdefaults__ or {}).items()), *reached

    def _imported(self, name: str, package: str | None) -> ModuleType | None:
        """Return the user's module that an import statement inside a function names, if it names one."""
        for candidate in (name, f"{package}.{name}".rstrip(".")) if package else (name,):
            with suppress(ImportError, ValueError):
                if self._is_users_module(candidate):
                    return import_module(candidate)
        return None


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions and classes that are defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _members(owner: Any) -> tuple[tuple[str, Any], ...]:
    """Return the names and values that a user wrote into a module, class or object, without Python's and pydantic's."""
    members = []
    for name, value in sorted(getattr(owner, "__dict__", {}).items()):
        is_method = isinstance(value, FunctionType) and name not in _ANNOTATION_FUNCTIONS
        if is_method or not name.startswith(("__", "_abc_", "model_config")):
            members.append((name, value))
    return tuple(members)
