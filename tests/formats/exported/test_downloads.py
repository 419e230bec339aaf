"""Exports as downloads leave them: renamed by a browser, or with zeros for their tail."""

import re
import shutil

import pytest

import hubdesc
from hubdesc.wire import fluid_pb2
from tests.building import sample
from tests.formats.exported.samples import EXPORTS, GRAPH, copy_export, each_release
from tests.formats.exported.test_files import content, records_of

PARTS = ("model.pdmodel", "model.pdiparams", "model.pdiparams.info")


def marked(mark):
    return lambda name: f"{mark}.".join(name.rsplit(".", 1))


SPELLINGS = {
    "chrome": marked(" (1)"),
    "firefox": marked("(1)"),
    "safari": marked("-2"),
    "finder": marked(" copy"),
    "explorer": marked(" - 副本"),
    "wget": lambda name: f"{name}.1",
    "upper-case suffixes": lambda name: "model" + name[5:].upper(),
    "upper case": str.upper,
}
each_spelling = pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)


def download(net, folder, spell=str, parts=PARTS):
    folder.mkdir(exist_ok=True)
    return [shutil.copyfile(EXPORTS / "2.6" / net / name, folder / spell(name)) for name in parts]


@pytest.fixture
def plain(tmp_path_factory):
    return lambda net, parts=PARTS: hubdesc.load(download(net, tmp_path_factory.mktemp(net), parts=parts)[0])


@each_spelling
def test_a_renamed_download_is_the_same_model(tmp_path, plain, spell):
    files, wanted = download("classifier", tmp_path / "in", spell), plain("classifier")
    for source in (tmp_path / "in", shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"), *files):
        module = hubdesc.load(source)
        assert (content(module), module.digest) == (content(wanted), wanted.digest), source


def test_upper_case_suffixes_by_their_prefix(tmp_path):
    wanted = content(hubdesc.load(copy_export("3.3", "unet", tmp_path)))
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_suffix(file.suffix.upper()))
    assert content(hubdesc.load(tmp_path / "model")) == content(hubdesc.load(tmp_path)) == wanted


@each_spelling
def test_two_downloads_side_by_side_keep_their_own_files(tmp_path, plain, spell):
    first = download("unet", tmp_path)
    if (tmp_path / spell(PARTS[0])).exists():
        pytest.skip("this file system ignores case")
    second = download("classifier", tmp_path, spell)
    with pytest.raises(hubdesc.UsageError, match="several models"):
        hubdesc.load(tmp_path)
    for net, files in (("unet", first), ("classifier", second)):
        for file in files:
            assert content(hubdesc.load(file)) == content(plain(net)), file


@pytest.mark.parametrize("browser", ["chrome", "firefox", "safari", "wget"])
def test_a_download_without_an_info_file_does_not_take_another(tmp_path, plain, browser):
    spell = SPELLINGS[browser]
    download("classifier", tmp_path / "a")
    graph, _ = download("unet", tmp_path / "a", spell, PARTS[:2])
    assert hubdesc.load(graph).desc == plain("unet", PARTS[:2]).desc
    assert hubdesc.load(tmp_path / "a/model.pdmodel").desc == plain("classifier").desc

    # The second download's .info is the first of its name, so the browser gives it no mark.
    graph, _ = download("unet", tmp_path / "b", parts=PARTS[:2])
    download("classifier", tmp_path / "b", spell, PARTS[:2])
    download("classifier", tmp_path / "b", parts=PARTS[2:])
    module, wanted = hubdesc.load(graph), plain("unet", PARTS[:2])
    assert (module.desc, module.digest) == (wanted.desc, wanted.digest)


def test_an_info_file_that_fits_two_downloads_is_refused(tmp_path):
    graph, *_ = download("control", tmp_path)
    other, _ = download("control", tmp_path, SPELLINGS["chrome"], PARTS[:2])
    assert "positive.bias" in hubdesc.load(graph).weights
    program = fluid_pb2.ProgramDesc.FromString(other.read_bytes())
    next(v for v in program.blocks[0].vars if v.name == "linear_0.b_0").type.lod_tensor.tensor.dims[0] += 1
    other.write_bytes(program.SerializeToString())
    with pytest.raises(hubdesc.UsageError, match="(?s)it fits both.*a folder of their own"):
        hubdesc.load(graph)


def with_zeros_from(file, start):
    """Whether that changed the file."""
    whole = file.read_bytes()
    file.write_bytes(whole[:start].ljust(len(whole), b"\0"))
    return any(whole[start:])


def assert_damaged(folder, file, starts):
    whole = file.read_bytes()
    for start in starts:
        if with_zeros_from(file, start):
            with pytest.raises(hubdesc.IntegrityError, match=re.escape(file.name)):
                hubdesc.load(folder)
            assert hubdesc.verify(folder).changed == [file.relative_to(folder).as_posix()], start
        file.write_bytes(whole)


def all_over(file):
    """But for the last byte, a version number that may well be 0."""
    size = file.stat().st_size - 1
    return *range(0, size, size // 20), *range(size - 20, size)


@each_release
def test_a_graph_whose_tail_is_zeros(tmp_path, release):
    file = copy_export(release, "control", tmp_path) / GRAPH[release]
    assert_damaged(tmp_path, file, all_over(file))


@each_release
def test_weights_that_are_zeros_from_anywhere_before_the_last_values(tmp_path, release):
    file = copy_export(release, "control", tmp_path) / "model.pdiparams"
    module = hubdesc.load(tmp_path)
    last = module.weights[max(module.weights, key=module.desc.internal_names.get)]
    end = file.stat().st_size - last.nbytes
    assert_damaged(tmp_path, file, [*range(30), *range(30, end, 23), *range(end - 30, end)])


@pytest.mark.parametrize("has_graph", [True, False])
def test_a_file_for_each_weight(tmp_path, has_graph):
    folder = copy_export("2.6", "control", tmp_path)
    (folder / "model.pdiparams.info").unlink()
    module = hubdesc.load(folder)
    sizes = {name: array.nbytes for name, array in sorted(module.weights.items())}
    for name, record in zip(sizes, records_of(folder / "model.pdiparams"), strict=True):
        (folder / name).write_bytes(record)
    (folder / "model.pdiparams").unlink()
    graph, file = (folder / "model.pdmodel").rename(folder / "__model__"), folder / "linear_0.w_0"
    if has_graph:
        assert_damaged(folder, graph, all_over(graph))
    else:
        graph.unlink()
    assert_damaged(folder, file, range(file.stat().st_size - sizes[file.name]))


@pytest.mark.parametrize("name", ["model/__model__", "module_desc.pb"])
def test_a_paddlehub_module_whose_files_end_in_zeros(tmp_path, name):
    file = sample("lac_mini", tmp_path) / name
    whole = file.read_bytes()
    for start in all_over(file):
        if with_zeros_from(file, start):
            with pytest.raises(hubdesc.DecodeError, match=file.name):
                hubdesc.load(tmp_path / "lac_mini")
        file.write_bytes(whole)
