"""The HTML report, read as a browser would read it."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import Code, EcocError
from support import linear_classifier

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_needs_no_other_file_and_has_images_only_when_asked():
    page = Page(ecoc_keras.write_report("mnist-tanhens16"))
    assert "brings that down to 1.55%" in page.text
    assert "PGD is far weaker" in page.text
    assert {address[:22] for address in page.addresses} == {"data:image/png;base64,"}
    with_images = Page(ecoc_keras.write_report("mnist-tanhens16", images=True))
    assert with_images.tags.count("img") == page.tags.count("img") + 2


def test_names_stay_text_and_missing_results_get_commands(cli, tmp_path):
    names = ["<script>alert(1)</script>", "a & b"]
    rng = np.random.default_rng(0)
    np.savez("data.npz", images=rng.random((40, 4, 4, 1)), labels=np.array(names * 20))
    model = linear_classifier(rng.normal(size=(16, 2)).astype("f"), np.zeros(2, "f"), Code.identity(2)).named(names)
    cli("evaluate", ecoc_keras.save_run(model, "data.npz", "<b>it's").path, "--only", "benign")
    cli("report", "<b>it's", "--out", "audit.html")
    page = Page("audit.html")
    assert not {"script", "b"} & set(page.tags)
    assert names[0] in page.text
    assert "nothing here shows that it is robust" in page.text
    assert """ecoc-keras attack '<b>it'"'"'s' smallest""" in page.text
    assert str(tmp_path) not in page.text


def test_another_file_is_never_replaced():
    Path("index.html").write_text("mine")
    with pytest.raises(EcocError, match="not an earlier report"):
        ecoc_keras.write_report("mnist-certified", out="index.html")
    assert Path("index.html").read_text() == "mine"
