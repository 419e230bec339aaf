"""A model is the same wherever its files lie."""

import os
import shutil

import fsspec
import pytest

import hubdesc
from tests.building import files_in
from tests.examples import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")

# The folder, the files to take from it, what to name in it, and whether that needs a listing.
MODELS = {
    "export": ("exports/2.6/classifier", "model.*", "", False),
    "export by its stem": ("exports/3.3/classifier", "model.*", "/model", False),
    "export by a file": ("exports/2.6/classifier", "model.*", "/model.pdiparams", False),
    "weights and optimizer": ("weights/2.6", "adamw.pd*[st]", "/adamw.pdparams", False),
    "shards": ("weights/sharded", "*", "", False),
    "a file for each tensor": ("weights/1.8/params", "*", "", True),
    "paddlehub": ("paddlehub/senta_bow_mini/module", "*", "", False),
}


@pytest.fixture(params=MODELS)
def model(request, tmp_path):
    folder, pattern, entry, needs_listing = MODELS[request.param]
    (tmp_path / "m").mkdir()
    for path in (ROOT / "tests/data" / folder).glob(pattern):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / "m" / path.name)
    return entry, needs_listing, facts_of(hubdesc.load(f"{tmp_path}/m{entry}"))


def facts_of(module):
    weights = {name: array.tobytes() for name, array in module.weights.items()}
    return (
        module.digest,
        module.desc,
        weights,
        {name: path.read_bytes() for name, path in module.assets.items()},
    )


def test_at_urls_and_then_offline(tmp_path, web, model):
    entry, needs_listing, facts = model
    store = fsspec.filesystem("memory")
    store.pipe({f"/{tmp_path.name}/{name}": content for name, content in files_in(tmp_path).items()})
    for kind in ("zip", "tar"):
        shutil.make_archive(tmp_path / "packed", kind, tmp_path, "m")
    urls = [f"memory://{tmp_path.name}/m{entry}", f"{web.url}/packed.zip", f"{web.url}/packed.tar"]
    urls += [] if needs_listing else [f"{web.url}/m{entry}"]
    for number, url in enumerate(urls):
        for _ in range(2):
            assert facts_of(hubdesc.load(url, cache_dir=tmp_path / f"cache{number}")) == facts, url
    store.store.clear()
    web.fault = lambda handler: handler.reply(400) or True
    for number, url in enumerate(urls):
        assert facts_of(hubdesc.load(url, digest=facts[0], cache_dir=tmp_path / f"cache{number}")) == facts


def test_in_a_snapshot_of_links(tmp_path, model):
    entry, _, facts = model
    (blobs := tmp_path / "models--org--name/blobs").mkdir(parents=True)
    snapshot = blobs.parent / "snapshots/abc"
    for number, (name, content) in enumerate(files_in(tmp_path / "m").items()):
        (blobs / str(number)).write_bytes(content)
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(os.path.relpath(blobs / str(number), (snapshot / name).parent))
    assert facts_of(hubdesc.load(f"{snapshot}{entry}")) == facts


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_one_of_an_archives_models_by_its_key(tmp_path, web, kind):
    for name in ("unet", "tagger"):
        shutil.copytree(
            ROOT / "tests/data/exports/3.3" / name,
            tmp_path / "all" / name,
            ignore=lambda _, names: [n for n in names if not n.startswith("model")],
        )
    shutil.make_archive(tmp_path / "all", kind, tmp_path / "all")
    for name in ("unet", "tagger", "unet"):
        facts = facts_of(hubdesc.load(tmp_path / "all" / name))
        assert facts_of(hubdesc.load(f"{web.url}/all.{kind}", key=name)) == facts
        assert facts_of(hubdesc.load(f"{web.url}/gone", key=name, digest=facts[0])) == facts


def test_an_optimizers_file_that_comes_later_is_noticed(tmp_path, web):
    for suffix in ("pdparams", "pdopt"):
        shutil.copy(ROOT / f"tests/data/weights/2.6/adamw.{suffix}", tmp_path)
        assert (
            hubdesc.load(f"{web.url}/adamw.pdparams").digest
            == hubdesc.load(tmp_path / "adamw.pdparams").digest
        )
