import os
import shutil
import subprocess
import sys

import fsspec
import numpy as np
import pytest

import hubdesc
from hubdesc import ObjectSpec
from hubdesc.cli.settings import parse_attributes
from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.wire import fluid_pb2
from tests.building import files_in, flip, sample, version_of, write, write_version
from tests.examples import PADDLEHUB, ROOT

PLACES = pytest.mark.parametrize(
    "place", ["{}/m", "{}/m.zip", "{}/m.tar.gz", "memory://{}/m", "memory://{}/m.zip"]
)


@PLACES
def test_all_five_commands_on_every_kind_of_place(run, tmp_path, place):
    old, new = PADDLEHUB / "rich_meta" / "module", place.format(tmp_path)
    run("convert", old, new)
    assert "--overwrite" in run("convert", old, new, status=2).err
    assert run("diff", old, new, "--weights").lines == ["No differences."]
    assert run("verify", new).lines == [f"digest: {hubdesc.load(new).digest}", "OK"]
    changes = ["params score.w_0: learning_rate 1.0 -> 0.1", "info version: '2.10.3' -> '1.10'"]
    edit = (
        "edit",
        new,
        "--select",
        "score",
        "--exclude",
        "*.b_0",
        "--set",
        "learning_rate=0.1",
        "--info",
        "version=1.10",
    )
    assert run(*edit, "--dry-run").lines == [*changes, "2 changes; nothing was written."]
    run("diff", old, new)
    assert run(*edit).lines == [*changes, "2 changes written."]
    assert run("diff", old, new, "--weights", status=1).lines == changes
    assert run("inspect", new, "--json").json["info"]["version"] == "1.10"
    assert run("verify", new, "--json").json["extra"] == []


def test_an_edit_without_changes_leaves_an_older_module_and_its_signature_alone(run, tmp_path):
    module = shutil.copytree(ROOT / "tests" / "data" / "format-2" / "export-2.6", tmp_path / "m")
    (module / "hubdesc.sig").write_bytes(b"signed")
    before = files_in(module)
    assert run("edit", module, "--select", "stem.weight", "--set", "trainable=false").lines == [
        "0 changes; nothing was written."
    ]
    assert files_in(module) == before


@pytest.mark.parametrize("remote", [False, True])
def test_verify_reports_missing_changed_and_extra_apart(run, tmp_path, remote):
    def place():
        store = fsspec.filesystem("memory")
        store.pipe({f"{tmp_path}/{len(uploads)}/{name}": data for name, data in files_in(tmp_path).items()})
        uploads.append(f"memory://{tmp_path}/{len(uploads)}")
        return uploads[-1] if remote else tmp_path

    uploads = []
    first, second = sorted(write_version(tmp_path, 1).glob("weights-*"))
    (tmp_path / "notes.txt").write_text("x")
    assert "extra: notes.txt" in run("verify", place()).lines
    first.unlink()
    flip(second, -1)
    data = run("verify", place(), "--json", status=1).json
    found = data["ok"], data["missing"], data["changed"], data["extra"]
    assert found == (False, [first.name], [second.name], ["notes.txt"])
    flip(tmp_path / "hubdesc.pb", -1)
    assert run("verify", place(), "--json", status=1).json["changed"] == ["hubdesc.pb"]


def test_verify_on_a_damaged_paddlehub_module(run, tmp_path):
    folder = sample("lac_mini", tmp_path)
    (folder / "assets/tag.dic").unlink()
    (folder / "model/@HUB_lac_mini@crfw").write_bytes(b"")
    data = run("verify", folder, "--json", status=1).json
    assert (data["missing"], data["changed"]) == (["assets/tag.dic"], ["model/@HUB_lac_mini@crfw"])


def test_verify_names_the_types_and_operators_that_are_lacking(run, tmp_path):
    program = fluid_pb2.ProgramDesc(blocks=[{"idx": 0, "parent_idx": -1, "ops": [{"type": "py_func"}]}])
    write(tmp_path / "a", {}, graph=StoredGraph("fluid", {"program.pb": program.SerializeToString()}))
    assert run("verify", tmp_path / "a", "--json", status=1).json["unsupported_operators"] == ["py_func"]
    write(
        tmp_path / "b",
        {},
        extra_info={"c": ObjectSpec("acme.Config"), "d": ObjectSpec("L2Decay", {"coeff": 1})},
    )
    assert run("verify", tmp_path / "b", "--json", status=1).json["unknown_types"] == ["acme.Config"]
    run("verify", tmp_path / "b", "--allow-type", "acme.Config")


def test_diff_says_which_tensors_differ_and_by_how_much(run, tmp_path):
    old = {
        "w": np.float32([3, 4, 0]),
        "nan": np.float32([np.nan]),
        "ids": np.int64([2**60]),
        "z": np.zeros(1),
    }
    new = old | {"w": np.float32([3, 4.5, 0]), "ids": np.int64([2**60 + 1]), "z": -np.zeros(1)}
    a, b = write(tmp_path / "a", old), write(tmp_path / "b", new)
    assert "weights w: 1 of 3 values differ, by up to 0.5, relative 0.1" in run("diff", a, b, status=1).lines
    assert run("diff", a, b, "--weights", "--json", status=1).json["weights"] == [
        {"name": "w", "size": 3, "differing": 1, "max_abs": 0.5, "relative": 0.1},
        {"name": "ids", "size": 1, "differing": 1, "max_abs": 1.0, "relative": 2**-60},
        {"name": "z", "size": 1, "differing": 1, "max_abs": 0.0, "relative": 0.0},
    ]


def test_diff_sees_assets(run, tmp_path):
    a, b = (write(tmp_path / name, {}, assets={"vocab": name.encode()}) for name in "ab")
    (change,) = run("diff", a, b, "--json", status=1).json["changes"]
    assert (change["kind"], change["section"], change["name"]) == ("changed", "assets", "vocab")


def test_a_bare_descriptor_serves_where_it_is_enough(run, tmp_path):
    module, bare = write_version(tmp_path / "m", 1), tmp_path / "bare.pb"
    bare.write_bytes(hubdesc.load(module).desc.to_bytes())
    run("verify", bare)
    run("diff", bare, module / "hubdesc.pb")
    run("edit", bare, "--set", "trainable=false")
    assert not hubdesc.ModuleDesc.from_bytes(bare.read_bytes()).params["a.weight"].trainable
    assert "no weights" in run("diff", bare, module, "--weights", status=2).err
    assert "no weights" in run("convert", bare, tmp_path / "new", status=2).err


def test_edit_rewrites_no_weights(run, tmp_path):
    def identities():
        return [(file.stat().st_ino, file.stat().st_mtime_ns) for file in sorted(tmp_path.glob("weights-*"))]

    write_version(tmp_path, 1)
    before = identities()
    run("edit", tmp_path, "--set", "regularizer=L2Decay(1e-7)")
    assert identities() == before
    assert hubdesc.load(tmp_path).desc.params["b.weight"].regularizer.fields == {"coeff": 1e-7}


def test_edit_keeps_an_archives_other_files(run, tmp_path):
    (write_version(tmp_path / "top", 1) / "README").write_text("mine")
    archive = shutil.make_archive(tmp_path / "m", "gztar", tmp_path, "top")
    run("edit", archive, "--info", "author=me")
    shutil.unpack_archive(archive, tmp_path / "out", "gztar")
    assert (tmp_path / "out/top/README").read_text() == "mine"
    assert version_of(hubdesc.load(archive)) == 1


def test_edit_sets_both_flags_and_tied_names_but_unfreezes_no_statistics(run, tmp_path):
    arrays = {name: np.ones(2, "f") for name in ("w", "bn._mean", "bn._variance")}
    frozen = dict.fromkeys([*arrays, "alias"], hubdesc.ParamSpec(shape=(2,), trainable=False))
    flags = {"w": hubdesc.VarSpec(stop_gradient=True)}
    write(tmp_path, arrays, specs=frozen, variables=flags, ties={"alias": "w"})
    run("edit", tmp_path, "--select", "alias", "--select", "bn", "--set", "trainable=yes")
    desc = hubdesc.load(tmp_path).desc
    assert [name for name, spec in desc.params.items() if spec.trainable] == ["w", "alias"]
    assert not desc.variables["w"].stop_gradient


def test_a_paddlehub_module_is_never_changed_in_place(run, tmp_path):
    folder = sample("word2vec", tmp_path)
    archive = shutil.make_archive(folder, "zip", folder)
    before = files_in(tmp_path)
    for path in (folder, archive, folder / "module_desc.pb"):
        assert "Convert it" in run("edit", path, "--set", "trainable=no", status=2).err
    for path in (folder, archive):
        assert "never changed" in run("convert", path, path, "--overwrite", status=2).err
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *((f"trainable={word}", False) for word in ("false", "False", "NO", "0", " off ", "'false'")),
        ("Need-Clip = yes", True),
        ("learning_rate=1E-7", 1e-7),
        ("learning_rate=.5", 0.5),
        ("do_model_average=None", None),
        ("clip=none", None),
        ("regularizer=L2Decay(1e-7)", ObjectSpec("L2Decay", {"coeff": 1e-7})),
        ("regularizer=paddle.regularizer.l1decay( coeff = 2, )", ObjectSpec("L1Decay", {"coeff": 2.0})),
        ("clip=ClipGradByValue(5)", ObjectSpec("ClipGradByValue", {"max": 5.0, "min": -5.0})),
        (
            """clip=ClipGradByGlobalNorm(1, group_name="it's (a, b)=c")""",
            ObjectSpec(
                "ClipGradByGlobalNorm",
                {"clip_norm": 1.0, "group_name": "it's (a, b)=c", "auto_skip_clip": False},
            ),
        ),
    ],
)
def test_values_as_users_type_them(typed, value):
    assert repr(*parse_attributes([typed]).values()) == repr(value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "requires_grad=false"], "'trainable'"),
        (["--set", "trainable"], "NAME=VALUE"),
        (["--set", "trainable=maybe"], "neither true nor false"),
        (["--set", "trainable=no", "--set", "trainable=yes"], "twice"),
        (["--set", "learning_rate=0,1"], "with a point"),
        (["--set", "learning_rate=1e-999"], "range"),
        (["--set", "learning_rate=-1"], "0 or more"),
        (["--set", "learning_rate=nan"], "no number"),
        (["--set", "regularizer=0.1"], "L2Decay(coeff)"),
        (["--set", "regularizer=L2Decay(1+1)"], "no number"),
        (["--set", "regularizer=L2Decay(0,1)"], "takes (coeff)"),
        (["--set", "regularizer=__import__('os').getpid()"], "not one of"),
        (["--set", "regularizer=ClipGradByNorm(1)"], "not one of"),
        (["--set", "clip=ClipGradByValue(-1, 1)"], "max >= min"),
        (["--set", "clip=ClipGradByNorm()"], "needs clip_norm"),
        (["--set", "trainable=no", "--select", "a.wieght"], "'a.weight'"),
        (["--select", "a", "--set", "clip=ClipGradByGlobalNorm(2)"], "different settings"),
        (["--info", "verison=2"], "'version'"),
        (["--select", "a", "--info", "version=2"], "nothing to set"),
        ([], "nothing to set"),
        (["--nope"], "--nope"),
        (["--info", "summary=two", "words"], "in quotes"),
        (["--info", "url=x"], "--extra NAME=JSON"),
    ],
)
def test_a_bad_edit_says_why_and_changes_nothing(run, tmp_path, arguments, message):
    run("edit", write_version(tmp_path, 1), "--set", "clip=ClipGradByGlobalNorm(1)")
    before = files_in(tmp_path)
    result = run("edit", tmp_path, *arguments, status=2)
    assert message in result.err
    assert (result.out, files_in(tmp_path)) == ("", before)


@pytest.mark.parametrize(
    "command", [["inspect", "--json"], ["verify", "--json"], ["edit", "--set", "clip=none"]]
)
@pytest.mark.parametrize("name", ["nothing", "empty", "text", "text.zip"])
def test_unreadable_input(run, tmp_path, command, name):
    (tmp_path / "empty").mkdir()
    for file in ("text", "text.zip"):
        (tmp_path / file).write_text("not a module")
    result = run(*command, tmp_path / name, status=2)
    assert result.out == ""
    assert result.err.startswith(f"error: {tmp_path / name}")


def test_progress_shows_on_a_terminal_and_stays_out_of_the_json(tmp_path):
    pty = pytest.importorskip("pty", reason="Windows has no pseudo-terminals", exc_type=ImportError)
    write_version(tmp_path, 1)
    terminal, its_other_end = pty.openpty()
    command = [sys.executable, "-m", "hubdesc", "verify", tmp_path, "--json"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=its_other_end, cwd=ROOT, env={**os.environ, "TERM": "xterm"}
    )
    os.close(its_other_end)
    with os.fdopen(terminal, "rb") as screen:
        assert b"Verifying" in screen.read1()
    assert done.stdout.startswith(b'{\n  "ok": true')


def command_line(*arguments, folder, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    line = [sys.executable, "-m", "hubdesc", *arguments]
    return subprocess.run(line, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout


def test_patterns_and_text_reach_the_command_as_typed(tmp_path):
    write_version(tmp_path / "m", 1)
    (tmp_path / "a.weight").touch()
    command_line(
        "edit", "m", "--select", "*.weight", "--freeze", "--info", "summary=%PATH% $PATH", folder=tmp_path
    )
    desc = hubdesc.load(tmp_path / "m").desc
    assert desc.info["summary"] == "%PATH% $PATH"
    assert not any(spec.trainable for spec in desc.params.values())


@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", "sub/\\u8bcd #1.txt"), ("gbk", "sub/词 #1.txt")])
def test_a_pipe_in_a_code_page_of_windows(tmp_path, encoding, shown):
    write_version(tmp_path / "模型", 1)
    assert shown in command_line("inspect", "模型", folder=tmp_path, PYTHONIOENCODING=encoding).decode(
        encoding
    )


@pytest.mark.parametrize(("is_compiled", "codec"), [(True, "compiled"), (False, "Python")])
def test_version(run, monkeypatch, is_compiled, codec):
    monkeypatch.setattr("hubdesc.values.codec.IS_COMPILED", is_compiled)
    assert run("--version").lines == [f"hubdesc {hubdesc.__version__} ({codec} codec)"]


@pytest.mark.parametrize("typed", ["L2Decay", "l2decay", "L2Decay 0.1", "paddle.regularizer.L2Decay"])
def test_a_name_without_its_arguments_gets_a_hint_that_works(run, tmp_path, typed):
    module = write_version(tmp_path, 1)
    hint = run("edit", module, "--set", f"regularizer={typed}", status=2).err.splitlines()[-1]
    assert "Did you mean" not in hint
    assert "-> L2Decay(0.0001)" in run("edit", module, "--set", "regularizer=" + hint.split('"')[1]).out


def test_verify_names_the_entry_points_that_have_no_graph(run, tmp_path):
    old = hubdesc.load(PADDLEHUB / "lac_mini/module")
    assert "entry points" not in run("verify", PADDLEHUB / "lac_mini/module").out
    write(tmp_path, {}, signatures=old.desc.signatures)
    assert (
        "no graph, so to_layer cannot run these entry points: emission, lexical"
        in run("verify", tmp_path).out
    )


def test_inspect_does_not_print_a_large_array(run, tmp_path):
    write(tmp_path, {}, extra_info={"few": np.arange(3), "many": np.zeros((300, 300))})
    assert run("inspect", tmp_path, "--json").json["extra_info"] == {
        "few": [0, 1, 2],
        "many": "<float64 array [300, 300]>",
    }
