"""Rules about the package as a whole. Those about imports are import-linter's contracts, in pyproject.toml."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import ecoc_keras
from support import ROOT

PACKAGE = ROOT / "ecoc_keras"
SOURCES = {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob("*.py"))}


def test_no_class_name_occurs_twice():
    files_by_name = defaultdict(list)
    for path, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ClassDef):
                files_by_name[node.name].append(path.as_posix())
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}


def test_only_the_backend_package_and_the_papers_attacks_know_the_backend():
    # The paper's attacks are an exception because they run in CleverHans, which works only with TensorFlow.
    pattern = r"backend\.backend\(|import (tensorflow|jax)\b|import_module\(\"(tensorflow|jax)\""
    folders = {path.parent.as_posix() for path, source in SOURCES.items() if re.search(pattern, source)}
    assert folders == {"backend", "attacks/paper"}


@pytest.mark.slow
def test_every_public_name_can_be_imported():
    assert "train" in ecoc_keras.__all__
    assert [name for name in ecoc_keras.__all__ if not hasattr(ecoc_keras, name)] == []


@pytest.mark.slow
def test_mypy_sees_the_types_of_the_public_names():
    wrong = ["ecoc_keras.train('mnist', 'tanh', epochs='3')", "ecoc_keras.certify('a').accuracy.upper()"]
    wrong.append("ecoc_keras.trian")
    lines = ["import ecoc_keras", *wrong, "ecoc_keras.load('a').code.bits + 1"]
    script = Path("user.py").absolute()
    script.write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--config-file", "setup.cfg", script]
    printed = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    assert [lines[int(number) - 1] for number in re.findall(r"user.py:(\d): error", printed)] == wrong
