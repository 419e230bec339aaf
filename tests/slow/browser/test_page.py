"""The page of `inspect --html`, and a notebook's view, in Chromium. `make test-browser` runs this."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import hubdesc
from tests.building import write
from tests.examples import ROOT

MARKUP = "</title></style></summary>\"'><img src=x onerror=alert(1)><script>alert(2)</script>&lt;$a$"
# Every name fails to resolve without a look-up, so Chromium asks nobody for anything.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which(os.environ.get("CHROMIUM") or "chromium")
    assert chromium, "Install chromium, or name it in CHROMIUM."
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS, chromium_sandbox=not is_root)


@pytest.fixture
def show(browser):
    """Opens a file, and fails on any other request, dialog or message, such as the policy's."""
    events, pages = [], []

    def show(file, is_quiet=True, **options):
        pages.append(page := browser.new_page(**options))
        if is_quiet:
            page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri(), timeout=120_000)
        return page

    yield show
    for page in pages:
        page.close()
    assert events == []


def page_of(module):
    file = module.with_suffix(".html")
    command = [sys.executable, "-m", "hubdesc", "inspect", module, "--stats", "--html", file]
    subprocess.run(command, check=True, timeout=120, cwd=ROOT)
    return file


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    names = [f"{MARKUP}.weight", f"{MARKUP}.bias", "long_" * 40]
    arrays = dict.fromkeys(names, np.float32([0, -123456.7, 1e-20, np.nan])) | {"ids": np.int64([0, 2**62])}
    spec = hubdesc.ParamSpec(shape=(4,), trainable=False, clip=hubdesc.ObjectSpec(MARKUP, {MARKUP: MARKUP}))
    return write(
        tmp_path_factory.mktemp("browser") / "m",
        arrays,
        specs={names[0]: spec},
        variables={MARKUP: hubdesc.VarSpec(stop_gradient=True)},
        signatures={MARKUP: hubdesc.Signature(inputs=(hubdesc.TensorSpec(MARKUP),))},
        info={"name": MARKUP, "summary": "中文"},
        extra_info={MARKUP: "https://example.invalid/a.png"},
    )


@pytest.fixture(scope="module")
def file(module):
    return page_of(module)


def test_a_modules_text_stays_text(show, file):
    page = show(file)
    assert page.title() == page.inner_text("h1") == MARKUP
    assert "中文" in page.inner_text("main")
    assert page.locator("img, script, a, link, iframe").count() == 0
    assert page.locator("svg").count() == 4
    assert page.locator("svg path").first.bounding_box()["height"] > 10


def test_the_policy_would_stop_what_got_in(show, file, tmp_path):
    (tmp_path / "a.js").write_text("alert(4)")
    text = file.read_text("utf-8").replace(
        "<h1>", '<script>alert(3)</script><script src="a.js"></script><h1>'
    )
    (tmp_path / "p.html").write_text(text, "utf-8")
    assert show(tmp_path / "p.html", is_quiet=False).locator("script").count() == 2


def test_the_tree_folds_by_mouse_and_by_keyboard(show, file):
    page = show(file, java_script_enabled=False)
    layer, row = page.locator(".tree summary").first, page.locator(".tree details .row", has_text="frozen")
    assert row.is_visible()
    layer.click()
    assert not row.is_visible()
    layer.press("Enter")
    assert row.is_visible()


@pytest.mark.parametrize("width", [320, 700, 1400])
def test_nothing_sticks_out_at_any_width(show, file, width):
    page = show(file, viewport={"width": width, "height": 800})
    assert page.evaluate(OVERFLOW) == 0
    assert page.locator(".row:not(.head) .name").first.bounding_box()["width"] > 140


@pytest.mark.parametrize(("scheme", "ground"), [("light", 1), ("dark", 0.07)])
def test_every_text_stands_out_from_the_ground(show, file, scheme, ground):
    page = show(file, color_scheme=scheme)
    colours = page.locator("main *").evaluate_all("all => all.map(each => getComputedStyle(each).color)")
    for colour in set(colours):
        *channels, alpha = [*map(float, re.findall(r"[0-9.]+", colour)), 1][:4]
        shown = np.array(channels) / (255 if colour.startswith("rgb") else 1) * alpha + ground * (1 - alpha)
        dim, bright = sorted([np.dot(shown**2.2, [0.2126, 0.7152, 0.0722]), ground**2.2])
        assert (bright + 0.05) / (dim + 0.05) >= 4.5, colour


@pytest.mark.parametrize("is_flat", [False, True])
def test_ten_thousand_parameters_are_a_few_clicks_away(show, tmp_path, is_flat):
    names = [
        f"{n}_w" if is_flat else f"blocks.{n // 10}.fc{n % 10 // 2}.{'wb'[n % 2]}" for n in range(10_000)
    ]
    page = show(page_of(write(tmp_path / "m", dict.fromkeys(names, np.float32([1, 2])))))
    assert page.locator("svg").count() == 10_000
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
    row = page.locator(".tree div.row").last
    closed = row.locator("xpath=ancestor::details[not(@open)]/summary")
    assert 1 <= closed.count() <= 4
    while closed.count():
        closed.first.click()
    assert row.is_visible() and row.locator(".name").inner_text() == names[-1]


def test_the_browsers_search_opens_the_folds(show, tmp_path):
    names = [f"blocks.{n}.{kind}" for n in range(200) for kind in ("weight", "bias")]
    file = page_of(write(tmp_path / "m", dict.fromkeys(names, np.float32([1]))))
    page = show(file, is_quiet=False)
    assert not page.get_by_text("blocks.150.bias").is_visible()
    page.goto("about:blank")
    page.goto(file.as_uri() + "#:~:text=blocks.150.bias")  # searches as Ctrl-F does
    page.get_by_text("blocks.150.bias").wait_for(state="visible")


def test_the_notebooks_view_takes_its_colours_and_styles_nothing_else(show, module, tmp_path):
    view = hubdesc.load(module)._repr_html_()
    body = f'<meta charset="utf-8"><body style="color: rgb(1, 2, 3)"><p class="row">cell</p>{view}'
    (tmp_path / "n.html").write_text(body, "utf-8")
    page = show(tmp_path / "n.html")
    assert MARKUP in page.inner_text(".hubdesc")
    assert page.locator("p").evaluate("p => getComputedStyle(p).display") == "block"
    assert page.locator("dd").first.evaluate("dd => getComputedStyle(dd).color") == "rgb(1, 2, 3)"
