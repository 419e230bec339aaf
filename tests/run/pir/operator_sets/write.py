"""Writes the stored sample of an operator set: a module with a signature for each operator, and results.

A set's sample is written once, by the release that introduces the set, from this folder's parent:

    PYTHONPATH=<that release> python -m operator_sets.write 1 ../../data/format-1/operators
"""

import importlib
import itertools
import json
import math
import sys
from pathlib import Path

import numpy as np
import paddle

import hubdesc
from hubdesc import ModuleDesc, Signature, TensorSpec
from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.graph.operators import OPERATORS
from hubdesc.graph.reading import read_graph
from hubdesc.run.layer import GraphLayer

from .inputs import ARRAYS, FIRST, NO, SECOND, YES, Input, Result, X, Y
from .running import as_rows, run


def argument_names(operator):
    return list(OPERATORS[operator].arguments)


def by_operator(table):
    return {operator: entry for operators, entry in table.items() for operator in operators.split()}


class Body:
    """The fields of one program's block."""

    def __init__(self, results):
        self.inputs, self.steps, self.slots, self.results = {}, [], itertools.count(), results

    def step(self, operator, *arguments, results=None, blocks=()):
        named = dict(zip(argument_names(operator), map(self.field, arguments), strict=True))
        filled = list(
            itertools.islice(self.slots, self.results.get(operator, 1) if results is None else results)
        )
        self.steps.append(
            {"op": operator, "args": named, "out": filled, **({"blocks": blocks} if blocks else {})}
        )
        return filled

    def field(self, argument):
        if isinstance(argument, Input):
            if argument.name not in self.inputs:
                self.inputs[argument.name] = next(self.slots)
            return {"slot": self.inputs[argument.name]}
        if isinstance(argument, Result):
            return {"slot": self.step(argument.operator, *argument.arguments)[argument.index]}
        if isinstance(argument, list):
            return list(map(self.field, argument))
        return {"float": "inf"} if argument == math.inf else argument

    def block(self, inputs, *results):
        outside, self.steps = self.steps, []
        outputs = [self.field(result)["slot"] for result in results]
        steps, self.steps = self.steps, outside
        return {"in": inputs, "steps": steps, "out": outputs}


def control_flow(body):
    body.step("assert", YES, results=0)
    branches = [body.block([], Result("add", X, Y)), body.block([], Result("subtract", X, Y))]
    (chosen,) = body.step("if", NO, blocks=branches)
    count, value = next(body.slots), next(body.slots)
    again = Result("less_than", {"slot": count}, SECOND)
    carried = Result("add", {"slot": count}, SECOND), Result("multiply", {"slot": value}, X)
    loop = body.block([count, value], again, *carried)
    return body.step("while", YES, [FIRST, {"slot": chosen}], results=2, blocks=[loop])


def one_operator(body, cases, operator, arguments):
    results, lists = body.step(operator, *arguments), by_operator(cases.LISTS).get(operator, {})
    outputs = []
    for index in cases.RECORDED.get(operator, range(len(results))):
        slot = results[index]
        outputs += body.step("unpack", {"slot": slot}, results=lists[index]) if index in lists else [slot]
    return outputs


def bodies(number):
    cases = importlib.import_module(f".set_{number}", __package__)
    for operator, arguments in sorted(by_operator(cases.CASES).items()):
        body = Body(by_operator(cases.RESULTS))
        yield operator, body, one_operator(body, cases, operator, arguments)
    if number == 1:
        body = Body({})
        yield "control_flow", body, control_flow(body)


def layer_of(number, programs, signatures):
    places = {name: {"eval": index, "train": index} for index, name in enumerate(programs)}
    document = {"version": number, "signatures": places, "programs": list(programs.values())}
    graph = StoredGraph("pir", {"graph.json": json.dumps(document, separators=(",", ":")).encode()})
    desc = ModuleDesc(signatures=signatures)
    return GraphLayer(desc, {}, read_graph(graph, desc))


def main(number, folder):
    programs, signatures, results = {}, {}, {}
    for name, body, outputs in bodies(number):
        block = {"in": list(body.inputs.values()), "steps": body.steps, "out": outputs}
        program = {"tensors": {}, "updates": {}, "body": block}
        inputs = tuple(TensorSpec(key, "", ARRAYS[key].shape, ARRAYS[key].dtype.name) for key in body.inputs)
        unknown = Signature(inputs=inputs, outputs=(TensorSpec("unknown"),) * len(outputs))
        programs[name] = program
        try:
            arrays = run(layer_of(number, {name: program}, {name: unknown}), name, inputs, ARRAYS)
        except hubdesc.UsageError as error:  # the operator is in the set, but Paddle has no kernel for a CPU
            print(name, "has no result:", error.problem[:300])
            signatures[name] = unknown
            continue
        specs = (TensorSpec(f"output_{i}", "", a.shape, a.dtype.name) for i, a in enumerate(arrays))
        signatures[name] = Signature(inputs=inputs, outputs=tuple(specs))
        results[name] = as_rows(arrays)
    folder.mkdir(parents=True)
    hubdesc.save(layer_of(number, programs, signatures), folder / "module")
    used = {spec.name: ARRAYS[spec.name] for signature in signatures.values() for spec in signature.inputs}
    np.savez_compressed(folder / "inputs.npz", **used)
    lines = (
        f"{json.dumps(name)}:{json.dumps(rows, separators=(',', ':'))}" for name, rows in results.items()
    )
    (folder / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    print(len(results), "results, from Paddle", paddle.__version__, "and", hubdesc.__file__)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
