import re
import shlex

import click
import pytest

from ecoc_keras.cli import cli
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
    assert names["row"]["robust"]["accuracy"] <= names["row"]["pgd"]["accuracy"]


def test_every_public_name_is_documented():
    import ecoc_keras

    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [name for name in ecoc_keras.__all__ if name[0] != "_" and f"`{name}" not in text] == []
    assert all(callable(getattr(ecoc_keras, name)) for name in ecoc_keras.__all__ if name[0] != "_")


def test_every_command_in_the_docs_parses():
    text = "".join(block for page in PAGES for block in blocks(page, "sh"))
    lines = re.findall(r"^(?:\w+=\S+ )?(?:bin/)?ecoc-keras (\w.*)", text, re.MULTILINE)
    assert len(lines) > 20
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        cli.commands[name].make_parser(click.Context(cli.commands[name])).parse_args(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tables_in_the_docs_match_the_records():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert refreshed(text) == text, "run python results/scripts/pages.py"
