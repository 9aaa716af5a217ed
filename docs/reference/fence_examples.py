"""An extension of the Python reference that shows the examples in docstrings as code.

Markdown would read the `>>>` that starts an example as three nested quotations.
"""

import re
from typing import Any

import griffe

# An example runs from a line that starts with the prompt to the next empty line.
EXAMPLE = re.compile(r"^( *)>>> .*(?:\n *\S.*)*", re.MULTILINE)


class FenceExamples(griffe.Extension):
    """Puts each example of a docstring into a fenced block of code."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring and "```" not in obj.docstring.value:
            obj.docstring.value = EXAMPLE.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)
