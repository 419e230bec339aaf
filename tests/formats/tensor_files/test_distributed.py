"""The folders of paddle.distributed.save_state_dict, as two ranks wrote them."""

import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hubdesc
from hubdesc.formats.tiling import check_tiling
from tests.formats.tensor_files.helpers import SAMPLES, assert_holds, dump, ones

FOLDERS = SAMPLES / "distributed"
EXPECTED = dict(np.load(FOLDERS / "expected.npz"))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDERS / "plain", tmp_path / "plain")


@pytest.mark.parametrize("name", ["plain", "replicas", "safetensors", "paddle-3.0", "plain/0.metadata"])
def test_slices_and_replicas_read_as_whole_tensors(name, tmp_path):
    module = hubdesc.load(FOLDERS / name)
    assert_holds(module, EXPECTED)
    assert not module.assets and not module.desc.ties
    module.save(tmp_path / "m")
    assert_holds(hubdesc.load(tmp_path / "m"), EXPECTED)


def test_a_flattened_tensor():
    assert_holds(hubdesc.load(FOLDERS / "flattened"), {"rows": EXPECTED["rows"]})


def test_a_nested_state_takes_a_key():
    with pytest.raises(hubdesc.UsageError, match="(?s)student.*teacher"):
        hubdesc.load(FOLDERS / "nested")
    assert_holds(hubdesc.load(FOLDERS / "nested", key="student"), EXPECTED)


@pytest.mark.parametrize("name", ["0_0.distcp", "1_0.distcp", "0.metadata"])
def test_a_missing_file_is_an_error(folder, name):
    (folder / name).unlink()
    with pytest.raises(hubdesc.IntegrityError, match=name) as caught:
        hubdesc.load(folder)
    assert caught.value.missing == (name,)


@pytest.mark.parametrize("path", ["plain/1_0.distcp", "safetensors/0_0.safetensors"])
def test_one_ranks_file_is_not_taken_for_a_model(path):
    with pytest.raises(hubdesc.UsageError, match="one rank's pieces"):
        hubdesc.load(FOLDERS / path)


@pytest.mark.parametrize(
    ("pieces", "problem"),
    [
        ({}, "rows: its piece at .3, 0. is missing from 1_0.distcp"),
        ({"rows": ones(4, 3)}, "shape .4, 3.*different saves"),
        ({"rows": np.ones((3, 4))}, "dtype float64.*different saves"),
    ],
)
def test_a_file_that_does_not_fit_the_metadata(folder, pieces, problem):
    dump(folder / "1_0.distcp", pieces)
    with pytest.raises(hubdesc.DecodeError, match=problem):
        hubdesc.load(folder)


def test_two_saves_in_one_folder_are_listed(folder):
    shutil.copy(folder / "0.metadata", folder / "1.metadata")
    with pytest.raises(hubdesc.UsageError, match="(?s)0.metadata.*1.metadata"):
        hubdesc.load(folder)


BOXES = [
    (at, size)
    for at in itertools.product(range(3), repeat=2)
    for size in itertools.product((1, 2, 3), repeat=2)
]


@given(st.lists(st.sampled_from(BOXES), min_size=1, max_size=3), st.booleans())
def test_tiling_against_counting(boxes, is_filled):
    counts = np.zeros((6, 6), int)
    for (y, x), (height, width) in boxes:
        counts[y : y + height, x : x + width] += 1
    if is_filled:
        boxes = boxes + [(at, (1, 1)) for at in np.ndindex(3, 3) if not counts[at]]
        counts[:3, :3] = np.maximum(counts[:3, :3], 1)
    pieces = [(at, size, 0, size[0] * size[1]) for at, size in boxes]
    if (counts[:3, :3] == 1).all() and counts.sum() == 9:
        check_tiling((3, 3), pieces)
    else:
        with pytest.raises(hubdesc.DecodeError):
            check_tiling((3, 3), pieces)
