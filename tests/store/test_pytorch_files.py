"""The zip archive that `torch.save` writes is one file, wherever it lies."""

import io
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save

import hubdesc
from tests import hosting
from tests.examples import ROOT

FILE = ROOT / "tests/data/pytorch/views.pt"


def facts_of(module):
    return module.digest, {name: array.tobytes() for name, array in module.weights.items()}


@pytest.fixture
def facts(tmp_path):
    (tmp_path / "m").mkdir()
    shutil.copy(FILE, tmp_path / "m/pytorch_model.bin")
    return facts_of(hubdesc.load(FILE))


def test_a_stream(facts):
    assert facts_of(hubdesc.load(io.BytesIO(FILE.read_bytes()))) == facts


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_inside_an_archive(tmp_path, facts, kind):
    assert facts_of(hubdesc.load(shutil.make_archive(str(tmp_path / "a"), kind, tmp_path, "m"))) == facts


@pytest.mark.parametrize("name", ["m/pytorch_model.bin", "m"])
def test_at_a_url_and_then_offline(tmp_path, web, facts, name):
    assert facts_of(hubdesc.load(f"{web.url}/{name}")) == facts
    with hosting.serving(tmp_path) as url:  # which sends no parts of a file
        assert facts_of(hubdesc.load(f"{url}/{name}")) == facts
    assert facts_of(hubdesc.load(f"{url}/{name}", digest=facts[0])) == facts


def test_a_users_archive_may_begin_with_a_data_pkl(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("m/data.pkl", b"\x80\x02}.")
        archive.writestr("m/model.safetensors", save({"w": np.ones(2)}))
    assert list(hubdesc.load(tmp_path / "a.zip").weights) == ["w"]
