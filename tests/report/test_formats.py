import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from ecoc_keras.data.csv_files import as_csv
from ecoc_keras.report.formats import as_latex, as_markdown, as_text


def test_markup_and_formulas_in_a_name_are_escaped():
    grid = [[["name"]], [["$a_b% & \\input{x}|<i>"]]]
    assert r"\$a\_b\% \& \textbackslash{}input\{x\}\textbar{}\textless{}i\textgreater{} \\" in as_latex(grid)
    assert as_markdown(grid).splitlines()[2] == r"| \$a\_b% \& \\input{x}\|\<i\> |"
    assert as_csv([["=1+1", "@x", "-2+3", "-1", "a,b", -0.5]]) == "'=1+1,'@x,'-2+3,-1,\"a,b\",-0.5"


def test_latex_uses_booktabs_and_no_nested_tables():
    lines = as_latex([[["Run"], ["PGD"]], [["a", "b"], ["1.0", "n=5"]]]).splitlines()
    assert lines == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Run & PGD \\",
        r"\midrule",
        r"a & 1.0 \\",
        r"b & n=5 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_text_aligns_wide_characters_and_spells_out_control_characters():
    assert as_text([[["abcd"], ["x"]], [["猫"], ["\x1b[2J"]]]).splitlines()[2] == "猫    \\x1b[2J"


@given(st.text(min_size=1))
def test_any_name_stays_within_its_cell_and_is_no_formula(name):
    [[cell, after]] = csv.reader(io.StringIO(as_csv([[name, "next"]]), newline=""))
    assert cell in (name, f"'{name}")
    assert cell[0] not in "=+@"
    assert after == "next"
    for write in (as_markdown, as_latex):
        assert len(write([[[name]]], [name]).splitlines()) == len(write([[["a"]]], ["a"]).splitlines())
