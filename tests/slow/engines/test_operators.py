"""The operator cases of the .pdmodel writer, in the predictor of Paddle 2.6."""

from tests.formats.pdmodel.cases import write_cases
from tests.slow.engines.running import Run, faults_of


def test_each_case_is_exact_and_each_edge_also_with_the_default_passes(tmp_path_factory):
    write_cases(folder := tmp_path_factory.mktemp("operators"))
    cases = sorted(file.parent for file in folder.glob("*/io.npz"))
    # oneDNN fails on a slice that is empty or leaves no axis.
    edges = [case for case in cases if case.name.startswith("edge-") and case.name != "edge-slices"]
    assert len(cases) > 1000
    assert edges
    runs = [Run("paddle 2.6", case, is_plain=True) for case in cases]
    runs += [Run(engine, case) for engine in ("paddle 2.6", "paddle 3") for case in edges]
    faults = faults_of(runs, tmp_path_factory.mktemp("outputs"))
    assert {(run.engine, run.case.name, run.is_plain): fault for run, fault in faults.items() if fault} == {}
