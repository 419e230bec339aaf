"""What the encoder and the decoder share: the values that hold no other, and the shortcuts for long runs."""

from __future__ import annotations

import collections
import datetime
import decimal
import operator
import pathlib
import uuid
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

from hubdesc import module_desc_pb2 as pb
from hubdesc.errors import DecodeError, EncodeError
from hubdesc.values import arrays
from hubdesc.values.limits import MAX_DEPTH
from hubdesc.values.object_spec import is_text

# The keyword arguments of a FlexibleData. Protobuf builds a whole tree of them in one call.
Node = dict[str, Any]

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
_MICROSECOND = datetime.timedelta(microseconds=1)
# The thread's own context may spell exponents differently, or turn bad text into NaN.
_DECIMALS = decimal.Context(capitals=1, traps=[decimal.InvalidOperation])
_PATHS = {
    cls.__name__: cls
    for cls in (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
}

# A shorter container goes into its parent's message, since the cost is per protobuf call. A longer
# one gets its own, where it may turn out to be all of one type, or records.
LONG = 16


def _int(value: int) -> Node:
    if INT_MIN <= value <= INT_MAX:
        return {"type": pb.INT, "i": value}
    return {"type": pb.BIG_INT, "raw": value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)}


def _str(value: str) -> Node:
    if is_text(value):
        return {"type": pb.STRING, "s": value}
    return {"type": pb.SURROGATE_STRING, "raw": value.encode(errors="surrogatepass")}


def _path(value: pathlib.PurePath) -> Node:
    if type(value)(str(value)) != value:
        raise EncodeError(f"the path {value!r} reads back as another", hint="Store it as text.")
    return {"type": pb.PATH, "name": type(value).__name__, "raw": str(value).encode(errors="surrogatepass")}


def _datetime(value: datetime.datetime) -> Node:
    numbers = [*value.replace(tzinfo=None).timetuple()[:6], value.microsecond, value.fold]
    zone: Any = value.tzinfo
    if zone is None:
        return {"type": pb.DATETIME, "ints": numbers}
    # A named zone's rules are looked up on the reader's machine, and may differ there.
    if type(zone) is not datetime.timezone or not is_text(zone.tzname(None)):
        raise EncodeError(
            f"a datetime's zone must be a fixed offset, not {zone!r}",
            hint="Convert it with .astimezone(datetime.timezone.utc).",
        )
    offset, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
    return {"type": pb.DATETIME, "ints": [*numbers, offset // _MICROSECOND], "strings": name}


WRITERS: dict[type, Callable[[Any], Node]] = {
    type(None): lambda _: {},
    bool: lambda value: {"type": pb.BOOLEAN, "b": value},
    int: _int,
    float: lambda value: {"type": pb.FLOAT, "f": value},
    str: _str,
    complex: lambda value: {"type": pb.COMPLEX, "floats": [value.real, value.imag]},
    bytes: lambda value: {"type": pb.BYTES, "raw": value},
    bytearray: lambda value: {"type": pb.BYTEARRAY, "raw": bytes(value)},
    range: lambda value: {"type": pb.RANGE, "items": list(map(_int, (value.start, value.stop, value.step)))},
    datetime.date: lambda value: {"type": pb.DATE, "ints": [value.year, value.month, value.day]},
    datetime.datetime: _datetime,
    datetime.timedelta: lambda d: {"type": pb.TIMEDELTA, "ints": [d.days, d.seconds, d.microseconds]},
    decimal.Decimal: lambda value: {"type": pb.DECIMAL, "s": _DECIMALS.to_sci_string(value)},
    uuid.UUID: lambda value: {"type": pb.UUID, "raw": value.bytes},
    **dict.fromkeys(_PATHS.values(), _path),
}

CONTAINER_TYPES = frozenset({list, tuple, set, frozenset, dict, collections.OrderedDict})


def is_leaf_type(cls: type) -> bool:
    return cls in WRITERS or arrays.is_numpy_type(cls)


def is_built_in(cls: type) -> bool:
    return cls in CONTAINER_TYPES or is_leaf_type(cls)


def leaf_size(node: Node) -> int:
    """At most the bytes of a leaf's message, and close to them."""
    size = 2 + sum(len(node.get(name, "")) for name in ("raw", "s", "name", "ints"))
    size += sum(map(len, node.get("strings", ()))) + 8 * len(node.get("floats", ()))
    return size + sum(map(leaf_size, node.get("items", ()))) if node else 0


def _exactly(count: int, field: Any) -> list[Any]:
    if len(field) != count:
        raise ValueError(f"it has {len(field)} parts, not {count}")
    return list(field)


def _read_range(message: Any) -> range:
    bounds = _exactly(3, message.items)
    if any(bound.type not in (pb.INT, pb.BIG_INT) for bound in bounds):
        raise ValueError("its bounds are not ints")
    return range(*(READERS[bound.type](bound) for bound in bounds))


def _read_path(message: Any) -> pathlib.PurePath:
    name = message.name
    if name not in _PATHS:
        raise DecodeError(f"there is no path class {name!r}")
    is_foreign = not name.startswith("Pure") and name != type(pathlib.Path()).__name__
    cls = _PATHS[f"Pure{name}" if is_foreign else name]  # another system's concrete path cannot be made
    return cls(message.raw.decode(errors="surrogatepass"))


def _read_datetime(message: Any) -> datetime.datetime:
    numbers, zone = message.ints[:], None
    if len(numbers) == 9:
        zone = datetime.timezone(numbers.pop() * _MICROSECOND, *message.strings[:1])
    *parts, fold = _exactly(8, numbers)
    return datetime.datetime(*parts).replace(tzinfo=zone, fold=fold)


READERS: dict[int, Callable[[Any], Any]] = {
    pb.NONE: lambda _: None,
    pb.INT: lambda message: message.i,
    pb.FLOAT: lambda message: message.f,
    pb.STRING: lambda message: message.s,
    pb.BOOLEAN: lambda message: message.b,
    pb.BIG_INT: lambda message: int.from_bytes(message.raw, "little", signed=True),
    pb.COMPLEX: lambda message: complex(*_exactly(2, message.floats)),
    pb.SURROGATE_STRING: lambda message: message.raw.decode(errors="surrogatepass"),
    pb.BYTES: lambda message: message.raw,
    pb.BYTEARRAY: lambda message: bytearray(message.raw),
    pb.RANGE: _read_range,
    pb.PATH: _read_path,
    pb.DATE: lambda message: datetime.date(*_exactly(3, message.ints)),
    pb.DATETIME: _read_datetime,
    pb.TIMEDELTA: lambda message: datetime.timedelta(*_exactly(3, message.ints)),
    pb.DECIMAL: lambda message: decimal.Decimal(message.s, _DECIMALS),
    pb.UUID: lambda message: uuid.UUID(bytes=message.raw),
}


def as_lines(strings: Collection[str]) -> str | None:
    """Each string and a line feed, unless one holds a line feed. One call then reads them all."""
    lines = "\n".join([*strings, ""])
    return lines if lines.count("\n") == len(strings) else None


def from_lines(lines: str) -> list[str]:
    strings = lines.split("\n")
    if strings.pop():
        raise ValueError("its last line has no end")
    return strings


def are_records(rows: list[Any], depth: int) -> bool:
    """Whether these are dicts with the same text keys in the same order."""
    if len(rows) < LONG or type(rows[0]) is not dict or depth >= MAX_DEPTH or set(map(type, rows)) != {dict}:
        return False
    keys = list(rows[0])
    if not keys or not all(map(is_text, keys)) or set(map(len, rows)) != {len(keys)}:
        return False
    # A row that stands many times over is compared once.
    distinct = dict(zip(map(id, rows), rows, strict=True)).values()
    all_keys = list(chain.from_iterable(distinct))
    return operator.countOf(map(type, all_keys), str) == len(all_keys) and all_keys == keys * len(distinct)
