"""A pickle as plain values, in which each array of numbers is a `StoredArray`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import IO, Any

from hubdesc.errors import DecodeError, UnknownTypeError, warn
from hubdesc.formats.pickled import arrays
from hubdesc.formats.pickled.arrays import Dtype, StoredArray
from hubdesc.formats.pickled.opcodes import Call, Global, Machine, Span, damaged
from hubdesc.values.arrays import read_array, read_scalar
from hubdesc.values.limits import CROWDED, MAX_BYTES, MAX_DEPTH, TOO_DEEP, are_crowded

_ITEM_COST = 8  # of max_bytes, for each value; text costs its length too
_MOST_GROWTH = 100  # by shared references, beyond the first megabytes
_FREE_SIZE = 4_000_000


@dataclass(frozen=True, eq=False)
class Record:
    """An instance of a class that the caller allowed, as its attributes."""

    fields: dict[Any, Any]


def parse(file: IO[bytes], path: str, max_bytes: int = MAX_BYTES, records: Collection[str] = ()) -> Any:
    """The file's value. `path` goes into each array's location, and `records` names allowed classes."""
    machine = Machine(file, {*_MAKERS, *_ARGUMENTS, *records}, max_bytes)
    root = machine.run()
    value = _Builder(file, path, min(max_bytes, _FREE_SIZE + _MOST_GROWTH * machine.size)).value(root)
    if unread := machine.size - machine.position:
        warn(f"{path!r} has {unread:,} more bytes after its pickle, which are not read")
    return value


class _Builder:
    """Makes each node's value once, but counts its size and depth wherever it is used."""

    def __init__(self, file: IO[bytes], path: str, limit: int) -> None:
        self._file = file
        self._path = path
        self._limit = limit
        self._spent = 0
        self._depth = 0
        self._deepest = 0
        self._made: dict[int, tuple[Any, int, int] | None] = {}  # value, size and height; None while open

    def value(self, node: Any) -> Any:
        self._spend(_ITEM_COST)
        if type(node) not in (Span, tuple, Call):
            if type(node) is Global:
                raise UnknownTypeError(f"the pickle holds {node.name} itself as a value", names=[node.name])
            return node
        if id(node) in self._made:
            made = self._made[id(node)]
            if made is None:
                raise DecodeError("a value in the pickle contains itself")
            self._spend(made[1])
            self._reach(self._depth + made[2])
            return made[0]
        self._made[id(node)] = None
        spent, deepest, self._deepest = self._spent, self._deepest, 0
        self._depth += 1
        self._reach(self._depth)
        value = self._make(node)
        self._depth -= 1
        self._made[id(node)] = value, self._spent - spent, self._deepest - self._depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise DecodeError(
                f"the pickle's plain values come to more than {self._limit:,} bytes, "
                "with each shared one counted wherever it is used",
                hint="If the file is large, pass a larger max_bytes=.",
            )

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise DecodeError(TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _make(self, node: Span | tuple[Any, ...] | Call) -> Any:
        if isinstance(node, Span):
            return self._decoded(node) if node.encoding else self._content(node)
        if isinstance(node, tuple):
            items = tuple([self.value(item) for item in node])
            # Outside a plain state dict, a tensor is a pair of its name and its array.
            is_tensor = len(items) == 2 and type(items[0]) is str and type(items[1]) is StoredArray
            return arrays.named(*items) if is_tensor and items[1].name is None else items
        if node.function in _ARGUMENTS:
            raise _unusual(node)
        return _MAKERS.get(node.function, _Builder._record)(self, node)

    def _content(self, span: Span) -> bytes:
        self._spend(span.size)
        if span.content is not None:
            return span.content
        self._file.seek(span.offset)
        return self._file.read(span.size)

    def _decoded(self, span: Span) -> str:
        try:
            return self._content(span).decode(span.encoding or "latin1", "surrogatepass")
        except UnicodeDecodeError:
            raise damaged(f"the text at byte {span.offset:,} is not UTF-8") from None

    def _span_of(self, node: Any) -> Span:
        """Where bytes lie. Protocol 2 has no opcode for them, and stores text that is to be encoded."""
        match node:
            case Span(encoding=None | "latin1"):
                return node
            case Call("_codecs.encode", (Span(encoding="utf-8") as text, Span(content=b"latin1"))):
                return text
            case Call("builtins.bytes", ()):
                return Span(0, 0, None, b"")
        raise damaged("something else stands where bytes belong")

    def _bytes(self, node: Any) -> bytes:
        span = self._span_of(node)
        try:
            return self._decoded(span).encode("latin1") if span.encoding else self._content(span)
        except UnicodeEncodeError:
            raise damaged(f"the text at byte {span.offset:,} stands for no bytes") from None

    def _items(self, call: Call) -> list[Any]:
        """A container's items come after it is made, or in a list as its one argument."""
        match call.arguments:
            case ():
                return [self.value(item) for item in call.items]
            case (argument,) if not call.items and type(items := self.value(argument)) is list:
                return items
        raise _unusual(call)

    def _tuple(self, call: Call) -> Any:
        match call.arguments:
            case (tuple() as items,):
                return self.value(items)
        raise _unusual(call)

    def _set(self, call: Call) -> Any:
        members = _hashable(self._items(call))
        return set(members) if call.function == "builtins.set" else frozenset(members)

    def _dict(self, call: Call) -> dict[Any, Any]:
        items = self._items(call)
        if call.arguments:  # Python 2's OrderedDict
            if any(type(pair) is not list or len(pair) != 2 for pair in items):
                raise _unusual(call)
            items = [item for pair in items for item in pair]
        entries = dict(zip(_hashable(items[::2]), items[1::2], strict=True))
        arrays.undo_layout(entries)
        return entries

    def _complex(self, call: Call) -> complex:
        match call.arguments:
            case (float(real), float(imaginary)):
                return complex(real, imaginary)
        raise _unusual(call)

    def _record(self, call: Call) -> Record:
        fields = self.value(call.state)
        if call.arguments or type(fields) is not dict:
            raise _unusual(call)
        return Record(fields)

    def _dense_tensor(self, call: Call) -> Any:
        """Paddle writes one as eval("data", {"data": array}). That shape is matched, and nothing is run."""
        match call.arguments:
            case (Span(content=b"data"), Call("builtins.dict", (), [Span(content=b"data"), data])):
                if type(array := self.value(data)) is StoredArray:
                    return arrays.named("", array)
        raise _unusual(call)

    def _dtype(self, node: Any) -> Dtype:
        match node:
            case Call("numpy.dtype", (Global(name), *_)) if name in arrays.EXTENDED_TYPES:
                return Dtype.of(arrays.EXTENDED_TYPES[name], self.value(node.state))
            case Call("numpy.dtype", (code, *_)):
                code = self.value(code)
                # A structured dtype's state holds more dtypes, and it is refused for its code.
                return Dtype.of(code, None if str(code)[:1] == "V" else self.value(node.state))
        raise damaged("an array has no dtype")

    def _scalar(self, call: Call) -> Any:
        match call.arguments:
            case (dtype, data):
                return read_scalar(self._dtype(dtype).description, self._bytes(data))
        raise _unusual(call)

    def _array(self, call: Call) -> Any:
        match call:
            case Call(_, (Global("numpy.ndarray"), _, _), state=(1, shape, dtype, order, data)):
                is_fortran = order in (True, 1)
            case Call(_, (data, dtype, shape, Span(content=b"C" | b"F") as order)):  # protocol 5
                is_fortran = order.content == b"F"
            case _:
                raise _unusual(call)
        shape, dtype = arrays.checked_shape(self.value(shape)), self._dtype(dtype)
        if not dtype.is_text:
            return arrays.located(self._path, self._span_of(data), shape, dtype, is_fortran)
        array = read_array(dtype.description, shape[::-1] if is_fortran else shape, self._bytes(data))
        return array.T if is_fortran else array


_MAKERS: dict[str, Callable[[_Builder, Call], Any]] = {
    "builtins.list": _Builder._items,
    "builtins.tuple": _Builder._tuple,
    "builtins.set": _Builder._set,
    "builtins.frozenset": _Builder._set,
    "builtins.dict": _Builder._dict,
    "collections.OrderedDict": _Builder._dict,
    "builtins.complex": _Builder._complex,
    "builtins.bytes": _Builder._bytes,
    "_codecs.encode": _Builder._bytes,
    "builtins.eval": _Builder._dense_tensor,
    "numpy.core.multiarray.scalar": _Builder._scalar,
    "numpy.core.multiarray._reconstruct": _Builder._array,
    "numpy.core.numeric._frombuffer": _Builder._array,
}
# These are known only as parts of an array.
_ARGUMENTS = frozenset({"numpy.ndarray", "numpy.dtype", *arrays.EXTENDED_TYPES})


def _unusual(call: Call) -> DecodeError:
    return UnknownTypeError(
        f"the pickle calls {call.function} in a way that paddle.save does not. Nothing was run",
        names=[call.function],
    )


def _hashable(keys: list[Any]) -> list[Any]:
    try:
        if are_crowded(keys):
            raise DecodeError(CROWDED)
        hash(tuple(keys))
    except TypeError:
        raise damaged("a key or a set's member is a list, a dict or an array") from None
    return keys
