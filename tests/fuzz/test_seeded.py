import random

import pytest

from tests.fuzz.foreign import FILES_OF_FOLDERS
from tests.fuzz.mutation import mutate_bytes, mutate_message
from tests.fuzz.targets import TARGETS

ROUNDS = dict.fromkeys(["fluid_graphs", "paddlehub", "archives", "pickles", "safetensors"], 300)
ROUNDS |= dict.fromkeys(FILES_OF_FOLDERS, 150)


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_gives_a_result_or_a_hubdesc_error(name):
    target, rng = TARGETS[name], random.Random(0)
    seeds = target.seeds()
    assert any(map(target, seeds))
    accepted = set()
    for _ in range(ROUNDS.get(name, 1500)):
        seed = rng.choice(seeds)
        by_field = target.schemas and rng.random() < 0.7
        accepted.add(
            target(mutate_message(seed, target.schemas, rng) if by_field else mutate_bytes(seed, rng))
        )
    # A module.py gives only `info`, so the model opens whatever is in it.
    assert accepted == ({True} if name == "module_code" else {True, False})
