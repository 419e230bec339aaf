"""A graph to and from its stored form, graph.json. Reading checks everything that needs no Paddle."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.errors import DecodeError, VersionError
from hubdesc.graph.operators import DTYPES, OPERATORS
from hubdesc.graph.program import (
    MAX_BLOCK_DEPTH,
    MODES,
    Argument,
    Block,
    Graph,
    Point,
    Program,
    Slot,
    Step,
    Structure,
    Type,
    leaves,
    slots_filled,
    slots_in,
)
from hubdesc.old.graphs import upgraded
from hubdesc.values.object_spec import is_text

FORMAT, PART = "pir", "graph.json"

_VERSION = 3
_MAX_STRUCTURE_DEPTH = 32
_NON_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}

_T = TypeVar("_T")


def write_graph(graph: Graph) -> StoredGraph:
    distinct: dict[str, tuple[int, Any]] = {}  # most models have the same program in both modes
    signatures: dict[str, dict[str, int]] = {}
    for signature, modes in graph.programs.items():
        for mode in MODES:
            fields = _program_fields(modes[mode])
            index, _ = distinct.setdefault(_compact(fields), (len(distinct), fields))
            signatures.setdefault(signature, {})[mode] = index
    document = {
        "version": _VERSION,
        "signatures": signatures,
        "programs": [fields for _, fields in distinct.values()],
        **_given(internal_names=dict(graph.internal_names), is_export=graph.is_export),
    }
    return StoredGraph(FORMAT, {PART: _compact(document).encode()}, _VERSION)


def _compact(fields: Any) -> str:
    return json.dumps(fields, separators=(",", ":"), allow_nan=False)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: field for name, field in fields.items() if field}


def _program_fields(program: Program) -> dict[str, Any]:
    slots, by_type = slots_filled(program), dict[Type, list[int]]()
    for slot in sorted(slots & program.types.keys()):
        by_type.setdefault(program.types[slot], []).append(slot)
    fields = {
        "tensors": dict(program.tensors),
        "updates": dict(program.updates),
        "body": _block_fields(program.body),
        **_given(
            points={name: point._asdict() for name, point in program.points.items()},
            types=[{**each._asdict(), "slots": typed} for each, typed in by_type.items() if each != Type()],
            variables=[pair for pair in program.variables.items() if pair[0] in slots],
            ragged=[pair for pair in program.ragged.items() if pair[0] in slots],
            returns=_structure_field(program.returns),
            refusal=program.refusal,
        ),
    }
    if program.takes is not None:
        fields["takes"] = {name: _structure_field(item) for name, item in program.takes.items()}
    return fields


def _block_fields(block: Block) -> dict[str, Any]:
    return {"in": block.inputs, "steps": list(map(_step_fields, block.steps)), "out": block.outputs}


def _step_fields(step: Step) -> dict[str, Any]:
    arguments = {name: _argument_field(argument) for name, argument in step.arguments.items()}
    others = _given(blocks=list(map(_block_fields, step.blocks)), source=step.source)
    return {"op": step.operator, "args": arguments, "out": step.results, **others}


def _argument_field(argument: Argument) -> Any:
    if isinstance(argument, Slot):
        return {"slot": argument.index}
    if isinstance(argument, tuple):
        return list(map(_argument_field, argument))
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"float": repr(float(argument))}
    return argument


def _structure_field(structure: Structure) -> Any:
    if isinstance(structure, dict):
        return {"dict": [[key, _structure_field(item)] for key, item in structure.items()]}
    if isinstance(structure, list | tuple):
        return {"list" if isinstance(structure, list) else "tuple": list(map(_structure_field, structure))}
    return {"unread": []} if structure is ... else _argument_field(structure)


def read_stored(graph: StoredGraph) -> Graph:
    """An operator outside the table becomes an `unsupported` step, so that all can be reported together."""
    _, signatures, listed, names, is_export = _fields(
        _document(graph), "the graph", "version signatures programs", internal_names={}, is_export=False
    )
    distinct = [_program(item, f"programs[{i}]") for i, item in enumerate(_typed(listed, list, "programs"))]
    programs: dict[str, dict[str, Program]] = {}
    for signature, modes in _typed(signatures, dict, "signatures").items():
        where = f"signatures[{signature!r}]"
        for mode, index in zip(MODES, _fields(modes, where, " ".join(MODES)), strict=True):
            if not 0 <= _typed(index, int, where) < len(distinct):
                raise _malformed(where, f"refers to program {index}, which does not exist")
            programs.setdefault(signature, {})[mode] = distinct[index]
    if not all(map(is_text, _typed(names, dict, "internal_names").values())):
        raise _malformed("internal_names", "must hold text")
    return Graph(programs, names, _typed(is_export, bool, "is_export"))


def _document(graph: StoredGraph) -> dict[str, Any]:
    if set(graph.parts) != {PART}:
        raise _malformed("the graph", f"has the files {sorted(graph.parts)}, not just {PART}")
    try:
        document = _typed(json.loads(graph.parts[PART].decode()), dict, "the graph")
    except (ValueError, RecursionError) as error:
        raise _malformed("the graph", f"is not JSON ({error})") from error
    version = _typed(document.get("version"), int, "version")
    if version > _VERSION:
        raise VersionError(
            f"the graph has version {version}, and this hubdesc reads up to version {_VERSION}",
            file=PART,
            hint="Upgrade hubdesc.",
        )
    if version < 1:
        raise _malformed("version", f"is {version}")
    try:
        return document if version == _VERSION else upgraded(document)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise _malformed("the graph", f"has malformed programs or notes ({error!r})") from error


class _Scope:
    """The slots that a step may read, and all that the program has filled so far."""

    def __init__(self) -> None:
        self.readable: set[int] = set()
        self.filled: set[int] = set()

    def fill(self, slots: object, where: str) -> tuple[int, ...]:
        for slot in (listed := _typed(slots, list, where)):
            if _typed(slot, int, where) < 0 or slot in self.filled:
                raise _malformed(where, f"fills slot {slot}, which is negative or already filled")
            self.filled.add(slot)
            self.readable.add(slot)
        return tuple(listed)

    def read(self, slots: object, where: str) -> tuple[int, ...]:
        for slot in (listed := _typed(slots, list, where)):
            if _typed(slot, int, where) not in self.readable:
                raise _malformed(where, f"reads slot {slot}, which is not filled at that point")
        return tuple(listed)


def _program(value: object, where: str) -> Program:
    notes: dict[str, Any] = {"points": {}, "types": [], "variables": [], "ragged": []}
    tensors, updates, body, points, types, variables, ragged, takes, returns, refusal = _fields(
        value, where, "tensors updates body", **notes, takes=None, returns=None, refusal=""
    )
    scope = _Scope()
    scope.fill(list(_typed(tensors, dict, f"{where}.tensors").values()), f"{where}.tensors")
    block = _block(body, scope, f"{where}.body", depth=0)
    scope.read(list(_typed(updates, dict, f"{where}.updates").values()), f"{where}.updates")
    if unread := sorted(set(updates) - set(tensors)):
        raise _malformed(f"{where}.updates", f"writes {unread}, which are not among its tensors")
    if takes is not None:
        takes = {name: _structure(item, "takes") for name, item in _typed(takes, dict, "takes").items()}
        if sorted(leaves(list(takes.values()))) != list(range(len(block.inputs))):
            raise _malformed("takes", "must hold each input once")
    returns = _structure(returns, "returns")
    if not all(0 <= index < len(block.outputs) for index in leaves(returns)):
        raise _malformed("returns", "refers to an output that does not exist")
    return Program(
        block,
        tensors,
        updates,
        points={name: _point(name, item, scope) for name, item in _typed(points, dict, "points").items()},
        types=_types(types),
        variables=_by_slot(variables, str, "variables"),
        ragged=_by_slot(ragged, bool, "ragged"),
        takes=takes,
        returns=returns,
        refusal=_typed(refusal, str, "refusal"),
    )


def _block(value: object, scope: _Scope, where: str, depth: int) -> Block:
    if depth > MAX_BLOCK_DEPTH:
        raise _malformed(where, f"is nested more than {MAX_BLOCK_DEPTH} deep")
    inputs, steps, outputs = _fields(value, where, "in steps out")
    block = Block(
        scope.fill(inputs, f"{where}.in"),
        tuple(
            _step(step, scope, f"{where}.steps[{i}]", depth)
            for i, step in enumerate(_typed(steps, list, f"{where}.steps"))
        ),
        scope.read(outputs, f"{where}.out"),
    )
    if depth:
        scope.readable.difference_update(block.inputs, *(step.results for step in block.steps))
    return block


def _step(value: object, scope: _Scope, where: str, depth: int) -> Step:
    operator, named, results, inner, source = _fields(value, where, "op args out", blocks=[], source="")
    arguments = {
        name: _argument(item, f"{where}.args[{name!r}]") for name, item in _typed(named, dict, where).items()
    }
    read = scope.read(list(slots_in(arguments.values())), where)
    blocks = tuple(
        _block(block, scope, f"{where}.blocks[{i}]", depth + 1)
        for i, block in enumerate(_typed(inner, list, f"{where}.blocks"))
    )
    # Of an operator that it did not know, a writer kept the operands alone.
    if _typed(operator, str, f"{where}.op") not in OPERATORS or list(arguments) == ["operands"]:
        operator, arguments, blocks = (
            "unsupported",
            {"feature": operator, "operands": tuple(map(Slot, read))},
            (),
        )
    step = Step(operator, arguments, scope.fill(results, f"{where}.out"), blocks, _typed(source, str, where))
    if misfit := OPERATORS[operator].misfit(arguments):
        raise _malformed(f"{where} ({operator})", misfit)
    if isinstance(count := arguments.get("num"), int) and count < 0:  # aborts Paddle
        raise _malformed(f"{where} ({operator})", f"cannot have {count} results")
    if [(len(block.inputs), len(block.outputs)) for block in blocks] != _block_sizes(step):
        raise _malformed(f"{where} ({operator})", "has blocks that do not fit its arguments and results")
    return step


def _block_sizes(step: Step) -> list[tuple[int, int]] | None:
    """How many inputs and outputs each block of a step must have."""
    count = len(step.results)
    if step.operator == "while":
        carried = step.arguments["carried"]
        return [(count, count + 1)] if isinstance(carried, tuple) and len(carried) == count else None
    return [(0, count)] * 2 if step.operator == "if" else []


def _argument(value: Any, where: str, in_list: bool = False) -> Argument:
    if isinstance(value, list) and not in_list:
        return tuple(_argument(item, where, in_list=True) for item in value)
    if isinstance(value, dict) and list(value) == ["slot"]:
        return Slot(_typed(value["slot"], int, where))
    if isinstance(value, dict) and list(value) == ["float"] and str(value["float"]) in _NON_FINITE:
        return _NON_FINITE[value["float"]]
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise _malformed(where, "does not fit in 64 bits")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise _malformed(where, "is not a literal, a slot or a flat list of them")


def _point(name: str, value: object, scope: _Scope) -> Point:
    where = f"points[{name!r}]"
    slot, shape, dtype = _fields(value, where, " ".join(Point._fields))
    if _typed(slot, int, where) not in scope.readable:
        raise _malformed(where, f"is slot {slot}, which the outermost block does not fill")
    found = _type(shape, dtype, where)
    if found.shape is None or found.dtype is None or not is_text(name):
        raise _malformed(where, "has a wrong name, shape or dtype")
    return Point(slot, found.shape, found.dtype)


def _types(value: object) -> dict[int, Type]:
    types: dict[int, Type] = {}
    for item in _typed(value, list, "types"):
        shape, dtype, slots = _fields(item, "types", "shape dtype slots")
        found = _type(shape, dtype, "types")
        types |= {_typed(slot, int, "types"): found for slot in _typed(slots, list, "types")}
    return types


def _type(shape: Any, dtype: Any, where: str) -> Type:
    sizes = None if shape is None else tuple(_typed(size, int, where) for size in _typed(shape, list, where))
    is_dtype = dtype is None or _typed(dtype, str, where) in DTYPES | SAFETENSORS_CODES.keys()
    if not is_dtype or not all(-1 <= size < 2**63 for size in sizes or ()):
        raise _malformed(where, "has a wrong name, shape or dtype")
    return Type(sizes, dtype)


def _by_slot(value: object, expected: type[_T], where: str) -> dict[int, _T]:
    pairs = [_typed(pair, list, where) for pair in _typed(value, list, where)]
    if any(len(pair) != 2 for pair in pairs):
        raise _malformed(where, "must be pairs of a slot and a value")
    return {_typed(slot, int, where): _typed(item, expected, where) for slot, item in pairs}


def _structure(value: Any, where: str, depth: int = 0) -> Structure:
    if depth > _MAX_STRUCTURE_DEPTH:
        raise _malformed(where, f"is nested more than {_MAX_STRUCTURE_DEPTH} deep")
    match value:
        case {"list": list(items)}:
            return [_structure(item, where, depth + 1) for item in items]
        case {"tuple": list(items)}:
            return tuple(_structure(item, where, depth + 1) for item in items)
        case {"dict": list(pairs)}:
            if not all(type(p) is list and len(p) == 2 and isinstance(p[0], str | int) for p in pairs):
                raise _malformed(where, "has a dict that is not pairs of a key and a value")
            return {key: _structure(item, where, depth + 1) for key, item in pairs}
        case {"unread": []}:
            return ...
    return _argument(value, where, in_list=True)


def _fields(value: object, where: str, required: str, /, **defaults: Any) -> list[Any]:
    found: Mapping[str, Any] = {**defaults, **_typed(value, dict, where)}
    names = [*required.split(), *defaults]
    if found.keys() != set(names):
        raise _malformed(where, f"must have the fields {sorted(names)}, not {sorted(found)}")
    return [found[name] for name in names]


def _typed(value: object, expected: type[_T], where: str) -> _T:
    if type(value) is not expected:
        raise _malformed(where, f"must be of type {expected.__name__}, not {type(value).__name__}")
    return value


def _malformed(where: str, problem: str) -> DecodeError:
    return DecodeError(f"{where} {problem}", file=PART, hint="Save the module again from its model.")
