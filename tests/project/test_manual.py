"""Runs every Python and console block of the manual. A page's blocks share one folder, in order."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.examples import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:python|console)")], ids=lambda page: page.name
)
def test_the_snippets_run_and_the_output_shown_is_real(page, tmp_path):
    if page.name == "pytorch.md" and not importlib.util.find_spec("torch"):
        pytest.skip("`make test-torch` runs this page")
    for samples in ("paddlehub", "exports"):
        shutil.copytree(ROOT / "tests/data" / samples, tmp_path / samples)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path, "COLUMNS": "80"}, "capture_output": True}
    done = subprocess.run([sys.executable, "page.py"], encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    for session in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", session, re.MULTILINE):
            done = subprocess.run(command, shell=True, encoding="utf-8", **options)
            assert done.stdout + done.stderr == shown, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
