"""From a module's stored graph, of whatever origin, to the one graph; and whether that can run."""

from __future__ import annotations

from collections.abc import Iterator

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import TensorSpec, stored_tensors
from hubdesc.errors import DecodeError, UnsupportedError, bullets
from hubdesc.graph import stored
from hubdesc.graph.program import ALL_INPUTS, Graph, all_steps

FLUID = "fluid"


def read_graph(graph: StoredGraph, desc: ModuleDesc) -> Graph:
    """What cannot run is kept as `unsupported` steps. A malformed graph is a `DecodeError`."""
    if graph.format == stored.FORMAT:
        parsed = stored.read_stored(graph)
    elif graph.format == FLUID:
        from hubdesc.graph.fluid.lowering import lower_graph

        parsed = lower_graph(graph, desc)
    else:
        raise UnsupportedError(
            f"the graph format {graph.format!r} is unknown",
            features=[f"the graph format {graph.format!r}"],
            hint="To run it, upgrade hubdesc.",
        )
    if problems := list(dict.fromkeys(_misfits(parsed, desc))):
        raise DecodeError(f"the graph does not fit the descriptor:{bullets(problems)}")
    return parsed


def unsupported_features(graph: StoredGraph, desc: ModuleDesc) -> list[str]:
    """What the graph needs that hubdesc cannot run."""
    try:
        return unsupported_in(read_graph(graph, desc))
    except UnsupportedError as error:
        return list(error.features)


def unsupported_in(graph: Graph) -> list[str]:
    steps = (step for program in graph.each_program() for step in all_steps(program.body))
    return sorted({str(step.arguments["feature"]) for step in steps if step.operator == "unsupported"})


def inputs_of(desc: ModuleDesc, signature: str) -> tuple[TensorSpec, ...]:
    if signature == ALL_INPUTS and signature not in desc.signatures:
        return tuple({spec.name: spec for each in desc.signatures.values() for spec in each.inputs}.values())
    return desc.signatures[signature].inputs


def default_signature(desc: ModuleDesc) -> str:
    """PaddleHub's first formats store no default, and mean the one of that name."""
    return desc.default_signature or (next(iter(desc.signatures)) if len(desc.signatures) == 1 else "default")


def _misfits(graph: Graph, desc: ModuleDesc) -> Iterator[str]:
    tensors = {*stored_tensors(desc), *desc.ties}
    for name, signature in desc.signatures.items():
        if name not in graph.programs:
            yield f"it lacks the entry point {name!r}"
        elif len(graph.programs[name]["eval"].body.outputs) != len(signature.outputs):
            yield f"{name!r} does not have {len(signature.outputs)} outputs"
    for name in graph.programs.keys() & desc.signatures.keys():
        count = len(inputs_of(desc, name))
        for program in graph.programs[name].values():
            if len(program.body.inputs) != count:
                yield f"{name!r} does not have {count} inputs"
            yield from (
                f"it reads {key!r}, which is not stored" for key in program.tensors if key not in tensors
            )
