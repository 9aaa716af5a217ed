"""The notebooks still run, and the outputs that are saved in them are current."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell

import ecoc_keras
from kept import kept_runs
from run_notebooks import NOTEBOOKS, executed

# For each notebook, this has a line that makes its work smaller, and assertions that must hold once it has run.
REDUCED = {
    "1-tables": (
        "MODEL, DATA, EXAMPLES = 'mnist-tanh16-quick', 'mnist-sample', 4",
        [
            "row['benign']['accuracy'] > 0.98",
            "row['robust']['accuracy'] <= 0.25",
            "row['random']['accuracy'] > 0.25",
        ],
    ),
    "2-figures": ("OTHERS = []", ["len(drawn) == 8", "'tensorflow' not in sys.modules"]),
    "3-robustness": (
        "MODEL, EXAMPLES = 'mnist-tanh16-quick', 3\n"
        "ADAPTIVE = {'steps': 10, 'targets': 3, 'queries': 50, 'pgd_steps': 0}",
        ["adaptive.accuracy < 0.5", "0.5 < proved.accuracy <= survived.accuracy"],
    ),
    "4-your-own-photos": (
        "ARCHITECTURE, EPOCHS, EXAMPLES = 'shallow', 2, 4",
        [
            "row['benign']['accuracy'] > 0.9",
            "0 < declined <= 0.8",
            "checked['accuracy'] > 0.8",
            "sum(ours.class_name == theirs for ours, theirs in zip(predictions, answers)) >= 9",
        ],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run_at_reduced_size(path, monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    notebook = nbformat.read(path, 4)
    parameters, facts = REDUCED[path.stem]
    [position] = [index for index, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", ())]
    notebook.cells.insert(position + 1, new_code_cell(parameters))
    lines = ["import sys", *(f"assert {fact}" for fact in facts), "print('checked')"]
    notebook.cells.append(new_code_cell("\n".join(lines)))
    assert executed(notebook).cells[-1].outputs[0].text == "checked\n"


def test_the_notebooks_are_saved_as_run_from_top_to_bottom():
    assert [path.stem for path in NOTEBOOKS] == list(REDUCED)
    for path in NOTEBOOKS:
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
        assert cells[-1].outputs


@pytest.mark.slow
def test_the_saved_tables_are_the_current_ones():
    outputs = [output for cell in nbformat.read(NOTEBOOKS[0], 4).cells for output in cell.get("outputs", ())]
    mnist, by_scripts, cifar10 = (output.data["text/markdown"] for output in outputs[:3])
    runs = kept_runs()
    cifar10_runs = [runs[name] for name in runs if name.startswith("cifar10")]
    remedy = "run python results/scripts/run_notebooks.py"
    assert mnist == ecoc_keras.table(list(runs.values()), "markdown", published=True).split("\n\n", 2)[2], remedy
    assert by_scripts == ecoc_keras.table("mnist-tanhens16-released", "markdown", protocol="released"), remedy
    assert cifar10 == ecoc_keras.table(cifar10_runs, "markdown"), remedy
