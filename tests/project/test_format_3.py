"""What users stored in format version 3, and in version 1 of a store, opens whole."""

import shutil

import numpy as np
import pytest

import hubdesc
from hubdesc.testing import assert_same
from tests.project.format_2 import EXPORTS, ROWS
from tests.project.format_3 import FORMAT_3, VALUES, train

EXPECTED = dict(np.load(FORMAT_3 / "expected.npz"))


def test_each_sample_is_whole_and_of_version_3():
    descriptors = sorted(FORMAT_3.rglob("hubdesc.pb"))
    assert [descriptor.read_bytes()[8] for descriptor in descriptors] == [3] * 6
    assert all(hubdesc.verify(descriptor.parent).ok for descriptor in descriptors)


def test_a_run_of_adapters_goes_on_inside_an_epoch_with_its_gradients(tmp_path):
    run = shutil.copytree(FORMAT_3 / "run", tmp_path / "run")
    model, words = train(run, FORMAT_3 / "base", seed=1, stop=7)
    assert words == EXPECTED["words_seen"]
    for name, tensor in model.state_dict().items():
        np.testing.assert_allclose(tensor, EXPECTED[name], atol=1e-5)


def test_a_signed_adapter_loads_by_name_with_its_transposed_base():
    module = hubdesc.load("tagger>=2", store=FORMAT_3 / "store", public_key=FORMAT_3 / "store.pub")
    np.testing.assert_allclose(module.to_layer()(ROWS, np.arange(12)), EXPECTED["score"], atol=1e-5)
    values = hubdesc.loads(hubdesc.dumps(list(module.desc.extra_info["values"])))
    assert_same(values, VALUES)
    base = hubdesc.list_published(FORMAT_3 / "store", "tagger")[0].bases[0]
    assert hubdesc.load(base.name, store=FORMAT_3 / "store").desc.info["license"] == "MIT"


@pytest.mark.parametrize("release", ["2.6", "3.3"])
def test_a_converted_export(release):
    module = hubdesc.load(FORMAT_3 / f"export-{release}")
    recorded = np.load(EXPORTS / release / "classifier/expected.npz")
    assert module.desc == hubdesc.load(EXPORTS / release / "classifier").desc
    np.testing.assert_allclose(module.to_layer()(recorded["in_image"])[0], recorded["out_0"], atol=1e-5)
