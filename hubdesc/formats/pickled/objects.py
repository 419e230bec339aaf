"""A pickle as plain values, in which each array of numbers is a `StoredArray`.

Any other class or call is an `ObjectSpec`. Nothing is imported or called.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import IO, Any

from hubdesc.errors import DecodeError, UnknownTypeError
from hubdesc.formats.pickled import arrays
from hubdesc.formats.pickled.arrays import Dtype, StoredArray
from hubdesc.formats.pickled.opcodes import Call, Global, Machine, Span, damaged
from hubdesc.values.arrays import read_array, read_scalar
from hubdesc.values.limits import CROWDED, MAX_BYTES, MAX_DEPTH, TOO_DEEP, are_crowded
from hubdesc.values.object_spec import ObjectSpec

_ITEM_COST = 8  # of max_bytes, for each value; text costs its length too
_MOST_GROWTH = 100  # by shared references, beyond the first megabytes
_FREE_SIZE = 4_000_000
_NO_TENSORS = ("O", "V", "M", "m")  # NumPy's codes of objects, records, dates and durations


@dataclass(frozen=True, eq=False)
class Record:
    """An instance of a class that the caller allowed, as its attributes."""

    fields: dict[Any, Any]


class _UnusualError(Exception):
    """A known function is called in another way than to make data."""


def parse(
    file: IO[bytes],
    path: str,
    max_bytes: int = MAX_BYTES,
    records: Collection[str] = (),
    unknown: set[str] | None = None,
) -> Any:
    """The file's value. The file is left at the pickle's end.

    `path` goes into each array's location, and `records` names expected classes. The names of all other
    classes and functions are added to `unknown`. Without that set, they are refused.
    """
    machine = Machine(file, max_bytes)
    root = machine.run()
    value, names = Builder(file, path, machine, records).build(root)
    if unknown is not None:
        unknown |= names
    elif names:
        problem = f"the pickle names {', '.join(sorted(names))}, where only data belongs. Nothing was run"
        raise UnknownTypeError(problem, names=sorted(names))
    file.seek(machine.position)
    return value


class Builder:
    """Makes each node's value once, but counts its size and depth wherever it is used."""

    def __init__(self, file: IO[bytes], path: str, machine: Machine, records: Collection[str]) -> None:
        self._machine = machine
        self.inert: set[str] = set()  # the functions of the calls that are no data
        self._records = records
        self._open_objects = 0
        self._parts: list[Call] = []  # kept, so that no other node gets the id of one
        self._file = file
        self._path = path
        self._limit = min(machine.max_bytes, _FREE_SIZE + _MOST_GROWTH * machine.size)
        self._spent = 0
        self._depth = 0
        self._deepest = 0
        self._made: dict[int, tuple[Any, int, int] | None] = {}  # value, size and height; None while open

    def build(self, root: Any) -> tuple[Any, set[str]]:
        """The pickle's value, and the classes and functions that it names other than to make data."""
        value = self.value(root)
        for call in self._machine.calls:  # an unpickler also runs those whose results are thrown away
            if call.function == "builtins.eval":
                self.value(call)
        return value, self.inert | (self._machine.names.keys() - {*_MAKERS, *_ARGUMENTS, *self._records})

    def value(self, node: Any) -> Any:
        self._spend(_ITEM_COST)
        if type(node) not in (Span, tuple, Call):
            if type(node) is Global:
                self._spend(len(node.name))
                self.inert.add(node.name)
                return ObjectSpec(node.name, {"is_called": False})
            return node
        if id(node) in self._made:
            made = self._made[id(node)]
            if made is None and self._open_objects:  # as a config's node refers to its parent
                return ObjectSpec(getattr(node, "function", "builtins.tuple"), {"is_enclosing": True})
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
        maker = Builder._record if node.function in self._records else _MAKERS.get(node.function)
        try:
            if maker and node.keywords is None:
                return maker(self, node)
        except _UnusualError:
            pass
        return self._object(node)

    def _object(self, call: Call) -> ObjectSpec:
        """An instance that is only given attributes has those as its fields."""
        self._spend(len(call.function))
        self.inert.add(call.function)
        arguments = Call("builtins.list", items=list(call.arguments))
        items = Call("builtins.dict" if call.is_mapping else "builtins.list", items=call.items)
        self._parts += arguments, items
        parts = {
            "arguments": arguments if call.arguments else None,
            "keywords": call.keywords,
            "items": items if call.items else None,
            "state": call.state,
        }
        self._open_objects += 1
        fields = {name: self.value(part) for name, part in parts.items() if part is not None}
        self._open_objects -= 1
        state = fields.get("state")
        is_plain = len(fields) == 1 and type(state) is dict and all(type(key) is str for key in state)
        return ObjectSpec(call.function, fields["state"] if is_plain else fields)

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
        raise _UnusualError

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
        raise _UnusualError

    def _tuple(self, call: Call) -> Any:
        match call.arguments:
            case (tuple() as items,):
                return self.value(items)
        raise _UnusualError

    def _set(self, call: Call) -> Any:
        members = _hashable(self._items(call))
        return set(members) if call.function == "builtins.set" else frozenset(members)

    def _dict(self, call: Call) -> dict[Any, Any]:
        items = self._items(call)
        if call.arguments:  # Python 2's OrderedDict
            if any(type(pair) is not list or len(pair) != 2 for pair in items):
                raise _UnusualError
            items = [item for pair in items for item in pair]
        keys = _hashable(items[::2])
        entries = dict(zip(keys, items[1::2], strict=True))
        if len(entries) < len(keys) and ObjectSpec in map(type, keys):
            raise DecodeError("two keys of a dict are objects with the same fields")
        arrays.undo_layout(entries)
        return entries

    def _complex(self, call: Call) -> complex:
        match call.arguments:
            case (float(real), float(imaginary)):
                return complex(real, imaginary)
        raise _UnusualError

    def _record(self, call: Call) -> Record:
        fields = self.value(call.state)
        if call.arguments or type(fields) is not dict:
            raise _UnusualError
        return Record(fields)

    def _dense_tensor(self, call: Call) -> Any:
        """Paddle writes one as eval("data", {"data": array}). That shape is matched, and nothing is run."""
        match call.arguments:
            case (Span(content=b"data"), Call("builtins.dict", (), [Span(content=b"data"), data])):
                if type(array := self.value(data)) is StoredArray:
                    return arrays.named("", array)
        raise _UnusualError

    def _dtype(self, node: Any) -> Dtype:
        match node:
            case Call("numpy.dtype", (Global(name), *_)) if name in arrays.EXTENDED_TYPES:
                return Dtype.of(arrays.EXTENDED_TYPES[name], self.value(node.state))
            case Call("numpy.dtype", (code, *_)):
                code = self.value(code)
                if type(code) is str and code.startswith(_NO_TENSORS):
                    raise _UnusualError
                return Dtype.of(code, self.value(node.state))
        raise damaged("an array has no dtype")

    def _scalar(self, call: Call) -> Any:
        match call.arguments:
            case (dtype, data):
                return read_scalar(self._dtype(dtype).description, self._bytes(data))
        raise _UnusualError

    def _array(self, call: Call) -> Any:
        permutation = None
        match call:
            case Call(_, (Global("numpy.ndarray"), _, _), state=(1, shape, dtype, order, data)):
                is_fortran = order in (True, 1)
            case Call(_, (data, dtype, shape, Span(content=b"C" | b"F") as order)):  # protocol 5
                is_fortran = order.content == b"F"
            case Call(_, (data, dtype, shape, Span(content=b"K"), permutation)):
                is_fortran = False
            case _:
                raise _UnusualError
        shape, dtype = arrays.checked_shape(self.value(shape)), self._dtype(dtype)
        axes = tuple(range(len(shape)))
        if is_fortran:
            shape, axes = shape[::-1], axes[::-1]
        elif permutation is not None:
            axes = arrays.checked_axes(self.value(permutation), len(shape))
        if dtype.is_text:
            return read_array(dtype.description, shape, self._bytes(data)).transpose(axes)
        return arrays.located(self._path, self._span_of(data), shape, dtype, axes)


_MAKERS: dict[str, Callable[[Builder, Call], Any]] = {
    "builtins.list": Builder._items,
    "builtins.tuple": Builder._tuple,
    "builtins.set": Builder._set,
    "builtins.frozenset": Builder._set,
    "builtins.dict": Builder._dict,
    "collections.OrderedDict": Builder._dict,
    "builtins.complex": Builder._complex,
    "builtins.bytes": Builder._bytes,
    "_codecs.encode": Builder._bytes,
    "builtins.eval": Builder._dense_tensor,
    "numpy.core.multiarray.scalar": Builder._scalar,
    "numpy.core.multiarray._reconstruct": Builder._array,
    "numpy.core.numeric._frombuffer": Builder._array,
}
# These are known only as parts of an array.
_ARGUMENTS = frozenset({"numpy.ndarray", "numpy.dtype", *arrays.EXTENDED_TYPES})


def _hashable(keys: list[Any]) -> list[Any]:
    try:
        if are_crowded(keys):
            raise DecodeError(CROWDED)
        hash(tuple(keys))
    except TypeError:
        raise damaged("a key or a set's member is a list, a dict or an array") from None
    return keys
