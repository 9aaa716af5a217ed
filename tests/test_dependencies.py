"""Every library that the package imports is installed by `pip install`, and by the manual's command for JAX."""

import ast
import configparser
import re
import sys

from support import ROOT

# These libraries are installed under another name than they are imported by.
DISTRIBUTIONS = {"PIL": "pillow", "distributed": "dask", "google": "protobuf"}
TENSORFLOW_ONLY = {"tensorflow", "tensorflow-datasets", "importlib-resources", "cleverhans", "setuptools", "tf2onnx"}


def names_in(requirements):
    """Return the normalised names in a list of requirements, without versions or extras."""
    return {name.lower().replace("_", "-") for name in re.findall(r'(?<!\S)"?([\w-]+)', requirements)}


def imported():
    """Return the libraries that the package imports, by a statement or by `import_module`."""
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
    """Return the libraries that are always installed, and those that the extras for users add."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    extras = " ".join(value for name, value in config["options.extras_require"].items() if name not in ("test", "docs"))
    return names_in(config["options"]["install_requires"]), names_in(extras)


def test_the_search_finds_import_statements_and_calls_of_import_module():
    assert {"h5py", "requests", "safetensors", "pillow"} <= imported()


def test_every_imported_package_is_declared():
    required, optional = declared()
    # JAX is imported only where the user has chosen it as the backend.
    assert imported() - required - optional == {"jax"}


def test_the_manuals_command_for_jax_leaves_out_only_what_tensorflow_needs():
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    [line] = re.findall(r'pip install ("jax.*)', manual)
    required, _ = declared()
    assert required - names_in(line) == TENSORFLOW_ONLY
