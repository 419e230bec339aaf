"""A Fluid graph (`__model__`) as inert data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeVar

from google.protobuf import message

from hubdesc.errors import DecodeError
from hubdesc.wire import fluid_pb2

DTYPES: Mapping[int, str] = MappingProxyType(
    {
        0: "bool",
        1: "int16",
        2: "int32",
        3: "int64",
        4: "float16",
        5: "float32",
        6: "float64",
        20: "uint8",
        21: "int8",
    }
)

_TENSOR = 7
_SCALAR_FIELDS = {0: "i", 1: "f", 2: "s", 6: "b", 8: "block_idx", 9: "l"}
_LIST_FIELDS = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 10: "blocks_idx", 11: "longs"}

_T = TypeVar("_T")


@dataclass(frozen=True)
class Variable:
    """`dtype` is None for what is not a tensor, and -1 in `shape` is a dynamic axis."""

    shape: tuple[int, ...] = ()
    dtype: str | None = None
    lod_level: int = 0
    persistable: bool = False


@dataclass(frozen=True)
class Operator:
    """Slots map to variable names. An attribute of a type that Paddle 1.x lacks is None."""

    type: str
    inputs: Mapping[str, tuple[str, ...]]
    outputs: Mapping[str, tuple[str, ...]]
    attrs: Mapping[str, Any]


@dataclass(frozen=True)
class Block:
    """`parent` is the index of the enclosing block, and -1 for the first."""

    parent: int
    variables: Mapping[str, Variable]
    ops: tuple[Operator, ...]


@dataclass(frozen=True)
class FluidGraph:
    blocks: tuple[Block, ...]


def parse_graph(data: bytes) -> FluidGraph:
    """Read a serialized ProgramDesc."""
    return FluidGraph(tuple(_block(index, block) for index, block in enumerate(_parse(data).blocks)))


def strip_prefix(data: bytes, prefix: str) -> bytes:
    """Remove `prefix` from every name, and drop the call stacks, which hold the writer's paths."""

    def stripped(names: Iterable[str]) -> list[str]:
        return [_text(name).removeprefix(prefix) for name in names]

    program = _parse(data)
    for block in program.blocks:
        names = stripped(variable.name for variable in block.vars)
        _unique([(name, None) for name in names], "variable")
        for variable, name in zip(block.vars, names, strict=True):
            variable.name = name
        for op in block.ops:
            for slot in (*op.inputs, *op.outputs):
                slot.arguments[:] = stripped(slot.arguments)
            # A sort, because deleting one by one takes quadratic time.
            op.attrs.sort(key=_is_call_stack)
            del op.attrs[len(op.attrs) - sum(map(_is_call_stack, op.attrs)) :]
            for attr in op.attrs:
                attr.strings[:] = stripped(attr.strings)
    return program.SerializeToString(deterministic=True)


def with_attributes(data: bytes, changes: Mapping[tuple[int, int], Mapping[str, float | str]]) -> bytes:
    """Set attributes of the operators at the given places: a block's index, and an index within it."""
    program = _parse(data)
    for (block, index), values in changes.items():
        attrs = program.blocks[block].ops[index].attrs
        for name, value in values.items():
            attr = next((attr for attr in attrs if attr.name == name), None) or attrs.add()
            typed: dict[str, Any] = (
                {"type": 2, "s": value} if isinstance(value, str) else {"type": 1, "f": value}
            )
            attr.CopyFrom(fluid_pb2.OpDesc.Attr(name=name, **typed))
    return program.SerializeToString(deterministic=True)


def _is_call_stack(attr: fluid_pb2.OpDesc.Attr) -> bool:
    return attr.name == "op_callstack"


def _parse(data: bytes) -> fluid_pb2.ProgramDesc:
    try:
        program = fluid_pb2.ProgramDesc.FromString(data)
    except (message.DecodeError, UnicodeDecodeError) as error:
        raise DecodeError(f"the Fluid graph is cut or damaged ({error})") from error
    if not program.blocks:
        raise DecodeError("the Fluid graph has no blocks")
    return program


def _text(value: str | bytes) -> str:
    # proto2 hands back bytes where a string is not UTF-8.
    if isinstance(value, bytes):
        raise DecodeError(f"the Fluid graph holds text that is not UTF-8: {value[:60]!r}")
    return value


def _unique(pairs: list[tuple[str, _T]], kind: str) -> Mapping[str, _T]:
    entries = {_text(name): value for name, value in pairs}
    if len(entries) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise DecodeError(f"the Fluid graph declares the {kind} {name!r} twice")
    return MappingProxyType(entries)


def _block(index: int, block: fluid_pb2.BlockDesc) -> Block:
    if block.idx != index or (index and not 0 <= block.parent_idx < index):
        raise DecodeError(f"block {index} of the Fluid graph has a wrong number or parent")
    return Block(
        parent=block.parent_idx if index else -1,
        variables=_unique([(variable.name, _variable(variable)) for variable in block.vars], "variable"),
        ops=tuple(map(_operator, block.ops)),
    )


def _variable(variable: fluid_pb2.VarDesc) -> Variable:
    if variable.type.type != _TENSOR:
        return Variable(persistable=variable.persistable)
    declared = variable.type.lod_tensor
    return Variable(
        # Fluid's shape inference can multiply a -1, so any negative size is dynamic.
        shape=tuple(max(size, -1) for size in declared.tensor.dims),
        dtype=DTYPES.get(declared.tensor.data_type),
        lod_level=max(declared.lod_level, 0),
        persistable=variable.persistable,
    )


def _operator(op: fluid_pb2.OpDesc) -> Operator:
    return Operator(
        type=_text(op.type),
        inputs=_slots(op.inputs),
        outputs=_slots(op.outputs),
        attrs=_unique([(attr.name, _attribute(attr)) for attr in op.attrs], "attribute"),
    )


def _slots(slots: Iterable[fluid_pb2.OpDesc.Slot]) -> Mapping[str, tuple[str, ...]]:
    return _unique([(slot.parameter, tuple(map(_text, slot.arguments))) for slot in slots], "slot")


def _attribute(attr: fluid_pb2.OpDesc.Attr) -> Any:
    if attr.type in _LIST_FIELDS:
        return tuple(map(_text, getattr(attr, _LIST_FIELDS[attr.type])))
    if attr.type in _SCALAR_FIELDS:
        return _text(getattr(attr, _SCALAR_FIELDS[attr.type]))
    return None
