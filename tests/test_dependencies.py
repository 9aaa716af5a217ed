"""Whatever the package imports gets installed, by `pip install` and by the line for JAX in the docs."""

import ast
import configparser
import re
import sys

from support import ROOT

DISTRIBUTIONS = {"PIL": "pillow", "distributed": "dask"}
TENSORFLOW_ONLY = {"tensorflow", "tensorflow-datasets", "importlib-resources", "cleverhans", "setuptools"}


def names_in(requirements):
    return {name.lower().replace("_", "-") for name in re.findall(r'(?<!\S)"?([\w-]+)', requirements)}


def imported():
    modules = set()
    for path in (ROOT / "ecoc_keras").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
                modules |= {each.value for each in node.args[:1] if isinstance(each, ast.Constant)}
    packages = {module.partition(".")[0] for module in modules} - {"ecoc_keras", *sys.stdlib_module_names}
    return names_in(" ".join(DISTRIBUTIONS.get(package, package) for package in packages))


def declared():
    """The requirements of every installation, and those of the extras that users install."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    extras = " ".join(value for name, value in config["options.extras_require"].items() if name != "test")
    return names_in(config["options"]["install_requires"]), names_in(extras)


def test_both_kinds_of_import_are_found():
    assert {"h5py", "requests", "safetensors", "pillow"} <= imported()


def test_every_imported_package_is_declared():
    required, optional = declared()
    # JAX is imported only where the user has chosen it as the backend.
    assert imported() - required - optional == {"jax"}


def test_the_line_for_jax_installs_all_that_is_not_for_tensorflow():
    [line] = re.findall(r'pip install ("jax.*)', (ROOT / "docs/parallel.md").read_text(encoding="utf-8"))
    assert declared()[0] - names_in(line) == TENSORFLOW_ONLY
