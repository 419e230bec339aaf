import sys

import numpy as np
import pytest
from rich.cells import cell_len

import hubdesc
from benchmarks.descriptors import descriptor
from tests.building import write, write_version
from tests.examples import PADDLEHUB, every_kind_of_value, registry


def stored(tmp_path, desc):
    (tmp_path / "desc.pb").write_bytes(desc.to_bytes(registry=registry()))
    return tmp_path / "desc.pb"


def test_the_tree_folds_alike_layers_and_counts_a_tie_once(run, tmp_path):
    decay = hubdesc.ObjectSpec("L2Decay", {"coeff": 1e-7})
    params = {
        f"blocks.{i}.fc.{name}": hubdesc.ParamSpec(shape=shape, trainable=i >= 3, regularizer=regularizer)
        for i in range(12)
        for name, shape, regularizer in (("weight", (10, 9), decay), ("bias", (10,), None))
    }
    params |= dict.fromkeys(["embed.weight", "head.weight"], hubdesc.ParamSpec(shape=(5,), dtype="float16"))
    desc = hubdesc.ModuleDesc(params=params, ties={"head.weight": "embed.weight"})
    assert run("inspect", stored(tmp_path, desc)).lines == [
        "format      hubdesc",
        "parameters  1,205 values in 25 tensors, 905 trainable",
        "ties        head.weight is embed.weight",
        "",
        "Layer           Shape      Size  Trainable      Attrs",
        "blocks                     1.2K  ████░░ 75%",
        "  {0-2}.fc ×3               300  ░░░░░░ frozen",
        "    weight      10×9        270  ░░░░░░ frozen  A",
        "    bias        10           30  ░░░░░░ frozen",
        "  {3-11}.fc ×9              900  ██████ 100%",
        "    weight      10×9        810  ██████ 100%    A",
        "    bias        10           90  ██████ 100%",
        "embed.weight    5 float16     5  ██████ 100%",
        "",
        "A  L2Decay(1e-07)",
    ]


@pytest.mark.parametrize("distinct", [False, True])
def test_ten_thousand_parameters_stay_readable(run, tmp_path, distinct):
    lines = run("inspect", stored(tmp_path, descriptor(10_000, distinct=distinct))).lines
    assert len(lines) < 80
    assert any("{0-999} ×1000" in line for line in lines)


def test_ten_thousand_unlike_names_stay_readable(run, tmp_path):
    names = ["".join(chr(97 + int(digit)) for digit in str(i)) for i in range(10_000)]
    desc = hubdesc.ModuleDesc(params=dict.fromkeys(names, hubdesc.ParamSpec()))
    assert run("inspect", stored(tmp_path, desc)).lines[-1].startswith("and 9952 more")


@pytest.mark.parametrize("module", sorted(PADDLEHUB.glob("*/module")), ids=lambda path: path.parent.name)
def test_paddlehub_modules_fit_80_columns(run, module):
    result = run("inspect", module)
    assert max(map(cell_len, result.lines)) <= 80
    assert all(name in result.out for name in run("inspect", module, "--json").json["signatures"])


@pytest.mark.parametrize("name", ["m", "m.zip", "m.tar.gz"])
def test_it_reads_no_weights(run, tmp_path, name):
    path = write_version(tmp_path / name, 1, size=100_000)
    expected = run("inspect", path).out
    assert "sub/词 #1.txt (1 bytes)" in expected
    for file in path.glob("weights-*") if path.is_dir() else [path]:
        data = file.read_bytes()
        file.write_bytes(data[:200_000] + b"damage" + data[200_006:] if file is path else b"")
    assert run("inspect", path).out == expected


def test_select(run):
    module = PADDLEHUB / "rich_meta" / "module"
    data = run("inspect", module, "--select", "score", "--select", "*/query.w_0", "--json").json
    assert list(data["params"]) == ["score.b_0", "score.w_0", "tower/query.w_0"]
    assert data["params"]["tower/query.w_0"]["regularizer"] == {
        "name": "L1Decay",
        "fields": {"coeff": 2.5e-8},
    }
    assert "joint" not in run("inspect", module, "--select", "score").out
    assert "'score'" in run("inspect", module, "--select", "scroe", status=2).err


def test_json_is_valid_for_every_value(run, tmp_path):
    desc = hubdesc.ModuleDesc(
        extra_info={**every_kind_of_value(), "nan": np.array([np.nan]), "big": 10**5000}
    )
    extra = run("inspect", stored(tmp_path, desc), "--json").json["extra_info"]
    assert (extra["nan"], extra["keys"][0], extra["sets"][0]) == (["nan"], {"2": "int", "-1": None}, [1, 2])
    assert "'big': a large int" in run("inspect", tmp_path / "desc.pb").out


NASTY = "[bold]:smile:\x1b[2J\x9b\u202e<script>"


def test_text_from_a_module_stays_text(run, tmp_path):
    spec = hubdesc.ParamSpec(shape=(1,), clip=hubdesc.ObjectSpec(NASTY, {NASTY: NASTY, "b": 1}))
    signature = hubdesc.Signature(inputs=(hubdesc.TensorSpec(NASTY),))
    fields = {"info": {"name": NASTY}, "extra_info": {NASTY: NASTY}, "signatures": {NASTY: signature}}
    assets = {} if sys.platform == "win32" else {NASTY: b""}
    path = write(tmp_path / "a", {NASTY: np.ones(1, "f")}, specs={NASTY: spec}, assets=assets, **fields)
    for result in (
        run("inspect", path),
        run("verify", path, status=1),
        run("diff", path, write_version(tmp_path / "b", 1), status=1),
        run("edit", path, "--set", "trainable=no", "--dry-run"),
        run("inspect", path, "--select", NASTY[:-1], status=2),
    ):
        text = result.out + result.err
        assert "[bold]:smile:\\x1b[2J\\x9b\\u202e" in text
        assert text.replace("\n", "").isprintable()
    page = hubdesc.load(path)._repr_html_()
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") >= 5 + len(assets)
    assert "██████ 100%" in page
