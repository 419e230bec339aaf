"""The inner values of a graph, and the part of the graph that ends at some of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec, stored_tensors
from hubdesc.errors import MissingKeyError, UsageError, suggest
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.program import ALL_INPUTS, MODES, Block, Graph, Program, Slot, filled, leaves, slots_filled
from hubdesc.graph.pruning import ending_at
from hubdesc.graph.reading import default_signature, inputs_of

Names = str | Iterable[str]


def cut_points(graph: Graph, desc: ModuleDesc) -> dict[str, TensorSpec]:
    """The inner values that a layer can return, in the running order of eval mode."""
    points: dict[str, TensorSpec] = {}
    for signature in sorted(_signatures(graph, desc), key=lambda name: name != ALL_INPUTS):
        for name, point in graph.programs[signature]["eval"].points.items():
            points.setdefault(name, TensorSpec(name, name, point.shape, point.dtype))
    return points


def cut(
    graph: Graph, desc: ModuleDesc, outputs: Names | None, inputs: Names | None = None
) -> tuple[Graph, ModuleDesc]:
    """A graph between these cut points, and a descriptor with only the inputs and tensors for it.

    It takes the cut points in `inputs`, and then those of the model's own inputs that it still needs.
    """
    points = cut_points(graph, desc)
    starts = [] if inputs is None else _checked("inputs", inputs, points)
    ends = [] if outputs is None else _checked("outputs", outputs, points)
    names, candidates = [*starts, *ends], _signatures(graph, desc)[: None if ends else len(desc.signatures)]
    source = next((s for s in candidates if _has(graph.programs[s]["eval"], names)), None)
    if source is None:
        raise UsageError(f"no one entry point computes all of {names}", hint="Make a layer for each.")
    whole = graph.programs[source]
    own = {n: TensorSpec(n, n, point.shape, point.dtype) for n, point in whole["eval"].points.items()}
    modes = {mode: _starting_at(whole[mode], starts) for mode in MODES}
    parts = {mode: _part(modes[mode], starts, ends) for mode in MODES}
    read = [
        index
        for index in range(len(modes["eval"].body.inputs))
        if any(part.body.inputs[index] in used for part, used in parts.values())
    ]
    if unread := [name for index, name in enumerate(starts) if index not in read]:
        raise UsageError(
            f"the outputs do not depend on the inputs {unread}",
            hint="Give each cut point once, before the outputs and not before the other inputs.",
        )
    programs = {mode: _reading(part, modes[mode], read) for mode, (part, _) in parts.items()}
    taken = (*map(own.__getitem__, starts), *inputs_of(desc, source))
    specs = Signature(
        inputs=tuple(taken[index] for index in read),
        outputs=tuple(map(own.__getitem__, ends)) or desc.signatures[source].outputs,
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


def _checked(argument: str, outputs: Names, points: Mapping[str, TensorSpec]) -> list[str]:
    is_listed = isinstance(outputs, Iterable) and not isinstance(outputs, str | set | frozenset)
    given = list(outputs) if is_listed else [outputs]
    names = [name for name in given if isinstance(name, str)]
    if not given or len(names) < len(given):
        raise UsageError(f"{argument} must be the name of a cut point, or a list of them, not {outputs!r}")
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


def _starting_at(program: Program, starts: Sequence[str]) -> Program:
    """With these cut points as its first inputs. The steps that computed them now fill unread slots."""
    if not starts:
        return program
    fresh, known = fresh_slots(program), program.points
    slots: list[int] = []
    for name in starts:  # two names may stand for one value
        slots.append(known[name].slot if name in known and known[name].slot not in slots else next(fresh))
    moved = {slot: next(fresh) for slot in slots}
    steps = (
        replace(s, results=tuple(moved.get(slot, slot) for slot in s.results)) for s in program.body.steps
    )
    own = (moved.get(slot, slot) for slot in program.body.inputs)
    return replace(
        program,
        body=Block((*slots, *own), tuple(steps), program.body.outputs),
        ragged={**program.ragged, **dict.fromkeys(slots if program.ragged else (), False)},
        takes=None,
    )


def _part(program: Program, starts: Sequence[str], ends: Sequence[str]) -> tuple[Program, set[int]]:
    """Without `ends`, it ends where the program does."""
    lacking = next((name for name in (*starts, *ends) if name not in program.points), None)
    if lacking or (program.refusal and not ends):
        empty, used = ending_at(program, ())
        return replace(empty, refusal=program.refusal or f"it computes {lacking!r} only in eval mode"), used
    if ends:
        return ending_at(program, (program.points[name].slot for name in ends))
    part, used = ending_at(program, program.body.outputs)
    return replace(part, returns=program.returns), used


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
        kept.update(program.points)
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
