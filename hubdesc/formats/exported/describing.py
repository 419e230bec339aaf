"""An export's descriptor, from its graph and its .pdiparams.info."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec, VarSpec
from hubdesc.errors import DecodeError
from hubdesc.formats.exported.graphs import ExportedGraph
from hubdesc.formats.weights import TensorLocation
from hubdesc.graph.pir.exported import SIGNATURE
from hubdesc.values.object_spec import is_text

# What Paddle calls a tensor that was not made as a parameter.
_BUFFER_NAME = re.compile(r"(generated_tensor|eager_tmp|dygraph_tmp|_generated_var)_\d+(_deepcopy_\d+)*")


@dataclass(frozen=True)
class Info:
    """What a .pdiparams.info says of one tensor. `trainable` is None for a buffer."""

    name: str | None
    trainable: bool | None


def checked_info(value: object) -> dict[str, Info]:
    if not isinstance(value, dict) or not all(isinstance(entry, dict) for entry in value.values()):
        raise DecodeError("this is no .pdiparams.info: it does not map names to their flags")
    return {
        internal: Info(
            name if is_text(name := entry.get("structured_name")) else None,
            entry["trainable"] is True and entry.get("stop_gradient") is not True
            if "trainable" in entry
            else None,
        )
        for internal, entry in value.items()
    }


def covers(info: Mapping[str, Info], graph: ExportedGraph) -> bool:
    """Whether it can be this graph's. It may list more, and lack the constants that a tool has added."""
    return all(name in info for name in graph.tensors if graph.trainable.get(name) is not False)


def describe(
    graph: ExportedGraph, locations: Mapping[str, TensorLocation], info: Mapping[str, Info]
) -> ModuleDesc:
    params, variables, internal_names = {}, {}, {}
    for internal in graph.tensors:
        at, known = locations[internal], info.get(internal)
        name = known.name if known and known.name else internal
        if name in graph.taken_names or name in internal_names:
            name = internal
        internal_names[name] = internal
        by_graph = graph.trainable.get(internal)  # it knows better of a quantizer's scales
        trainable = known.trainable and by_graph is not False if known else by_graph
        is_buffer = trainable is None if known else not trainable and _BUFFER_NAME.fullmatch(internal)
        is_float = at.dtype.startswith(("float", "bfloat", "complex"))
        if at.dtype == "int8" and trainable is None:  # a quantized weight
            trainable = False
        if is_buffer or (trainable is None and not is_float):
            variables[name] = VarSpec(stop_gradient=True, persistable=True, shape=at.shape, dtype=at.dtype)
        else:
            unrecorded = ATTRIBUTES if trainable is None else ATTRIBUTES - {"trainable"}
            params[name] = ParamSpec(
                shape=at.shape,
                dtype=at.dtype,
                trainable=is_float and trainable is not False,
                unrecorded=unrecorded,
            )
    return ModuleDesc(
        params=params,
        variables=variables,
        signatures={SIGNATURE: graph.signature},
        default_signature=SIGNATURE,
        internal_names=internal_names,
    )
