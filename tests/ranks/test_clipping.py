import sys

import pytest

from tests.ranks.launching import Launch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Paddle for Windows has no gloo")

SCENARIOS = [
    f"ranks.clipping:{name}"
    for name in (
        *("after_the_mean_of_the_ranks", "beside_fleets_global_norm", "refuse_a_norm_over_shards"),
        *("refuse_a_norm_of_a_slice", "refuse_a_step_on_buffers", "refuse_a_global_norm_in_stage_2"),
        "over_a_whole_auto_parallel_tensor",
    )
]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return Launch(2, tmp_path_factory.mktemp("ranks"), SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_two_ranks(two, scenario):
    two.check(scenario)
