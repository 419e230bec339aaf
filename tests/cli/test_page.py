"""`inspect --html`, as a file. tests/slow/browser looks at it in Chromium."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest

import hubdesc
from tests.building import files_in, write, write_keys, write_version
from tests.examples import PADDLEHUB


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts, self.open = [], [], []
        self.feed(file.read_text("utf-8"))
        assert self.open == []

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.open += [] if tag == "meta" else [tag]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_what_a_reviewer_reads(run, tmp_path):
    path, file = tmp_path / "m", tmp_path / "p.html"
    run("convert", PADDLEHUB / "lac_mini/module", path)
    run("edit", path, "--select", "emission", "--freeze", "--extra", f'card="{"word " * 100}end"')
    assert run("inspect", path, "--html", file).lines == [f"Wrote {file}"]
    page, module = Page(file), hubdesc.load(path)
    assert "svg" not in page.tags
    assert {
        *module.desc.params,
        module.digest,
        "lac_mini 1.0.0",
        "中文词法分析：分词、词性标注",
        "emission: (words: int64 [-1, 1]) -> (scores: float32 [-1, 5])",
        "None. The module is not signed.",
        "emission.* (2 of 12 tensors)",
        "learning_rate=0.2 on crfw",
        f"'card': '{'word ' * 100}end'",
    } <= set(page.texts)
    run("sign", path, "--key", write_keys(tmp_path, "k")[0])
    run("inspect", path, "--html", file, "--stats", "--overwrite")
    assert Page(file).tags.count("svg") == 12
    assert "has a signature, which was not checked" in file.read_text("utf-8")


@pytest.mark.parametrize(
    "names",
    [
        [],
        ["", ".", "a", "a.", "a..b", "a.b", "a.b.c", ".".join("x" * 40), ".".join("x" * 39) + ".y"],
        [f"blocks.{n}.{kind}" for n in range(250) for kind in "wb"],
        ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(250)],
    ],
)
def test_every_parameter_has_one_row(run, tmp_path, names):
    path = write(tmp_path / "m", dict.fromkeys(names, np.ones(1, "f")))
    run("inspect", path, "--stats", "--html", file := tmp_path / "p.html")
    rows = re.findall(r'<div class="row"><span class="name">([^<]*)<', file.read_text("utf-8"))
    assert sorted(rows) == sorted(names)
    assert Page(file).tags.count("svg") == len(names)


def test_no_file_is_replaced_unasked(run, tmp_path):
    path = write_version(tmp_path / "m", 1)
    (file := tmp_path / "p.html").write_text("mine")
    before = files_in(tmp_path)
    assert "--overwrite" in run("inspect", path, "--html", file, status=2).err
    assert ".html" in run("inspect", path, "--html", path / "hubdesc.pb", "--overwrite", status=2).err
    assert ".html" in run("inspect", path, "--html", "--stats", status=2).err
    run("inspect", path, "--html", file, "--overwrite", "--select", "absent", status=2)
    assert files_in(tmp_path) == before
