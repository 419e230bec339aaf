"""A Fluid graph (`__model__` or .pdmodel) as inert data.

Protobuf ends each iteration of a repeated field with an exception, so the short and many are read by `[:]`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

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
        22: "bfloat16",
        23: "complex64",
        24: "complex128",
    }
)
# A variable may have these too, which no operator is asked to make.
STORED_DTYPES: Mapping[int, str] = MappingProxyType(
    {**DTYPES, 32: "float8_e4m3fn", 33: "float8_e5m2", 36: "uint16", 37: "uint32", 38: "uint64"}
)

_UNKNOWN_RELEASE = 2_005_000  # development builds of any age write no version
_CALL_STACK = "op_callstack"
_TENSOR, _TENSOR_LIST = 7, 13
_SCALAR_FIELDS = {0: "i", 1: "f", 2: "s", 6: "b", 8: "block_idx", 9: "l", 15: "float64"}
_LIST_FIELDS = {
    3: "ints",
    4: "floats",
    5: "strings",
    7: "bools",
    10: "blocks_idx",
    11: "longs",
    12: "float64s",
}
_VARIABLE, _VARIABLES, _NUMBER, _NUMBERS = 13, 14, 16, 17
_NUMBER_FIELDS = {1: "b", 2: "i", 3: "r"}

_T = TypeVar("_T")
_Message = TypeVar("_Message", bound=message.Message)


class Variable(NamedTuple):
    """`dtype` is None for what is not a tensor, and -1 in `shape` is a dynamic axis."""

    shape: tuple[int, ...] = ()
    dtype: str | None = None
    lod_level: int = 0
    persistable: bool = False
    is_list: bool = False  # a list of tensors, which starts empty


@dataclass(frozen=True)
class Computed:
    """An attribute whose value the graph computes: one variable holds it, or one holds each item."""

    names: tuple[str, ...]


class Operator(NamedTuple):
    """Slots map to variable names. An attribute of an unknown type is None.

    `release` is the version of Paddle whose conventions it follows, and 0 for those of 1.x.
    """

    type: str
    inputs: Mapping[str, tuple[str, ...]]
    outputs: Mapping[str, tuple[str, ...]]
    attrs: Mapping[str, Any]
    release: int = 0

    @property
    def reads(self) -> list[str]:
        computed = [value.names for value in self.attrs.values() if type(value) is Computed]
        return list(chain(*self.inputs.values(), *computed))


@dataclass(frozen=True)
class Block:
    """`parent` is the index of the enclosing block, and -1 for the first."""

    parent: int
    variables: Mapping[str, Variable]
    ops: tuple[Operator, ...]


@dataclass(frozen=True)
class FluidGraph:
    blocks: tuple[Block, ...]
    version: int = 0  # the writer's: 2004001 is Paddle 2.4.1, and 0 is not known

    @property
    def feeds(self) -> tuple[str, ...]:
        """The names of the inputs, in the caller's order."""
        return self._columns("feed", "Out")

    @property
    def fetches(self) -> tuple[str, ...]:
        return self._columns("fetch", "X")

    def _columns(self, kind: str, slot: str) -> tuple[str, ...]:
        columns: dict[int, str] = {}
        for op in self.blocks[0].ops:
            if op.type == kind:
                column, names = op.attrs.get("col"), {**op.inputs, **op.outputs}.get(slot, ())
                if type(column) is not int or column in columns or len(names) != 1:
                    raise DecodeError(f"a {kind} operator of the graph lacks its variable or its own column")
                if names[0] not in self.blocks[0].variables:
                    raise DecodeError(f"the graph has the {kind} {names[0]!r}, but does not declare it")
                columns[column] = names[0]
        return tuple(columns[column] for column in sorted(columns))


def parse_graph(data: bytes, paddle2: bool = False) -> FluidGraph:
    """Read a serialized ProgramDesc. With `paddle2`, its operators follow the release that wrote it."""
    program = parse_program(data)
    version = parse_writer(data).version.version
    release = (version or _UNKNOWN_RELEASE) if paddle2 else 0
    blocks = tuple(_block(index, block, release) for index, block in enumerate(program.blocks))
    return FluidGraph(blocks, version)


def strip_prefix(data: bytes, prefix: str) -> bytes:
    """Remove `prefix` from every name, and drop the call stacks, which hold the writer's paths."""
    program = parse_program(data)
    drop_call_stacks(program)
    rename(program, lambda name: name.removeprefix(prefix))
    for attr in (attr for block in program.blocks for op in block.ops for attr in op.attrs):
        attr.strings[:] = [_text(text).removeprefix(prefix) for text in attr.strings]
    return program.SerializeToString(deterministic=True)


def rename(program: fluid_pb2.ProgramDesc, new_name: Callable[[str], str]) -> None:
    def rename_all(names: Any) -> None:
        old = names[:]
        if (new := [new_name(_text(name)) for name in old]) != old:
            names[:] = new

    for block in program.blocks:
        variables = _unique([(new_name(_text(each.name)), each) for each in block.vars], "variable")
        for name, variable in variables.items():
            variable.name = name
        for op in block.ops:
            for slot in op.inputs[:] + op.outputs[:]:
                rename_all(slot.arguments)
            for attr in op.attrs[:]:
                if (kind := attr.type) == _VARIABLE:
                    attr.var_name = new_name(_text(attr.var_name))
                elif kind == _VARIABLES:
                    rename_all(attr.vars_name)


def drop_call_stacks(program: fluid_pb2.ProgramDesc) -> None:
    for op in (op for block in program.blocks for op in block.ops):
        if count := [attr.name for attr in op.attrs[:]].count(_CALL_STACK):
            # A sort, because deleting one by one takes quadratic time.
            op.attrs.sort(key=lambda attr: attr.name == _CALL_STACK)
            del op.attrs[-count:]


def parse_writer(data: bytes) -> fluid_pb2.Writer:
    return _parsed(fluid_pb2.Writer, data)


def _parsed(kind: type[_Message], data: bytes) -> _Message:
    try:
        return kind.FromString(data)
    except (message.DecodeError, UnicodeDecodeError) as error:
        raise DecodeError(f"the Fluid graph is cut or damaged ({error})") from error


def parse_program(data: bytes) -> fluid_pb2.ProgramDesc:
    program = _parsed(fluid_pb2.ProgramDesc, data)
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


def _block(index: int, block: fluid_pb2.BlockDesc, release: int) -> Block:
    if block.idx != index or (index and not 0 <= block.parent_idx < index):
        raise DecodeError(f"block {index} of the Fluid graph has a wrong number or parent")
    # A graph repeats few types many times, and their bytes are quicker to get than their fields.
    variable = functools.cache(_variable)
    declared = [(each.name, variable(each.type.SerializeToString(), each.persistable)) for each in block.vars]
    attributes: dict[bytes, tuple[str, Any]] = {}  # the same holds for these
    return Block(
        parent=block.parent_idx if index else -1,
        variables=_unique(declared, "variable"),
        ops=tuple(_operator(op, release, attributes) for op in block.ops),
    )


def _variable(serialized: bytes, persistable: bool) -> Variable:
    declared = fluid_pb2.VarType.FromString(serialized)
    if declared.type != _TENSOR:
        return Variable(persistable=persistable, is_list=declared.type == _TENSOR_LIST)
    return Variable(
        # Fluid's shape inference can multiply a -1, so any negative size is dynamic.
        shape=tuple(max(size, -1) for size in declared.lod_tensor.tensor.dims),
        dtype=STORED_DTYPES.get(declared.lod_tensor.tensor.data_type),
        lod_level=max(declared.lod_tensor.lod_level, 0),
        persistable=persistable,
    )


def _operator(op: fluid_pb2.OpDesc, release: int, known: dict[bytes, tuple[str, Any]]) -> Operator:
    pairs = [
        known.get(key := attr.SerializePartialToString())
        or known.setdefault(key, (attr.name, _attribute(attr)))
        for attr in op.attrs[:]
    ]
    attrs = _unique(pairs, "attribute")
    return Operator(_text(op.type), _slots(op.inputs[:]), _slots(op.outputs[:]), attrs, release)


def _slots(slots: Iterable[fluid_pb2.OpDesc.Slot]) -> Mapping[str, tuple[str, ...]]:
    return _unique([(slot.parameter, tuple(map(_text, slot.arguments[:]))) for slot in slots], "slot")


def _attribute(attr: fluid_pb2.OpDesc.Attr) -> Any:
    kind = attr.type
    if kind in _SCALAR_FIELDS:
        return _text(getattr(attr, _SCALAR_FIELDS[kind]))
    if kind in _LIST_FIELDS:
        return tuple(map(_text, getattr(attr, _LIST_FIELDS[kind])[:]))
    if kind == _VARIABLE:
        return Computed((_text(attr.var_name),))
    if kind == _VARIABLES:
        return Computed(tuple(map(_text, attr.vars_name)))
    if kind == _NUMBER:
        return _number(attr.scalar)
    return tuple(map(_number, attr.scalars)) if kind == _NUMBERS else None


def _number(scalar: fluid_pb2.OpDesc.Scalar) -> Any:
    return getattr(scalar, _NUMBER_FIELDS[scalar.type]) if scalar.type in _NUMBER_FIELDS else None
