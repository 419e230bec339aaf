import json
import pickle

import numpy as np

from hubdesc.values.sameness import same
from tests.examples import ROOT

SAMPLES = ROOT / "tests" / "data" / "weights"
TABLE = "StructuredToParameterName@@"


def ones(*shape, value=1):
    return np.full(shape, value, "float32")


def dump(path, value, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def write_index(path, shards):
    """`shards` has each file's tensor names."""
    weight_map = {name: shard for shard, names in shards.items() for name in names}
    path.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}, indent=2))


def bits(array):
    return array.view("uint16") if array.dtype.name == "bfloat16" else array


def assert_holds(module, expected):
    """Every name, dtype, shape and bit. An .npz has bfloat16 as uint16."""
    assert sorted(module.weights) == sorted(module.desc.params) == sorted(expected)
    for name, array in expected.items():
        assert same(bits(module.weights[name]), bits(array)), name
