import random

import pytest

from tests.fuzz.foreign import FILES_OF_FOLDERS
from tests.fuzz.mutation import mutate_bytes
from tests.fuzz.targets import TARGETS

ROUNDS = dict.fromkeys(
    ["fluid_graphs", "paddlehub", "archives", "tar_headers", "pickles", "safetensors"], 300
)
ROUNDS |= dict.fromkeys(FILES_OF_FOLDERS, 100)
ROUNDS |= dict.fromkeys(["runs", "restored_optimizers", "adapters", "stored_graphs"], 100)
ROUNDS |= dict.fromkeys(["pytorch", "signatures", "writer_records", "store_indexes", "store_names"], 100)
# A module.py gives only `info`, and a damaged record lists nothing, so neither stops the work.
NEVER_REFUSED = ("module_code", "writer_records")


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_gives_a_result_or_a_hubdesc_error(name):
    target, rng = TARGETS[name], random.Random(0)
    seeds = target.seeds()
    assert any(map(target, seeds))
    accepted = set()
    for _ in range(ROUNDS.get(name, 1500)):
        mutate = target.mutate if target.mutate and rng.random() < 0.7 else mutate_bytes
        accepted.add(target(mutate(rng.choice(seeds), rng)))
    assert accepted == ({True} if name in NEVER_REFUSED else {True, False})
