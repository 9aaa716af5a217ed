"""Rewrite the tables in README.md and docs/ from the stored records. Each stands between two marker comments."""

import re

import benchmark_tables
import paper_tables
import photo_tables
import result_tables
from cifar10_claims import cifar10_claims
from claims import claims
from code_or_softmax import code_or_softmax
from kept import ROOT

_MODULES = (result_tables, paper_tables, benchmark_tables, photo_tables)
_ALONE = (claims, cifar10_claims, code_or_softmax)
TABLES = {table.__name__: table for table in (*_ALONE, *(table for each in _MODULES for table in each.TABLES))}


def refreshed(text: str) -> str:
    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
