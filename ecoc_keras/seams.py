"""The parts that anyone can add to: a subclass with a `name` is known by that name from then on."""

import importlib.util
import pkgutil
import sys
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

from ecoc_keras.errors import EcocError, first_line, unknown
from ecoc_keras.settings import Settings, described
from ecoc_keras.user_code import code_digests, is_library, is_ours

_known: dict[tuple[str, str], Any] = {}
_plugin_modules: dict[str, list[str]] = {}  # For each plug-in, the modules of the user that it brought in.


class Seam(Settings):
    """Its fields are its settings. A run stores them with its name, and never any code."""

    name: ClassVar[str]
    description: ClassVar[str] = ""
    # Set by each seam's base class: its word in messages, and the module or package that holds ours.
    kind: ClassVar[str]
    home: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if "name" not in vars(cls):
            return
        if not cls.name.replace("-", "").replace("_", "").isalnum() or cls.name != cls.name.lower():
            raise EcocError(f"A name has lower-case letters, digits and hyphens; {cls.__name__}'s is {cls.name!r}.")
        cls.register()

    @classmethod
    def register(cls) -> None:
        """Defining a class does this. One that was sent to a worker needs it done there."""
        if not is_ours(cls):
            _import_all(cls.home)
            if is_ours(_known.get((cls.kind, cls.name), cls)):
                raise EcocError(f"The {cls.kind} {cls.name!r} is built in. Give {cls.__name__} another name.")
        _known[cls.kind, cls.name] = cls

    @classmethod
    def title(cls) -> str:
        return f"The {getattr(cls, 'name', cls.__name__)} {cls.kind}"

    @classmethod
    def user_code(cls) -> dict[str, str]:
        """Return a hash of this class's code under its kind and name, or nothing if the class is one of ours."""
        return {} if is_ours(cls) else code_digests({f"{cls.kind} {getattr(cls, 'name', cls.__name__)}": cls})

    @classmethod
    def known(cls) -> dict[str, type[Self]]:
        _import_all(cls.home)
        return {name: found for (kind, name), found in _known.items() if kind == cls.kind}

    @classmethod
    def users_own(cls) -> list[type[Self]]:
        return [found for found in cls.known().values() if not is_ours(found)]

    @classmethod
    def named(cls, name: str) -> type[Self]:
        if name.lower() not in cls.known():
            raise EcocError(f"{unknown(cls.kind, name, cls.known())} Import one of your own first, or use --plugin.")
        return cls.known()[name.lower()]

    @classmethod
    def of(cls, given: object, /, **settings: Any) -> Self:
        """From a name, a class or an instance, with `settings` laid over it."""
        if isinstance(given, str):
            return cls.named(given)(**settings)
        if not hasattr(given, "name") or not issubclass(given if isinstance(given, type) else type(given), cls):
            raise EcocError(
                f"The {cls.kind} must be a name, or a subclass of {cls.__name__} that has one; got {described(given)}."
            )
        return given.but(**settings) if isinstance(given, cls) else given(**settings)  # type: ignore[operator]


@cache
def _import_all(home: str) -> None:
    for module in pkgutil.iter_modules(getattr(import_module(home), "__path__", [])):
        import_module(f"{home}.{module.name}")


def load_plugin(path: Path) -> None:
    """Run a user's Python file, so that the classes in it are known, here and in workers.

    The file can import the modules beside it, as a script can.
    """
    import cloudpickle

    spec = importlib.util.spec_from_file_location(f"ecoc_plugin_{path.stem}", path.resolve())
    if spec is None or spec.loader is None:
        raise EcocError(f"{path} is not a Python file. Give --plugin one whose name ends in .py.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    for name in _plugin_modules.pop(spec.name, ()):  # They may have been edited since this file was last run.
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    before = set(sys.modules) - {spec.name}
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Python takes cached bytecode for current if its file has the same size and was changed within the same second.
    sys.dont_write_bytecode, was = True, sys.dont_write_bytecode
    try:
        spec.loader.exec_module(module)
        code_digests({path.name: module})  # This also imports the modules that its functions import when they run.
    except EcocError:
        raise
    except Exception as error:  # A user's file fails in its own ways.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
        raise EcocError(f"{place} failed with {type(error).__name__}: {first_line(error)}. Mend the file.") from error
    finally:
        sys.dont_write_bytecode = was
        added = {name: getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before}
        _plugin_modules[spec.name] = [
            name for name, file in added.items() if str(file).startswith(folder) and not is_library(name)
        ]
    for name in _plugin_modules[spec.name]:
        cloudpickle.register_pickle_by_value(sys.modules[name])
