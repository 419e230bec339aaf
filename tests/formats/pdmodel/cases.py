"""Small models with the results that they must give as a .pdmodel, for any engine.

They are the samples of the operator sets, the recordings of Paddle 1.8 and 2.6, and those in edges.py.
"""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from paddle import inference

import hubdesc
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec, Signature, TensorSpec
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.pdmodel import write_pdmodel
from hubdesc.formats.weights import TensorSource
from hubdesc.graph.building import Builder
from hubdesc.graph.operators import WITH_EFFECTS
from hubdesc.graph.program import MODES, Block, Graph, Program, Type, all_steps
from hubdesc.graph.stored import read_stored, write_graph
from hubdesc.run.kernels.common import dense
from hubdesc.run.layer import GraphLayer
from hubdesc.store.locations import Place
from tests.examples import FORMAT_1
from tests.formats.pdmodel.edges import EDGES, Stored
from tests.run.fluid.recorded import RECORDINGS, as_tuple

_RANDOM = WITH_EFFECTS - {"assert", "batch_norm", "dropout", "rnn"}
# The sign of a vector in these factorizations is the linear algebra library's choice.
_UP_TO_SIGN = {"eig", "eigh", "qr", "svd"}


class Case(NamedTuple):
    name: str
    draft: Draft
    inputs: dict
    outputs: list
    is_loose: bool = False  # only the shapes and the dtypes are certain

    @property
    def is_ragged(self):
        return any(isinstance(value, hubdesc.Ragged) for value in self.inputs.values())

    def write(self, path):
        write_pdmodel(self.draft, Place.of(path), False)


def _draft(desc, weights, graph):
    sources = {name: TensorSource(w.shape, w.dtype.name, w.copy) for name, w in weights.items()}
    return Draft(desc=desc, tensors={WEIGHTS: sources}, graph=graph)


def _is_loose(program):
    steps = list(all_steps(program.body))
    drops = any(step.operator == "dropout" and not step.arguments["is_test"] for step in steps)
    return drops or any(step.operator in _RANDOM | _UP_TO_SIGN for step in steps)


def of_operator_sets():
    for number, folder in enumerate([FORMAT_1 / "operators", FORMAT_1.parent / "operator-set-2"], 1):
        module = hubdesc.load(folder / "module")
        graph, weights = read_stored(module._contents.graph()), dict(module.weights)
        with np.load(folder / "inputs.npz") as stored:
            arrays = dict(stored)
        for name, rows in json.loads((folder / "results.json").read_text("utf-8")).items():
            signature = module.desc.signatures[name]
            desc = dataclasses.replace(module.desc, signatures={name: signature}, default_signature=name)
            outputs = [
                np.array(row, np.zeros(0, spec.dtype).real.dtype).view(spec.dtype).reshape(spec.shape)
                for row, spec in zip(rows, signature.outputs, strict=True)
            ]
            draft = _draft(desc, weights, write_graph(Graph({name: graph.programs[name]})))
            inputs = {spec.name: arrays[spec.name] for spec in signature.inputs}
            yield Case(f"set{number}-{name}", draft, inputs, outputs, _is_loose(graph.programs[name]["eval"]))


def of_recordings(only_ragged=False):
    for case in RECORDINGS:
        if only_ragged and not any(isinstance(x, hubdesc.Ragged) for x in case.inputs.values()):
            continue
        # Paddle 1.8 loses the shape of an empty result.
        if not case.train and (case.is_export or all(dense(y).shape != (0,) for y in case.outputs.values())):
            layer, fed = case.layer()
            weights = {name: value for name, value in case.inputs.items() if name not in fed}
            draft = _draft(layer.origin, weights, layer.current_graph())
            yield Case(case.id, draft, fed, list(case.outputs.values()), bool(case.operators & _UP_TO_SIGN))


def built(name, write, *arrays):
    """`write` takes a Builder and a Value for each array. The results are those of hubdesc's layer."""
    g = Builder()
    weights = {f"w{at}": array.values for at, array in enumerate(arrays) if isinstance(array, Stored)}
    inputs = {f"x{at}": array for at, array in enumerate(arrays) if not isinstance(array, Stored)}
    values = {key: g.value(Type((-1,) * x.ndim, x.dtype.name)) for key, x in inputs.items()}
    values |= {key: g.value(Type(w.shape, w.dtype.name)) for key, w in weights.items()}
    results = write(g, *(values[key] for key in sorted(values, key=lambda key: int(key[1:]))))
    results = results if isinstance(results, list | tuple) else [results]
    body = Block(tuple(values[key].slot for key in inputs), tuple(g.steps), tuple(v.slot for v in results))
    program = Program(body, {key: values[key].slot for key in weights}, {}, types=g.types)
    signature = Signature(
        inputs=[TensorSpec(key, "", *values[key].type) for key in inputs],
        outputs=[TensorSpec(f"y{at}", "", v.type.shape or (), v.dtype) for at, v in enumerate(results)],
    )
    params = {key: ParamSpec(shape=w.shape, dtype=w.dtype.name) for key, w in weights.items()}
    desc = ModuleDesc(params=params, signatures={"forward": signature})
    graph = Graph({"forward": dict.fromkeys(MODES, program)})
    outputs = [output.numpy() for output in as_tuple(GraphLayer(desc, weights, graph)(**inputs))]
    return Case(name, _draft(desc, weights, write_graph(graph)), inputs, outputs)


def of_edges():
    return (built(f"edge-{name}", *edge) for name, edge in EDGES.items())


def predictor_for(path, is_plain=False):
    weights = path.with_suffix(".pdiparams")
    config = inference.Config(str(path), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    if is_plain:
        config.switch_ir_optim(False)
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)

    def predict(inputs):
        for name, array in inputs.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return predict


def write_cases(folder, *, ragged=False):
    """Each as <name>/model.pdmodel, with an io.npz of in_<name> and out_<number>. Gives the refusals."""
    refused = {}
    for case in (*of_operator_sets(), *of_recordings(), *of_edges()):
        if (case.is_ragged and not ragged) or any(map(np.iscomplexobj, case.outputs)):
            continue  # the predictor hands out no complex numbers
        try:
            case.write(Path(folder, case.name, "model.pdmodel"))
        except hubdesc.UnsupportedError as error:
            refused[case.name] = error.features
            continue
        arrays = {f"in_{name}": dense(value) for name, value in case.inputs.items()}
        arrays |= {f"lod_{n}": v.lengths for n, v in case.inputs.items() if isinstance(v, hubdesc.Ragged)}
        arrays |= {f"out_{at}": dense(value) for at, value in enumerate(case.outputs)}
        np.savez(Path(folder, case.name, "io.npz"), **arrays)
        Path(folder, case.name, "meta.json").write_text(json.dumps({"random": case.is_loose}))
    return refused
