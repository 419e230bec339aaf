import shutil

import numpy as np

from hubdesc.formats.native.layout import LAYOUT
from tests.building import write

SHARD = 400_000


def write_shards(path, values, **fields):
    """A module with one shard for each value."""
    arrays = {f"w{at}": np.full(SHARD // 4, value, "float32") for at, value in enumerate(values)}
    return write(path, arrays, max_shard_size=SHARD, **fields)


def values_of(module):
    return [float(*np.unique(array)) for array in module.weights.values()]


def stage_of(module):
    def stage(folder):
        shutil.copytree(module, folder, dirs_exist_ok=True)
        return LAYOUT.listed_in((module / LAYOUT.index).read_bytes())

    return stage
