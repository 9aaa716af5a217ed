"""The Matplotlib settings that all pictures share, so that any class name is drawn as plain text."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib import font_manager

from ecoc_keras.progress import printable

# A class name may be in a script that Matplotlib's own font lacks. Any of these fonts that is installed fills in.
_FALLBACK_FONTS = (
    "Noto Sans",
    "Droid Sans Fallback",
    "WenQuanYi",
    "PingFang",
    "Arial Unicode",
    "Microsoft YaHei",
    "Nirmala",
)


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply our Matplotlib settings. A figure must be both drawn and saved inside this context."""
    installed = {font.name for font in font_manager.fontManager.ttflist if font.name.startswith(_FALLBACK_FONTS)}
    settings = {
        "font.family": ["DejaVu Sans", *sorted(installed)],
        "font.size": 8,
        "axes.titlesize": 8,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.fontsize": 7,
        "pdf.fonttype": 42,  # This embeds TrueType fonts, which publishers ask for.
        # Without these, a "$" in a class name would start a formula.
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
    }
    with matplotlib.rc_context(settings):  # type: ignore[arg-type]
        yield


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width)
