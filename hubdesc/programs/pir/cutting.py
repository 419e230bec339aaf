"""A stored graph that ends at some of its inner values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.errors import UsageError
from hubdesc.programs.narrowing import narrowed
from hubdesc.programs.pir.codec import read_graph, write_graph
from hubdesc.programs.pir.program import MODES, Program, Programs, Slot, filled, leaves
from hubdesc.programs.pir.pruning import ending_at
from hubdesc.programs.pir.support import check_fit


def cut_points(graph: StoredGraph, desc: ModuleDesc) -> dict[str, TensorSpec]:
    """Those of eval mode: the default signature's, then what the other signatures add."""
    programs, points = read_graph(graph).programs, dict[str, TensorSpec]()
    for signature in _signatures(programs, desc):
        for name, point in programs[signature]["eval"].points.items():
            points.setdefault(name, TensorSpec(name, name, point.shape, point.dtype))
    return points


def cut(graph: StoredGraph, desc: ModuleDesc, outputs: Sequence[str]) -> tuple[StoredGraph, ModuleDesc]:
    """Of the first signature that has all the outputs."""
    whole = read_graph(graph)
    having = (s for s in _signatures(whole.programs, desc) if _has(whole.programs[s]["eval"], outputs))
    signature = next(having, None)
    if signature is None:
        raise UsageError(f"no one signature computes all of {list(outputs)}", hint="Make a layer for each.")
    modes = whole.programs[signature]
    parts = {mode: _part(modes[mode], outputs) for mode in MODES}
    read = [
        index
        for index in range(len(modes["eval"].body.inputs))
        if any(part.body.inputs[index] in used for part, used in parts.values())
    ]
    programs = {mode: _reading(part, modes[mode], read) for mode, (part, _) in parts.items()}
    tensors = {name for program in programs.values() for name in program.tensors}
    names = {name: internal for name, internal in whole.internal_names.items() if name in tensors}
    points = modes["eval"].points
    specs = Signature(
        inputs=tuple(desc.signatures[signature].inputs[index] for index in read),
        outputs=tuple(TensorSpec(name, name, points[name].shape, points[name].dtype) for name in outputs),
    )
    smaller = write_graph(replace(whole, programs={signature: programs}, internal_names=names))
    return smaller, narrowed(desc, signature, specs, tensors)


def _signatures(programs: Programs, desc: ModuleDesc) -> list[str]:
    check_fit(programs, desc)
    return sorted(desc.signatures, key=lambda name: name != desc.default_signature)


def _has(program: Program, outputs: Sequence[str]) -> bool:
    return all(name in program.points for name in outputs)


def _part(program: Program, outputs: Sequence[str]) -> tuple[Program, set[int]]:
    if _has(program, outputs):
        return ending_at(program, (program.points[name].slot for name in outputs))
    lacking = next(name for name in outputs if name not in program.points)
    empty, used = ending_at(program, ())
    return replace(empty, refusal=program.refusal or f"it computes {lacking!r} only in eval mode"), used


def _reading(part: Program, whole: Program, read: list[int]) -> Program:
    """Without the other inputs. An argument goes with its last tensor, and keeps its form until then."""
    body = replace(part.body, inputs=tuple(part.body.inputs[index] for index in read))
    if whole.takes is None:
        return replace(part, body=body)
    places = {index: Slot(place) for place, index in enumerate(read)}
    takes = {
        name: filled(item, lambda index: places.get(index, ...))
        for name, item in whole.takes.items()
        if not leaves(item) or not places.keys().isdisjoint(leaves(item))
    }
    return replace(part, body=body, takes=takes)
