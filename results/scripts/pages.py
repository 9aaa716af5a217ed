"""Write the tables of the README and the manual from the stored results.

A page asks for a table with the two comments `<!-- NAME -->` and `<!-- end -->`. This script replaces whatever stands
between them with the output of the function NAME.
"""

import re

import benchmark_tables
import paper_tables
import photo_tables
import poster
import result_tables
import study_of_codes
from cifar10_claims import cifar10_claims
from claims import claims
from code_or_softmax import code_or_softmax
from kept import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TABLES = {
    table.__name__: table
    for table in (
        *benchmark_tables.TABLES,
        *paper_tables.TABLES,
        *photo_tables.TABLES,
        *poster.TABLES,
        *result_tables.TABLES,
        *study_of_codes.TABLES,
        claims,
        cifar10_claims,
        code_or_softmax,
    )
}


def with_current_tables(text: str) -> str:
    """Return the text of a page with each of its tables written anew."""

    def fill(match: re.Match[str]) -> str:
        # Without the empty lines, MkDocs would read the comments as part of the table.
        return f"<!-- {match[1]} -->\n\n{TABLES[match[1]]()}\n\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
