"""Paddle keeps a generator for each card. A rank must get its own back, on whichever card it now runs."""

import paddle
import pytest

import hubdesc
from hubdesc.train import generators, internals


def seeded(*seeds):
    """Real states, as of a process with a card for each seed."""
    states = [paddle.seed(seed).get_state() for seed in seeds]
    return [(card, *internals.generator_fields(state)[1:]) for card, state in enumerate(states)]


@pytest.mark.parametrize(
    ("count", "saved_card", "card", "seeds"),
    [
        (3, 1, 1, [10, 11, 12]),
        (3, 2, 0, [12, 11, 10]),
        (1, 2, 0, [12]),
        (5, 1, 4, [10, 21, 12, 23, 11]),
    ],
)
def test_the_card_in_use_takes_the_generator_that_was_in_use(count, saved_card, card, seeds):
    present = [internals.generator_state(*fields) for fields in seeded(*range(20, 20 + count))]
    taken = generators.taken_over(present, seeded(10, 11, 12), (saved_card, card))
    assert [internals.generator_fields(state)[:2] for state in taken] == list(enumerate(seeds))


def test_the_cpu_keeps_its_generator_whichever_card_was_in_use():
    state = hubdesc.RandomState().state_dict()
    assert list(state["paddle"]) == ["cpu"]
    expected = paddle.rand([3]).tolist()
    state["paddle"] |= {"gpu": seeded(1, 2), "card": 1}
    with pytest.warns(hubdesc.HubDescWarning, match=r"devices \{'cpu': 1, 'gpu': 2\}"):
        hubdesc.RandomState().set_state_dict(state)
    assert paddle.rand([3]).tolist() == expected
