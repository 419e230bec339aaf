"""Every block of the manual runs, shows its real output, and every link leads somewhere."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.examples import ROOT
from tests.project import manual
from tests.project.manual import blocks_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CHINESE = ROOT / "README.zh-CN.md"
# They start from an empty folder. The other pages find the samples in theirs.
WITHOUT_SAMPLES = ("README.md", "quick-start.md")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def runs_here(block):
    return not block.mark and block.language in ("python", "console", "text")


@each([page for page in PAGES if any(map(runs_here, blocks_of(page)))])
def test_the_blocks_run_and_the_output_shown_is_real(page, tmp_path):
    if page.name == "pytorch.md" and not importlib.util.find_spec("torch"):
        pytest.skip("`make test-torch` runs this page")
    if "grpc_tools" in page.read_text("utf-8"):
        pytest.importorskip("grpc_tools", reason="the pinned protoc needs a newer protobuf")
    for samples in () if page.name in WITHOUT_SAMPLES else ("paddlehub", "exports"):
        shutil.copytree(ROOT / "tests/data" / samples, tmp_path / samples)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "COLUMNS": "80", "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, manual.__file__, page]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr


@each([page for page in PAGES if page.name != "api.md"])  # whose blocks are generated from the code
def test_each_other_block_is_run_elsewhere(page):
    for block in blocks_of(page):
        if runs_here(block):
            continue
        assert block.mark, f"nothing runs this block:\n{block.code}"
        other = (ROOT / block.file).read_text("utf-8")
        if block.mark == "from":
            lines = iter(map(str.strip, other.splitlines()))
            assert all(
                line in ("", "...") or line in lines for line in map(str.strip, block.code.splitlines())
            )
        else:
            assert page.name in other


@each([*PAGES, CHINESE, ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_each_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop().resolve()) not in reached:
            reached.add(page)
            waiting += [
                page.parent / name for name in re.findall(r"\]\(([\w./-]+\.md)", page.read_text("utf-8"))
            ]
    assert [page.name for page in PAGES if page.resolve() not in reached] == []


def test_the_two_readmes_have_the_same_code():
    assert blocks_of(CHINESE) == blocks_of(ROOT / "README.md") != []
