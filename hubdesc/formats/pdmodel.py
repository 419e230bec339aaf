"""Writing an inference export: a .pdmodel, its weights in a .pdiparams, and their names in its .info."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.formats.exported_files import INFO, PARAMS, prefix_of
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.pickled.writing import pickled
from hubdesc.formats.served import Served, served, write_served
from hubdesc.formats.weights import TensorSource
from hubdesc.graph.pdmodel import write_program
from hubdesc.graph.pdmodel.writer import CODES
from hubdesc.store.locations import Place
from hubdesc.wire.fluid_pb2 import TensorDesc


def write_pdmodel(draft: Draft, place: Place, overwrite: bool) -> None:
    model, desc = served(draft), draft.desc
    variables = _variables(model)
    weights = {name: variables[desc.ties.get(name, name)] for name in model.tensors}
    graph, order = write_program(model.program, model.signature, weights, variables)
    names = {variable: name for name, variable in variables.items()}
    tensors = {weights[name]: source for name, source in model.tensors.items()}
    prefix = prefix_of(place.name())

    def fill(path: Path) -> None:
        path.write_bytes(graph)
        if order:
            _write_records(path.with_name(prefix + PARAMS), (tensors[variable] for variable in order))
            info = {variable: _info(desc, names[variable]) for variable in order}
            path.with_name(prefix + INFO).write_bytes(pickled(info))

    write_served(draft, place, overwrite, [prefix + PARAMS, prefix + INFO], fill)


def _variables(model: Served) -> dict[str, str]:
    """Paddle's own name for each weight if it has one, since rules for weight decay go by those."""
    names = dict.fromkeys(model.desc.ties.get(name, name) for name in model.tensors)
    taken = {"feed", "fetch", *(spec.name for spec in (*model.signature.inputs, *model.signature.outputs))}
    variables = {}
    for name in names:
        variable = model.internal_names.get(name, name)
        while variable in taken or (variable != name and variable in names):
            variable += "_"
        taken.add(variable)
        variables[name] = variable
    return variables


def _info(desc: ModuleDesc, name: str) -> dict[str, object]:
    """As `paddle.jit.save` writes it, where a buffer has no `trainable`."""
    if (spec := desc.params.get(name)) is None:
        return {"structured_name": name, "stop_gradient": True}
    return {"structured_name": name, "stop_gradient": not spec.trainable, "trainable": spec.trainable}


def _write_records(path: Path, tensors: Iterable[TensorSource]) -> None:
    with path.open("xb") as file:
        for tensor in tensors:
            header = TensorDesc(data_type=CODES[tensor.dtype], dims=tensor.shape).SerializeToString()
            file.write(struct.pack("<IQII", 0, 0, 0, len(header)) + header)  # a version, no LoD, a version
            tensor.write_to(file)
