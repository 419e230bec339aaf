"""More layouts, on two ranks and on four."""

import pytest

from tests.ranks import moving
from tests.ranks.launching import Launch

OPTIMIZERS = [
    "SGD",
    "Momentum",
    "Adam",
    "Adamax",
    "Adagrad",
    "Adadelta",
    "RMSProp",
    "NAdam",
    "RAdam",
    "ASGD",
    "Rprop",
]
OTHERS = [
    *("tied_head_and_groups", "shared_between_stages", "more_ranks_than_parameters", "sharded_by_hand"),
    *("flat_buffers", "half_types_in_small_messages", "sliced_state_entry", "run_mistakes"),
    *(
        "resized_and_lazy",
        "run_at_a_url",
        "rebuild_the_optimizer",
        "stages_on_their_own_meshes",
        "auto_accumulation",
        "random_numbers_in_the_data",
        "fit",
        "outlast_gloos_patience",
    ),
]
ON_TWO = [
    "ranks.moving:begin:tensor",
    *(f"slow.ranks.scenarios:other_optimizer:{name}" for name in OPTIMIZERS),
    *(f"slow.ranks.scenarios:{name}" for name in OTHERS),
    *(f"ranks.moving:{step}:pipeline_wrapped" for step in ("begin", "go_on")),
    *(f"slow.ranks.scenarios:auto_stage:{stage}" for stage in (2, 3)),
]
ON_FOUR = [
    *(f"ranks.moving:{step}:{kind}" for step in ("begin", "go_on") for kind in ("mesh", "hybrid_wrapped")),
    "ranks.moving:go_on:hybrid_wrapped:tensor",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    moving.prepare(folder)
    return folder


@pytest.fixture(scope="module")
def two(folder):
    return Launch(2, folder, ON_TWO)


@pytest.fixture(scope="module")
def four(folder, two):
    return Launch(4, folder, ON_FOUR)


@pytest.mark.parametrize("scenario", ON_TWO)
def test_on_two_ranks(two, scenario):
    two.check(scenario)


@pytest.mark.parametrize("scenario", ON_FOUR)
def test_on_four_ranks(four, scenario):
    four.check(scenario)


@pytest.mark.parametrize(
    "path",
    [
        "pipeline_wrapped-pipeline_wrapped-on-2",
        *("mesh-mesh-on-4", "hybrid_wrapped-hybrid_wrapped-on-4", "tensor-hybrid_wrapped-on-4"),
    ],
)
def test_the_ranks_end_where_the_uninterrupted_run_does(folder, four, path):
    moving.assert_alike(folder / path, folder / "plain-4")
