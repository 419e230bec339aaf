"""Programs to and from the JSON of a stored graph. Reading checks everything that needs no Paddle."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from types import NoneType
from typing import Any, TypeVar

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.errors import DecodeError, VersionError
from hubdesc.programs.pir.operators import OPERATORS, Kind
from hubdesc.programs.pir.program import MODES, Argument, Block, Program, Programs, Slot, Step, slots_in

FORMAT = "pir"
PART = "graph.json"
MAX_BLOCK_DEPTH = 32
DTYPES = frozenset(
    {"bool", "uint8", "int8", "int16", "int32", "int64"}
    | {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
)

_VERSION = 1
_NON_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
_T = TypeVar("_T")


def write_programs(programs: Programs) -> StoredGraph:
    distinct: list[Any] = []  # most models have the same program in both modes
    signatures: dict[str, dict[str, int]] = {}
    for signature, modes in programs.items():
        for mode in MODES:
            program = modes[mode]
            fields = {"tensors": dict(program.tensors), "updates": dict(program.updates)}
            text = _compact({**fields, "body": _block_fields(program.body)})
            if text not in distinct:
                distinct.append(text)
            signatures.setdefault(signature, {})[mode] = distinct.index(text)
    document = {"version": _VERSION, "signatures": signatures, "programs": list(map(json.loads, distinct))}
    return StoredGraph(format=FORMAT, parts={PART: _compact(document).encode()})


def _compact(fields: Any) -> str:
    return json.dumps(fields, separators=(",", ":"), allow_nan=False)


def _block_fields(block: Block) -> dict[str, Any]:
    return {"in": block.inputs, "steps": list(map(_step_fields, block.steps)), "out": block.outputs}


def _step_fields(step: Step) -> dict[str, Any]:
    arguments = {name: _argument_field(argument) for name, argument in step.arguments.items()}
    fields = {"op": step.operator, "args": arguments, "out": step.results}
    return {**fields, "blocks": list(map(_block_fields, step.blocks))} if step.blocks else fields


def _argument_field(argument: Argument) -> Any:
    if isinstance(argument, Slot):
        return {"slot": argument.index}
    if isinstance(argument, tuple):
        return list(map(_argument_field, argument))
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"float": repr(argument)}
    return argument


def read_programs(graph: StoredGraph) -> Programs:
    """Operators outside the table are kept, so that all of them can be reported together."""
    if set(graph.parts) != {PART}:
        raise _malformed("the graph", f"has the files {sorted(graph.parts)}, not just {PART}")
    try:
        document = json.loads(graph.parts[PART].decode())
    except (ValueError, RecursionError) as error:
        raise _malformed("the graph", f"is not JSON ({error})") from error
    version = _typed(_typed(document, dict, "the graph").get("version"), int, "version")
    if version > _VERSION:
        raise VersionError(
            f"the graph has version {version}, and this hubdesc reads version {_VERSION}",
            file=PART,
            hint="Upgrade hubdesc.",
        )
    if version != _VERSION:
        raise _malformed("version", f"is {version}")
    _, signatures, listed = _fields(document, ("version", "signatures", "programs"), "the graph")
    distinct = [_program(item, f"programs[{i}]") for i, item in enumerate(_typed(listed, list, "programs"))]
    programs: dict[str, dict[str, Program]] = {}
    for signature, modes in _typed(signatures, dict, "signatures").items():
        where = f"signatures[{signature!r}]"
        for mode, index in zip(MODES, _fields(modes, MODES, where), strict=True):
            if not 0 <= _typed(index, int, where) < len(distinct):
                raise _malformed(where, f"refers to program {index}, which does not exist")
            programs.setdefault(signature, {})[mode] = distinct[index]
    return programs


def _malformed(where: str, problem: str) -> DecodeError:
    return DecodeError(f"{where} {problem}", file=PART, hint="Save the module again from its model.")


def _typed(value: object, expected: type[_T], where: str) -> _T:
    if type(value) is not expected:
        raise _malformed(where, f"must be of type {expected.__name__}, not {type(value).__name__}")
    return value


def _fields(value: object, names: tuple[str, ...], where: str) -> list[Any]:
    found = _typed(value, dict, where)
    if set(found) != set(names):
        raise _malformed(where, f"must have the fields {sorted(names)}, not {sorted(found)}")
    return [found[name] for name in names]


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
    tensors, updates, body = _fields(value, ("tensors", "updates", "body"), where)
    scope = _Scope()
    scope.fill(list(_typed(tensors, dict, f"{where}.tensors").values()), f"{where}.tensors")
    block = _block(body, scope, f"{where}.body", depth=0)
    scope.read(list(_typed(updates, dict, f"{where}.updates").values()), f"{where}.updates")
    if unread := sorted(set(updates) - set(tensors)):
        raise _malformed(f"{where}.updates", f"writes {unread}, which are not among its tensors")
    return Program(block, tensors, updates)


def _block(value: object, scope: _Scope, where: str, depth: int) -> Block:
    if depth > MAX_BLOCK_DEPTH:
        raise _malformed(where, f"is nested more than {MAX_BLOCK_DEPTH} deep")
    inputs, steps, outputs = _fields(value, ("in", "steps", "out"), where)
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
    operator, named, results, inner = _fields(
        {"blocks": [], **_typed(value, dict, where)}, ("op", "args", "out", "blocks"), where
    )
    _typed(operator, str, f"{where}.op")
    arguments = {
        name: _argument(item, f"{where}.args[{name!r}]") for name, item in _typed(named, dict, where).items()
    }
    scope.read(list(slots_in(arguments.values())), where)
    blocks = tuple(
        _block(block, scope, f"{where}.blocks[{i}]", depth + 1)
        for i, block in enumerate(_typed(inner, list, f"{where}.blocks"))
    )
    step = Step(operator, arguments, scope.fill(results, f"{where}.out"), blocks)
    if operator in OPERATORS:
        _check_arguments(arguments, OPERATORS[operator], f"{where} ({operator})")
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


def _check_arguments(arguments: Mapping[str, Argument], kinds: Mapping[str, Kind], where: str) -> None:
    stored = tuple(name for name, kind in kinds.items() if kind is not Kind.PLACE)
    for name, argument in zip(stored, _fields(arguments, stored, where), strict=True):
        if not is_of_kind(argument, kinds[name]):
            expected = kinds[name].name.lower().replace("_", " ")
            raise _malformed(where, f"has a wrong {name!r}: expected {expected}")
    if isinstance(count := arguments.get("num"), int) and count < 0:  # aborts Paddle
        raise _malformed(where, f"cannot have {count} results")


# The types of an argument that is no list, and of the items of one that is. A slot may hold a list.
_ALLOWED: Mapping[Kind, tuple[set[type], set[type]]] = {
    Kind.TENSOR: ({Slot}, set()),
    Kind.OPTIONAL_TENSOR: ({Slot, NoneType}, set()),
    Kind.TENSORS: ({Slot}, {Slot}),
    Kind.OPTIONAL_TENSORS: ({Slot, NoneType}, {Slot}),
    Kind.BOOL: ({bool}, set()),
    Kind.INT: ({int}, set()),
    Kind.FLOAT: ({float}, set()),
    Kind.TEXT: ({str}, set()),
    Kind.INTS: (set(), {int}),
    Kind.FLOATS: (set(), {bool, int, float}),
    Kind.NUMBER_OR_TENSOR: ({bool, int, float, Slot}, set()),
    Kind.INTS_OR_TENSORS: ({Slot}, {int, Slot}),
}


def is_of_kind(argument: Argument, kind: Kind) -> bool:
    if kind is Kind.DTYPE:
        return argument is None or argument in DTYPES
    single, in_list = _ALLOWED[kind]
    if isinstance(argument, tuple):
        return bool(in_list) and set(map(type, argument)) <= in_list
    return type(argument) in single
