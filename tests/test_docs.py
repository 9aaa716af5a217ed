import doctest
import re
import shlex
import sys
from pathlib import Path

import click
import pytest

from ecoc_keras.cli import cli
from ecoc_keras.evaluation.measuring import find_attack
from ecoc_keras.experiments.grid import read_grid
from ecoc_keras.models.catalog import find_model
from pages import refreshed
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run_in_order():
    examples, names = blocks(ROOT / "docs/python.md", "python"), {}
    for example in examples:
        exec(example, names)
    assert names["history"].history["accuracy"][-1] > 0.8
    # An undefended network that is right on clean digits, and on none at this budget.
    assert (names["row"]["benign"]["accuracy"] > 0.7, names["row"]["robust"]["accuracy"]) == (True, 0)


def test_the_extension_examples_run_in_order():
    names = {"__name__": "examples"}
    for example in blocks(ROOT / "docs/extending.md", "python"):
        exec(example, names)
    assert names["run"].settings["architecture_settings"] == {"width": 32}
    assert names["by_art"].accuracy < 0.2 < names["corners"].accuracy


def test_the_experiment_in_the_docs_is_valid():
    for block in blocks(ROOT / "docs/experiments.md", "toml"):
        Path("grid.toml").write_text(block)
        assert len(read_grid(Path("grid.toml")).entries) > 1


def test_public_docstrings_have_examples_that_run():
    import ecoc_keras

    runner, outputs = doctest.DocTestRunner(), ("Run", "Result", "Batch", "EcocError")
    for name in (name for name in ecoc_keras.__all__ if name[0] != "_" and name not in outputs):
        public = getattr(ecoc_keras, name)
        [test, *_] = doctest.DocTestFinder(recurse=False).find(
            public, globs=vars(sys.modules[public.__module__]).copy()
        )
        assert test.examples, name
        test.globs["__name__"] = "examples"
        assert runner.run(test).failed == 0, name


def test_every_public_name_is_documented():
    import ecoc_keras

    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [name for name in ecoc_keras.__all__ if name[0] != "_" and f"`{name}" not in text] == []
    assert all(callable(getattr(ecoc_keras, name)) for name in ecoc_keras.__all__ if name[0] != "_")


def check_command(line):
    arguments = shlex.split(line, comments=True)
    for name in (word for word in arguments if word.endswith((".keras", ".toml", ".py"))):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    name, *arguments = arguments
    given = cli.commands[name].make_context(name, arguments).params
    if name == "train":
        find_model(given["model"])
    if name == "attack":
        ours = ("run", "name", "examples", "seed", "norm", "data_dir", "workers", "scheduler", "as_json")
        find_attack(given["name"], {key: value for key, value in given.items() if key not in ours})


def test_every_command_in_the_docs_is_valid():
    text = "".join(block for page in PAGES for block in blocks(page, "sh"))
    lines = re.findall(r"^(?:\w+=\S+ )?(?:bin/)?ecoc-keras (\w.*)", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        check_command(line)
    for wrong in ("train mnist tanh --recipe nonsense", "train mnist nonsense", "attack run cw --sigma 1", "certify"):
        with pytest.raises((click.UsageError, ValueError)):
            check_command(wrong)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tables_in_the_docs_match_the_records():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert refreshed(text) == text, "run python results/scripts/pages.py"
