"""The base of all pluggable classes, and the loading of a user's file of such classes.

A seam is a kind of pluggable class, such as architectures, recipes or attacks. Each has a base class that derives from
`Seam`. Defining a subclass of that with a `name` is enough for commands and experiment files to find it by the name.
"""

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

_known: dict[tuple[str, str], Any] = {}  # Every registered class, by its kind and name.
_plugin_modules: dict[str, list[str]] = {}  # For each plug-in, the user's modules that loading it has imported.


class Seam(Settings):
    """A pluggable class, which can be chosen by name, and whose fields are its settings.

    A run stores the class's name and settings, and never its code.

    Attributes:
        name: What the user calls the class: lower-case letters, digits and hyphens. A class without one of its own is
            not registered, and so can serve as a base for others.
        description: A short phrase for `--help` and `ecoc-keras list`.
        kind: What messages call the classes of this seam, such as "attack". The seam's base class sets it.
        home: The module or package that holds the built-in classes. The seam's base class sets it.
    """

    name: ClassVar[str]
    description: ClassVar[str] = ""
    kind: ClassVar[str]
    home: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """Register each new subclass that sets its own `name`, so that users can choose it by that name."""
        if "name" not in vars(cls):
            return
        if not cls.name.replace("-", "").replace("_", "").isalnum() or cls.name != cls.name.lower():
            raise EcocError(f"A name has lower-case letters, digits and hyphens; {cls.__name__}'s is {cls.name!r}.")
        cls.register()

    @classmethod
    def register(cls) -> None:
        """Make this class known by its name.

        This happens when a class is defined. A worker process must call it for a class that it was sent as a pickle.
        """
        if not is_ours(cls):
            _import_all(cls.home)  # A user's class may not take a built-in one's name, so register those first.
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
        """Return all pluggable classes of this kind, such as all attacks, by name. The user's own are included."""
        _import_all(cls.home)
        return {name: found for (kind, name), found in _known.items() if kind == cls.kind}

    @classmethod
    def users_own(cls) -> list[type[Self]]:
        """Return the pluggable classes of this kind that are not built in."""
        return [found for found in cls.known().values() if not is_ours(found)]

    @classmethod
    def named(cls, name: str) -> type[Self]:
        """Return the class with this name, in any letter case."""
        known = cls.known()
        if name.lower() not in known:
            raise EcocError(
                f"{unknown(cls.kind, name, known)} If it is your own, import it first, or load its file with --plugin."
            )
        return known[name.lower()]

    @classmethod
    def of(cls, given: object, /, **settings: Any) -> Self:
        """Return an instance from a name, a class or another instance. `settings` take the place of its own."""
        if isinstance(given, str):
            return cls.named(given)(**settings)
        if isinstance(given, cls) and hasattr(given, "name"):
            return given.but(**settings)
        if isinstance(given, type) and issubclass(given, cls) and hasattr(given, "name"):
            return given(**settings)
        raise EcocError(
            f"The {cls.kind} must be a name, or a subclass of {cls.__name__} that has one; got {described(given)}."
        )


@cache
def _import_all(home: str) -> None:
    """Import a module, or a package and every module directly in it, so that their pluggable classes are registered."""
    for module in pkgutil.iter_modules(getattr(import_module(home), "__path__", [])):
        import_module(f"{home}.{module.name}")


def load_plugin(path: Path) -> None:
    """Run a user's Python file, so that the classes in it are known, here and in workers.

    The file can import the modules beside it, as a script can.
    """
    import cloudpickle  # Few commands need it, and every command imports this module.

    spec = importlib.util.spec_from_file_location(f"ecoc_plugin_{path.stem}", path.resolve())
    if spec is None or spec.loader is None:
        raise EcocError(f"{path} is not a Python file. Give --plugin one whose name ends in .py.")
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    # If this file has been loaded before, the modules beside it may have been edited since, so import them afresh.
    for name in _plugin_modules.pop(spec.name, ()):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    before = set(sys.modules) - {spec.name}
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Write no bytecode cache. Python would go on using it after an edit in the same second that keeps the file's size.
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        spec.loader.exec_module(module)
        code_digests({path.name: module})  # Hashing also imports the modules that are imported inside functions.
    except EcocError:
        raise
    except Exception as error:  # A user's code can raise anything.
        raise _plugin_error(path, error) from error
    finally:
        sys.dont_write_bytecode = previous_setting
        added = {name: getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before}
        _plugin_modules[spec.name] = [
            name for name, file in added.items() if str(file).startswith(folder) and not is_library(name)
        ]
    # A worker may not have these files, so it is sent their code and not just their names.
    for name in _plugin_modules[spec.name]:
        cloudpickle.register_pickle_by_value(sys.modules[name])


def _plugin_error(path: Path, error: Exception) -> EcocError:
    """Return an error that points to the last line of the user's own code that ran before a plug-in failed."""
    folder = str(path.resolve().parent)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
    return EcocError(f"{place} failed with {type(error).__name__}: {first_line(error)}. Correct the file.")
