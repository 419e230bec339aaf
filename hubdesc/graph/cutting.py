"""The inner values of a graph, and the part of the graph that ends at some of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec, stored_tensors
from hubdesc.errors import MissingKeyError, UsageError, suggest
from hubdesc.graph.program import ALL_INPUTS, MODES, Graph, Program, Slot, filled, leaves, slots_filled
from hubdesc.graph.pruning import ending_at
from hubdesc.graph.reading import default_signature, inputs_of


def cut_points(graph: Graph, desc: ModuleDesc) -> dict[str, TensorSpec]:
    """The inner values that a layer can return, in the running order of eval mode."""
    points: dict[str, TensorSpec] = {}
    for signature in sorted(_signatures(graph, desc), key=lambda name: name != ALL_INPUTS):
        for name, point in graph.programs[signature]["eval"].points.items():
            points.setdefault(name, TensorSpec(name, name, point.shape, point.dtype))
    return points


def cut(graph: Graph, desc: ModuleDesc, outputs: str | Iterable[str]) -> tuple[Graph, ModuleDesc]:
    """A graph that returns these cut points, and a descriptor with only the inputs and tensors for it."""
    points = cut_points(graph, desc)
    names = _checked(outputs, points)
    source = next((s for s in _signatures(graph, desc) if _has(graph.programs[s]["eval"], names)), None)
    if source is None:
        raise UsageError(f"no one signature computes all of {names}", hint="Make a layer for each.")
    modes = graph.programs[source]
    parts = {mode: _part(modes[mode], names) for mode in MODES}
    read = [
        index
        for index in range(len(modes["eval"].body.inputs))
        if any(part.body.inputs[index] in used for part, used in parts.values())
    ]
    programs = {mode: _reading(part, modes[mode], read) for mode, (part, _) in parts.items()}
    inputs, own = inputs_of(desc, source), modes["eval"].points
    specs = Signature(
        inputs=tuple(inputs[index] for index in read),
        outputs=tuple(TensorSpec(name, name, own[name].shape, own[name].dtype) for name in names),
    )
    signature = default_signature(desc) if graph.is_export else source
    smaller = _narrowed(desc, signature, specs, programs.values())
    internal_names = {name: each for name, each in graph.internal_names.items() if name in smaller.params}
    return replace(graph, programs={signature: programs}, internal_names=internal_names), smaller


def _signatures(graph: Graph, desc: ModuleDesc) -> list[str]:
    """The default first."""
    names = sorted(desc.signatures, key=lambda name: name != default_signature(desc))
    joint = graph.programs.get(ALL_INPUTS, {}).values()
    fits = joint and all(len(each.body.inputs) == len(inputs_of(desc, ALL_INPUTS)) for each in joint)
    return [*names, ALL_INPUTS] if fits else names


def _checked(outputs: str | Iterable[str], points: Mapping[str, TensorSpec]) -> list[str]:
    is_listed = isinstance(outputs, Iterable) and not isinstance(outputs, str | set | frozenset)
    given = list(outputs) if is_listed else [outputs]
    names = [name for name in given if isinstance(name, str)]
    if not given or len(names) < len(given):
        raise UsageError(f"outputs must be the name of a cut point, or a list of them, not {outputs!r}")
    for name in names:
        if name not in points:
            raise MissingKeyError(f"the graph has no cut point {name!r}", hint=_other_points(name, points))
    return names


def _other_points(name: str, points: Mapping[str, TensorSpec]) -> str:
    if not points:
        return "It records none. To get them, save the model again from its class, with input_spec=."
    if parts := [point for point in points if point.startswith(f"{name}:")]:
        return f"That sublayer returns several tensors: {parts}."
    return f"{suggest(name, points) or ''} Module.cut_points and `hubdesc inspect --graph` list them.".strip()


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


def _narrowed(desc: ModuleDesc, name: str, signature: Signature, programs: Collection[Program]) -> ModuleDesc:
    """With one signature, only what the programs use under any name, and nothing of a training run."""
    firsts = {desc.ties.get(tensor, tensor) for program in programs for tensor in program.tensors}
    kept = {each for each in (*stored_tensors(desc), *desc.ties) if desc.ties.get(each, each) in firsts}
    kept.update(spec.name for spec in signature.inputs)
    for program in programs:
        kept.update(program.variables[slot] for slot in slots_filled(program) & program.variables.keys())
    return replace(
        desc,
        params={key: spec for key, spec in desc.params.items() if desc.ties.get(key, key) in firsts},
        variables={
            key: spec
            for key, spec in desc.variables.items()
            if desc.ties.get(key, key) in firsts or (key in kept and spec.shape is None)
        },
        ties={alias: first for alias, first in desc.ties.items() if first in firsts},
        internal_names={key: each for key, each in desc.internal_names.items() if key in kept},
        signatures={name: signature},
        default_signature=name,
        optimizer=None,
        optimizers={},
        state={},
    )
