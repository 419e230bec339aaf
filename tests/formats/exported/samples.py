"""The sample exports, and what is recorded beside them."""

import json
import shutil

import numpy as np
import pytest

from tests.examples import ROOT

EXPORTS = ROOT / "tests" / "data" / "exports"
NETS = ["classifier", "control", "encoder", "tagger", "unet"]
GRAPH = {"2.6": "model.pdmodel", "3.3": "model.json"}

each_release = pytest.mark.parametrize("release", GRAPH)
each_net = pytest.mark.parametrize("net", NETS)


def copy_export(release, net, folder, prefix="model"):
    """The export's own files, without what is recorded."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in (EXPORTS / release / net).glob("model.*"):
        shutil.copyfile(file, folder / file.name.replace("model", prefix, 1))
    return folder


def recorded(release, net, kind):
    """The arrays of expected.npz whose keys start with `kind`, under the rest of their keys."""
    with np.load(EXPORTS / release / net / "expected.npz") as arrays:
        return {key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)}


def source_names(release, net):
    """The internal name for each key of the source class's state dict, and the keys that are frozen."""
    listed = json.loads((EXPORTS / release / net / "names.json").read_text())
    return listed["names"], listed["frozen"]


def assert_close(found, wanted, tolerance=1e-5):
    """Results, one or several, within a share of the largest value."""
    found = found if isinstance(found, tuple | list) else [found]
    for mine, theirs in zip(map(np.asarray, found), wanted, strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=0))
