"""The ranks and dtypes that a graph states are those of the values that it computes."""

from dataclasses import replace

import paddle
import pytest

import hubdesc
from hubdesc.graph.program import Type
from hubdesc.graph.pruning import without_dead_steps
from hubdesc.graph.reading import read_graph
from hubdesc.run.kernels.common import dense
from hubdesc.run.runner import Runner
from tests.run.fluid.recorded import RECORDINGS


def wrong_types(layer, fed):
    (signature,) = layer.origin.signatures
    program = read_graph(layer.current_graph(), layer.origin).programs[signature]["eval"]
    program = without_dead_steps(replace(program, points={}), effects=())
    values = {slot: layer.tensor(name) for name, slot in program.tensors.items()}
    steps = {slot: step.operator for step in program.body.steps for slot in step.results}
    runner = Runner(replace(program, body=replace(program.body, outputs=tuple(steps))))
    with paddle.no_grad():
        results = runner._eager(values, layer._inputs(signature, (), fed))
    wrong = []
    for (slot, operator), value in zip(steps.items(), map(dense, results), strict=True):
        shape, dtype = program.types.get(slot, Type())
        if isinstance(value, paddle.Tensor) and value.size and value._is_initialized():
            found = value.ndim, str(value.dtype).removeprefix("paddle.")
            if (shape is not None and len(shape) != found[0]) or dtype not in (None, found[1]):
                wrong.append((operator, shape, dtype, found))
    return wrong


@pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")
def test_the_types_of_every_recorded_case_hold():
    assert {case.id: wrong for case in RECORDINGS if (wrong := wrong_types(*case.layer()))} == {}


def test_a_wrong_type_would_show(monkeypatch):
    monkeypatch.setitem(hubdesc.graph.inference._RANKS, "relu", lambda step: 7)
    assert wrong_types(*next(case for case in RECORDINGS if case.name == "relu").layer())
