"""Save on two ranks, go on with one and with three, and compare with the uninterrupted run."""

import sys

import pytest

import hubdesc
from hubdesc.descriptor.manifest import Cut, Division
from tests.ranks import moving, runs
from tests.ranks.launching import Launch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Paddle for Windows has no gloo")

KINDS = [
    *("data", "auto", "auto_wrapped", "auto_stage1", "tensor", "tensor_wrapped"),
    *("sharding_inner", "sharding_wrapped", "pipeline", "interleaved"),
]
RUNS = ["data", "sharding", "auto"]
FAULTS = [
    *("write_side_by_side", "write_without_shared_storage", "fail_on_one_rank", "restore_all_or_none"),
    *("refuse_a_lone_rank", "refuse_unknown_parts", "refuse_later_stages"),
    *("sum_and_use_some_ranks", "save_an_adapter"),
]
ON_TWO = [
    *(f"moving:begin:{kind}" for kind in KINDS),
    "moving:go_on:tensor",
    *(f"runs:{function}:{kind}" for function in ("begin", "resume_exactly") for kind in RUNS),
    *("runs:stop_together:data", "runs:stop_together:sharding", "runs:keep_a_step_to_go_back_to"),
    "runs:keep_generators",
    *(f"faults:{name}" for name in FAULTS),
]
ON_THREE = [
    *(f"moving:go_on:{kind}" for kind in KINDS),
    "moving:go_on:pipeline:tensor",
    *(f"runs:go_on:{kind}" for kind in RUNS),
    "runs:spread_generators",
    "faults:sum_and_use_some_ranks",
]
ROUNDING = 1e-6  # a third of a gradient, three times


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    moving.prepare(folder)
    runs.run(folder / "alone", "plain")
    return folder


@pytest.fixture(scope="module")
def two(folder):
    return Launch(2, folder, [f"ranks.{scenario}" for scenario in ON_TWO])


@pytest.fixture(scope="module")
def three(folder, two):
    return Launch(3, folder, [f"ranks.{scenario}" for scenario in ON_THREE])


@pytest.mark.parametrize("scenario", ON_TWO)
def test_on_two_ranks(two, scenario):
    two.check(f"ranks.{scenario}")


@pytest.mark.parametrize("scenario", ON_THREE)
def test_on_three_ranks(three, scenario):
    three.check(f"ranks.{scenario}")


@pytest.mark.parametrize("kind", KINDS)
def test_the_module_is_the_plain_models_and_goes_on_in_one_process(folder, two, kind):
    moving.assert_alike(folder / f"{kind}-2", folder / "plain-2")
    moving.go_on(folder, "plain", kind)
    moving.assert_alike(folder / f"{kind}-plain-on-1", folder / "plain-4")


@pytest.mark.parametrize("path", [*(f"{kind}-{kind}-on-3" for kind in KINDS), "tensor-pipeline-on-3"])
def test_three_ranks_end_where_the_uninterrupted_run_does(folder, three, path):
    moving.assert_alike(folder / path, folder / "plain-4", ROUNDING if "sharding" in path else 0)


@pytest.mark.parametrize("kind", RUNS)
def test_checkpoints_go_on_with_the_same_batches_on_one_rank_and_on_three(folder, three, kind):
    runs.go_on(folder, "plain", kind)
    for count in (1, 3):
        moving.assert_alike(
            runs.step_of(folder / f"{kind}-for-{count}"), runs.step_of(folder / "alone"), 1e-5
        )


def test_the_layout_is_recorded_in_version_1_and_survives_rewriting(folder, two, tmp_path):
    module = hubdesc.load(folder / "tensor-2")
    module.save(tmp_path / "copy", max_shard_size=100, desc=module.desc.edit("0", trainable=False))
    grids = {"0.weight": (2, 1), "1.weight": (1, 2), "1.bias": (2,), "2.weight": (2, 1)}
    expected = Division(2, 1, {name: Cut(grid, by_layer=True) for name, grid in grids.items()})
    assert hubdesc.load(tmp_path / "copy")._contents.manifest.division == expected
    assert (
        module._contents.descriptor_bytes[:9]
        == hubdesc.load(folder / "plain-2")._contents.descriptor_bytes[:9]
    )
    assert hubdesc.load(folder / "pipeline-2")._contents.manifest.division == Division(2, 2, {})


def test_data_parallel_ranks_write_the_bytes_of_one_process(folder, two):
    assert hubdesc.load(folder / "data-2").digest == hubdesc.load(folder / "plain-2").digest
