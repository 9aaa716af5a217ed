"""The README and the manual agree with the package: their examples run, and their commands, links and tables hold."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import ecoc_keras
from ecoc_keras.cli import cli
from ecoc_keras.evaluation.attack_and_certify import find_attack
from ecoc_keras.experiments.experiment_file import read_experiment
from ecoc_keras.models.catalog import find_model
from pages import PAGES, with_current_tables
from support import ROOT

PUBLIC_NAMES = [name for name in ecoc_keras.__all__ if not name.startswith("_")]
# The package makes these for the user, so their docstrings need no example of how to make one.
NAMES_WITHOUT_EXAMPLES = ("Run", "Result", "Batch", "EcocError")
# `attack` takes these options itself, and passes all others to the chosen attack.
OPTIONS_OF_EVERY_ATTACK = ("run", "name", "examples", "seed", "norm", "data_dir", "workers", "scheduler", "as_json")


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_python_examples(page):
    """Run a page's Python examples in order, and return the variables that they define."""
    variables = {"__name__": "examples"}
    for example in code_blocks(page, "python"):
        exec(example, variables)
    return variables


def test_the_page_on_codes_puts_similar_classes_nearest():
    variables = run_python_examples("docs/codes.md")
    distances = ecoc_keras.Code.learned(variables["similarity"], 12).distances()
    assert distances[0, 1] < distances[0, 2]


def test_the_first_page_corrects_three_wrong_bits():
    variables = run_python_examples("docs/index.md")
    matching_bits = sorted((variables["code"].matrix == variables["output"]).sum(axis=1))
    assert matching_bits[-1] == 13
    assert matching_bits[-2] <= 11


@pytest.mark.slow
def test_the_examples_of_using_python_run():
    variables = run_python_examples("docs/python.md")
    assert variables["history"].history["accuracy"][-1] > 0.8
    # The network has no defence, so it is right on most clean digits and on no attacked ones.
    assert variables["row"]["benign"]["accuracy"] > 0.7
    assert variables["row"]["robust"]["accuracy"] == 0


@pytest.mark.slow
def test_the_examples_of_adding_parts_run():
    variables = run_python_examples("docs/extending.md")
    assert variables["run"].settings["architecture_settings"] == {"width": 32}
    assert variables["row"]["other_measurements"]["dimmed factor=0.25"]["examples"] == 2000
    # A gradient attack breaks most images, and a random corner of a smaller budget doesn't.
    assert variables["by_art"].accuracy < 0.2
    assert variables["corners"].accuracy > 0.2


@pytest.mark.slow
def test_the_worked_example_for_contributors_runs(run):
    measurement, its_test = code_blocks("CONTRIBUTING.md", "python")
    [command] = code_blocks("CONTRIBUTING.md", "console")
    Path("added").mkdir()
    Path("added/covered_side.py").write_text(measurement)
    run.rename("runs/mine")
    [test_name] = re.findall(r"def (test_\w+)", its_test)
    # The file joins the package's folder of faults in another process, so that the other tests never see it.
    script = [
        "import ecoc_keras.faults",
        "ecoc_keras.faults.__path__.append('added')",
        its_test,
        f"{test_name}('runs/mine')",
        "from ecoc_keras.cli import main",
        "main()",
    ]
    arguments = shlex.split(command.removeprefix("$ bin/ecoc-keras"))
    done = subprocess.run([sys.executable, "-c", "\n".join(script), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "covered-side covered=0.5" in done.stdout


@pytest.mark.parametrize(
    ("page", "runs"), [("docs/experiments.md", 15), ("docs/codes.md", 30), ("docs/tutorial-research.md", 6)]
)
def test_an_experiment_file_has_as_many_runs_as_its_page_says(page, runs):
    [text] = code_blocks(page, "toml")
    Path("grid.toml").write_text(text)
    assert len(read_experiment(Path("grid.toml")).planned_runs) == runs


@pytest.mark.slow
def test_every_public_docstring_has_an_example_that_runs():
    # The examples share one folder, so that a later one can reuse a run that an earlier one has trained.
    for name in PUBLIC_NAMES:
        if name in NAMES_WITHOUT_EXAMPLES:
            continue
        public = getattr(ecoc_keras, name)
        variables = vars(sys.modules[public.__module__]) | {"__name__": "examples"}
        examples = doctest.DocTestParser().get_doctest(public.__doc__, variables, name, None, None)
        assert examples.examples, f"{name} has no example"
        assert doctest.DocTestRunner().run(examples).failed == 0, f"the example of {name} fails"


def test_the_python_reference_lists_exactly_the_public_names():
    text = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: ecoc_keras\.(\w+)$", text, re.MULTILINE)) == sorted(PUBLIC_NAMES)


def test_the_overview_of_the_commands_lists_them_all():
    text = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z]+)", text, re.MULTILINE)) == set(cli.commands)


def test_the_citation_and_the_changelog_have_the_current_version():
    assert f"\nversion: {ecoc_keras.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {ecoc_keras.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def check_command(line):
    """Parse a command line without running it. Raise an error if it names a wrong option, model or attack."""
    command, *arguments = shlex.split(line, comments=True)
    for argument in arguments:
        # The parser requires these files to exist.
        if argument.endswith((".keras", ".onnx", ".png", ".jpg", ".toml", ".py")):
            Path(argument).parent.mkdir(parents=True, exist_ok=True)
            Path(argument).touch()
    given = cli.commands[command].make_context(command, arguments).params
    if command == "train":
        find_model(given["model"])
    if command == "attack":
        find_attack(given["name"], {key: value for key, value in given.items() if key not in OPTIONS_OF_EVERY_ATTACK})


def test_every_command_in_the_manual_is_valid():
    text = "".join(block for page in PAGES for block in code_blocks(page, "sh"))
    lines = re.findall(r"^(?:\w+=\S+ )?(?:bin/)?ecoc-keras (\w.*)", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        check_command(line)


@pytest.mark.parametrize(
    "line", ["train mnist tanh --recipe nonsense", "train mnist nonsense", "attack run cw --sigma 1", "certify"]
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises((click.UsageError, ValueError)):
        check_command(line)


def anchors(page):
    """Return the names by which links can point at a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=page_name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.slow
def test_the_tables_match_the_stored_results():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert with_current_tables(text) == text, f"{page_name(page)} is stale: run python results/scripts/pages.py"
