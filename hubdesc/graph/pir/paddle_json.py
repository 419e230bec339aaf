"""The .json graph that Paddle 3 exports, read without Paddle."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from hubdesc.errors import ChecksumError, DecodeError, VersionError
from hubdesc.graph.pir.source import Operation, Region, Value, all_operations
from hubdesc.graph.program import MAX_BLOCK_DEPTH
from hubdesc.values.object_spec import is_text

# They differ in the widths of attributes, and in one attribute that the lowering supplies.
_VERSIONS = range(1, 5)
_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_ELEMENT_TYPES = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    "0.t_i8": "int8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_f8e4m3fn": "float8_e4m3fn",
    "0.t_f8e5m2": "float8_e5m2",
    "0.t_bf16": "bfloat16",
    "0.t_f16": "float16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
}
_PLAIN_ATTRIBUTES: Mapping[str, type] = {
    "0.a_bool": bool,
    "0.a_i32": int,
    "0.a_i64": int,
    "0.a_index": int,
    "0.a_f32": float,
    "0.a_f64": float,
    "0.a_str": str,
    "1.a_layout": str,
}
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("base_code"|"program"\s*:\s*\{\s*"regions")')
_FEEDS = ("pd_op.data", "pd_op.feed")
_T = TypeVar("_T")


@dataclass(frozen=True)
class JsonGraph:
    """`trainable` has the flags of the `stored` tensors; of a file without flags, only the statistics'."""

    region: Region
    inputs: Mapping[str, Value]
    outputs: tuple[tuple[str, Value], ...]
    stored: Mapping[str, Value]
    trainable: Mapping[str, bool]
    release: int  # of Paddle, as a .pdmodel stores it

    @property
    def is_training_program(self) -> bool:
        return any(op.name.rstrip("_").endswith("_grad") for op in all_operations([self.region]))


def is_paddle_json(start: bytes) -> bool:
    """Whether a file's first bytes are those of such a graph, also after an editor has formatted it."""
    return bool(_START.match(start))


def parse_json(data: bytes) -> JsonGraph:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ChecksumError(f"the graph is cut or damaged ({error})") from error
    header = _field(document, "base_code", dict)
    if (magic := _field(header, "magic", str)) != "pir":
        raise _malformed(f"its kind is {magic!r:.40}, not 'pir'")
    if (version := _field(header, "version", int)) not in _VERSIONS:
        raise VersionError(
            f"the graph has version {version}, and this hubdesc reads Paddle's versions 1 to {_VERSIONS[-1]}",
            hint="Upgrade hubdesc, or export the model with Paddle 3.3 or older.",
        )
    parser = _Parser()
    region = parser.region(_only(_field(_field(document, "program", dict), "regions", list)), depth=0)
    fetched = sorted(parser.fetched, key=lambda entry: entry[0])
    return JsonGraph(
        region,
        parser.inputs,
        tuple((name, value) for _, name, value in fetched),
        parser.stored,
        parser.trainable if header.get("trainable") else _statistics(region, parser.stored),
        release=3_000_000 + 1_000 * (version - 1),  # each of 3.0 to 3.3 has a version of its own
    )


def _statistics(region: Region, stored: Mapping[str, Value]) -> dict[str, bool]:
    norms = (op for op in all_operations([region]) if "batch_norm" in op.name)
    moving = {value for op in norms for value in op.operands[1:3]}
    return {name: False for name, value in stored.items() if value in moving}


class _Parser:
    """The file gives each value a number, by which operands name it. 0 is an absent operand."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.fetched: list[tuple[int, str, Value]] = []
        self.stored: dict[str, Value] = {}
        self.trainable: dict[str, bool] = {}
        self._values: dict[int, Value] = {}  # those that an operand may name at this point

    def region(self, region: object, depth: int, carried: tuple[Value | None, ...] = ()) -> Region:
        if depth > MAX_BLOCK_DEPTH:
            raise _malformed(f"its blocks nest more than {MAX_BLOCK_DEPTH} deep")
        block = _only(_field(region, "blocks", list))
        outer = len(self._values)
        # A loop's arguments have no flags. They were traced with those of their first values.
        stops = {i: value.stop_gradient for i, value in enumerate(carried) if value}
        arguments = [
            self._define(_field(item, "#", int), item, stops.get(i, True))
            for i, item in enumerate(_field(block, "args", list))
        ]
        operations = [self._operation(op, depth) for op in _field(block, "ops", list)]
        while len(self._values) > outer:
            self._values.popitem()
        return Region(arguments, operations)

    def _operation(self, op: Any, depth: int) -> Operation:
        dialect, dot, name = _field(op, "#", str).partition(".")
        if not dot and dialect == "p":
            return self._parameter(op, depth)
        name = f"{_DIALECTS.get(dialect, dialect)}.{name}"
        operands = [self._operand(_field(item, "%", int), name) for item in _field(op, "I", list)]
        attributes, flags = _attributes(_field(op, "A", list)), _attributes(_typed(op.get("OA", []), list))
        inner = _typed(op.get("regions", []), list)
        regions = [self.region(region, depth + 1, tuple(operands[1:])) for region in inner]
        results = [
            self._define(_field(item, "%", int), item, _flag(flags, "stop_gradient", i))
            for i, item in enumerate(_field(op, "O", list))
        ]
        if name in _FEEDS:
            label, value = _field(attributes, "name", str), _only(results)
            if _flag(flags, "persistable", 0):  # a static program's variable that is no parameter
                self._store(label, value, depth, is_frozen=True)
            else:
                _add(self.inputs, label, value, depth)
        elif name == "pd_op.fetch":
            label = _field(attributes, "name", str)
            self.fetched.append(
                (_field(attributes, "col", int), label, _tensor(label, _only(operands), depth))
            )
        return Operation(name, operands, attributes, results, regions)

    def _parameter(self, op: Any, depth: int) -> Operation:
        """It has a short form, with its name and its flags by position."""
        settings, flags = _field(op, "A", list), _typed(op.get("OA", [1, 0, 1]), list)
        if len(settings) < 4 or len(flags) < 3:
            raise _malformed("a parameter lacks its name or its flags")
        is_stored, is_stopped, is_trainable = (bool(_typed(flag, int)) for flag in flags[:3])
        result = _field(op, "O", dict)
        value = self._define(_field(result, "%", int), result, is_stopped)
        if is_stored:  # an LSTM's scratch space is not
            self._store(_typed(settings[3], str), value, depth, is_frozen=is_stopped or not is_trainable)
        return Operation("builtin.parameter", [], {}, [value], [])

    def _store(self, name: str, value: Value, depth: int, is_frozen: bool) -> None:
        _add(self.stored, name, value, depth)
        self.trainable[name] = not is_frozen

    def _define(self, number: int, item: object, stop_gradient: bool) -> Value:
        if number in self._values:
            raise _malformed(f"it defines the value {number} twice")
        value = Value(*_layout(_field(item, "TT", dict)), stop_gradient)
        if number:
            self._values[number] = value
        return value

    def _operand(self, number: int, reader: str) -> Value | None:
        if number and number not in self._values:
            raise _malformed(f"{reader:.80} reads the value {number}, which does not exist at that point")
        return self._values.get(number)


def _add(named: dict[str, Value], name: str, value: Value, depth: int) -> None:
    if name in named:
        raise _malformed(f"it declares {name!r:.80} twice")
    named[name] = _tensor(name, value, depth)


def _tensor(name: str, value: Value | None, depth: int) -> Value:
    if depth or value is None or value.shape is None:
        raise _malformed(f"{name!r:.80} is not a plain tensor of the outermost block")
    return value


def _layout(declared: dict[str, Any]) -> tuple[tuple[int, ...] | None, str | None]:
    """A dense tensor's shape and dtype. Lists of tensors and the like have neither."""
    if declared.get("#") != "0.t_dtensor":
        return None, None
    element, sizes, *_ = *_field(declared, "D", list), None, None
    dtype = _ELEMENT_TYPES.get(_field(element, "#", str))
    shape = tuple(max(_typed(size, int), -1) for size in _typed(sizes, list))
    return (shape, dtype) if dtype else (None, None)


def _attributes(listed: list[Any]) -> dict[str, Any]:
    return {_field(item, "N", str): _attribute(_field(item, "AT", dict)) for item in listed}


def _attribute(attribute: object, in_list: bool = False) -> Any:
    """None for a type that no listed operator takes, such as a place."""
    tag = _field(attribute, "#", str)
    fields = _typed(attribute, dict)
    data = fields.get("D")
    if "VD" in fields:
        if (spelling := _field(fields, "VD", str)) not in _NON_FINITE:
            raise _malformed(f"{spelling!r:.40} is no number")
        return _NON_FINITE[spelling]
    if tag in _PLAIN_ATTRIBUTES:
        expected = _PLAIN_ATTRIBUTES[tag]
        # A tool that rewrites JSON may drop the ".0".
        return float(_typed(data, int)) if expected is float and type(data) is int else _typed(data, expected)
    if tag == "1.a_dtype":
        return "undefined" if data == "Undefined(ALL_DTYPE)" else _typed(data, str)
    if tag == "1.a_intarray" and not in_list:
        return tuple(_typed(item, int) for item in _typed(data, list))
    if tag == "0.a_array" and not in_list:
        return tuple(_attribute(item, in_list=True) for item in _typed(data, list))
    if tag == "1.a_scalar" and len(_typed(data, list)) == 2:  # its type, then its value
        number = fields["D"][1]
        return number if isinstance(number, bool | float) else _typed(number, int)
    return None


def _flag(flags: Mapping[str, Any], name: str, index: int) -> bool:
    listed = _typed(flags.get(name, ()), tuple)
    return index < len(listed) and listed[index] is True


def _field(owner: object, key: str, expected: type[_T]) -> _T:
    if type(owner) is not dict or key not in owner:
        raise _malformed(f"an entry lacks its field {key!r}")
    return _typed(owner[key], expected)


def _typed(value: object, expected: type[_T]) -> _T:
    if type(value) is not expected:
        raise _malformed(f"it has a {type(value).__name__} in the place of a {expected.__name__}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise _malformed("it has a number past 64 bits")
    if isinstance(value, str) and not is_text(value):
        raise _malformed("it has text that is not Unicode")
    return value


def _only(items: list[_T]) -> _T:
    if len(items) != 1:
        raise _malformed(f"it has {len(items)} regions, blocks or values in the place of one")
    return items[0]


def _malformed(problem: str) -> DecodeError:
    return DecodeError(f"the graph is malformed: {problem}", hint="Fetch or export the model again.")
