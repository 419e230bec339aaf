"""A pickle's opcodes as a graph of inert nodes. A call is only written down, and long data is skipped."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from hubdesc.errors import ChecksumError, DecodeError
from hubdesc.formats.weights import cut_short

PROTOCOLS = range(2, 6)
PERSISTENT_ID = "persistent id"  # as a call's function, for what lies outside the pickle. A global has a dot

_READ_AT_ONCE = 256  # longer data may be an array's, and waits until that is known
_LONGEST_NUMBER = 1024
_LONGEST_NAME = 256
_MAPPINGS = ("builtins.dict", "collections.OrderedDict")
_CONTAINERS = (*_MAPPINGS, "builtins.list", "builtins.set")
_BYTES_PER_OPCODE = 20  # of max_bytes: an opcode takes one byte in the file, but makes an object


@dataclass(slots=True, eq=False)
class Span:
    """Text or bytes, by their place in the file."""

    offset: int
    size: int
    encoding: str | None  # None for bytes; "latin1" for Python 2's str, which is either
    content: bytes | None


@dataclass(slots=True, eq=False)
class Global:
    name: str


@dataclass(slots=True, eq=False)
class Call:
    """An object: `function(*arguments)`, which then gets `items` and a `state`. Nothing is hashed yet."""

    function: str
    arguments: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)  # of a mapping, keys and values in turn
    state: Any = None
    keywords: Any = None
    is_mapping: bool = False


def damaged(why: str) -> DecodeError:
    return DecodeError(f"the pickle is damaged: {why}")


class Machine:
    """Follows the opcodes of protocols 2 to 5. It notes every global and call, whatever becomes of it."""

    def __init__(
        self, file: IO[bytes], max_bytes: int, *, start: int = 0, has_persistent_ids: bool = False
    ) -> None:
        self._file = file
        self._steps = _STEPS | {b"Q": Machine._persistent_id} if has_persistent_ids else _STEPS  # BINPERSID
        self.max_bytes = max_bytes
        self.names: dict[str, None] = {}
        self.calls: list[Call] = []
        self._most_opcodes = max_bytes // _BYTES_PER_OPCODE
        self.size = file.seek(0, os.SEEK_END)
        self.position = file.seek(start)
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self) -> Any:
        opening = self._read(2)
        if opening[0] != 0x80 or opening[1] not in PROTOCOLS:
            raise DecodeError("this is no pickle of protocol 2 to 5")
        read, step_for = self._file.read, self._steps.get
        try:
            for _ in range(self._most_opcodes):
                code = read(1) or self._read(1)  # which says that the file has ended
                self.position += 1
                if step := step_for(code):
                    step(self)
                elif code != b".":
                    raise _no_opcode(code, self.position - 1)
                elif self._marked or len(self._stack) != 1:
                    raise damaged("it ends with objects left over")
                else:
                    return self._stack[0]
        except (IndexError, KeyError):
            raise damaged(
                f"the opcode before byte {self.position:,} uses an object that is not there"
            ) from None
        raise DecodeError(
            f"the pickle has more than {self._most_opcodes:,} opcodes", hint="Pass a larger max_bytes=."
        )

    def _advance(self, count: int) -> None:
        self.position += count
        if self.position > self.size:
            raise cut_short(self.size, self.position)

    def _read(self, count: int) -> bytes:
        self._advance(count)
        data = self._file.read(count)
        if len(data) != count:
            raise ChecksumError("the file was cut while it was being read")
        return data

    def _number(self, width: int, signed: bool = False) -> int:
        return int.from_bytes(self._read(width), "little", signed=signed)

    def _push(self, node: Any) -> None:
        self._stack.append(node)

    def _long(self, width: int) -> None:
        size = self._number(width)
        if size > _LONGEST_NUMBER:
            raise DecodeError(f"the pickle has a number of {size:,} bytes")
        self._push(self._number(size, signed=True))

    def _span(self, width: int, encoding: str | None) -> None:
        size = self._number(width)
        span = Span(self.position, size, encoding, None)
        if size <= _READ_AT_ONCE:
            span.content = self._read(size)
        else:
            self._advance(size)
            self._file.seek(self.position)
        self._push(span)

    def _mark(self) -> None:
        self._marked.append(self._stack)
        self._stack = []

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        if len(items := self._stack[-count:]) < count:
            raise IndexError
        del self._stack[-count:]
        return items

    def _add(self, items: list[Any], *containers: str) -> None:
        """A class that is not one of Python's containers may be derived from any of them."""
        target, is_mapping = self._stack[-1], containers == _MAPPINGS
        if (
            type(target) is not Call
            or (target.function not in containers and target.function in _CONTAINERS)
            or (target.items and target.is_mapping != is_mapping)
        ):
            raise damaged("it adds items to an object that takes none")
        target.items += items
        target.is_mapping = is_mapping

    def _set_items(self, items: list[Any]) -> None:
        if len(items) % 2:
            raise damaged("a key has no value")
        self._add(items, *_MAPPINGS)

    def _remember(self, index: int) -> None:
        self._memo[index] = self._stack[-1]

    def _line(self) -> bytes:
        line = self._file.readline(_LONGEST_NAME)
        self._advance(len(line))
        return line.removesuffix(b"\n") if line.endswith(b"\n") else line + self._read(1) + b"..."

    def _stack_global(self) -> None:
        parts = self._last(2)
        if any(type(part) is not Span or part.content is None for part in parts):
            raise damaged("a global has no name")
        self._global(*(part.content for part in parts))

    def _global(self, module: bytes, attribute: bytes) -> None:
        name = (module + b"." + attribute).decode(errors="replace")
        # Python 2's and NumPy 2's spellings.
        name = name.replace("__builtin__.", "builtins.", 1).replace("numpy._core.", "numpy.core.", 1)
        self.names[name] = None
        self._push(Global(name))

    def _call(self, keywords: Any = None) -> None:
        function, arguments = self._last(2)
        if type(function) not in (Global, Call) or type(arguments) is not tuple:
            raise damaged("a call has no function or no arguments")
        if type(function) is Call:  # such as a method, which is first looked up by a call
            function, arguments = Global("operator.call"), (function, *arguments)
        self.calls.append(Call(function.name, arguments, keywords=keywords))
        self._push(self.calls[-1])

    def _persistent_id(self) -> None:
        match self._stack.pop():
            case (Span(content=b"module"), Global() as cls, *_):  # PyTorch's class, with its source
                self._push(cls)
            case tuple(parts):
                self.calls.append(Call(PERSISTENT_ID, parts))
                self._push(self.calls[-1])
            case _:
                raise damaged("it refers to something that is no storage")

    def _build(self) -> None:
        state, target = self._stack.pop(), self._stack[-1]
        if type(target) is not Call or target.state is not None:
            raise damaged("it gives a state to an object that takes none")
        target.state = state


_STEPS: dict[bytes, Callable[[Machine], object]] = {
    b"\x95": lambda m: m._read(8),  # FRAME
    b"(": Machine._mark,  # MARK
    b"N": lambda m: m._push(None),  # NONE
    b"\x88": lambda m: m._push(True),  # NEWTRUE
    b"\x89": lambda m: m._push(False),  # NEWFALSE
    b"K": lambda m: m._stack.append(m._read(1)[0]),  # BININT1
    b"M": lambda m: m._push(m._number(2)),  # BININT2
    b"J": lambda m: m._push(m._number(4, signed=True)),  # BININT
    b"I": lambda m: m._push(_decimal(m._line())),  # INT: Python 2's ints of more than 32 bits
    b"\x8a": lambda m: m._long(1),  # LONG1
    b"\x8b": lambda m: m._long(4),  # LONG4
    b"G": lambda m: m._push(struct.unpack(">d", m._read(8))[0]),  # BINFLOAT
    b"U": lambda m: m._span(1, "latin1"),  # SHORT_BINSTRING
    b"T": lambda m: m._span(4, "latin1"),  # BINSTRING
    b"\x8c": lambda m: m._span(1, "utf-8"),  # SHORT_BINUNICODE
    b"X": lambda m: m._span(4, "utf-8"),  # BINUNICODE
    b"\x8d": lambda m: m._span(8, "utf-8"),  # BINUNICODE8
    b"C": lambda m: m._span(1, None),  # SHORT_BINBYTES
    b"B": lambda m: m._span(4, None),  # BINBYTES
    b"\x8e": lambda m: m._span(8, None),  # BINBYTES8
    b"\x96": lambda m: m._span(8, None),  # BYTEARRAY8
    b")": lambda m: m._push(()),  # EMPTY_TUPLE
    b"\x85": lambda m: m._push(tuple(m._last(1))),  # TUPLE1
    b"\x86": lambda m: m._push(tuple(m._last(2))),  # TUPLE2
    b"\x87": lambda m: m._push(tuple(m._last(3))),  # TUPLE3
    b"t": lambda m: m._push(tuple(m._since_mark())),  # TUPLE
    b"]": lambda m: m._push(Call("builtins.list")),  # EMPTY_LIST
    b"a": lambda m: m._add(m._last(1), "builtins.list"),  # APPEND
    b"e": lambda m: m._add(m._since_mark(), "builtins.list"),  # APPENDS
    b"}": lambda m: m._push(Call("builtins.dict")),  # EMPTY_DICT
    b"s": lambda m: m._set_items(m._last(2)),  # SETITEM
    b"u": lambda m: m._set_items(m._since_mark()),  # SETITEMS
    b"\x8f": lambda m: m._push(Call("builtins.set")),  # EMPTY_SET
    b"\x90": lambda m: m._add(m._since_mark(), "builtins.set"),  # ADDITEMS
    b"\x91": lambda m: m._push(Call("builtins.frozenset", items=m._since_mark())),  # FROZENSET
    b"q": lambda m: m._remember(m._number(1)),  # BINPUT
    b"r": lambda m: m._remember(m._number(4)),  # LONG_BINPUT
    b"\x94": lambda m: m._remember(len(m._memo)),  # MEMOIZE
    b"h": lambda m: m._stack.append(m._memo[m._read(1)[0]]),  # BINGET
    b"j": lambda m: m._push(m._memo[m._number(4)]),  # LONG_BINGET
    b"c": lambda m: m._global(m._line(), m._line()),  # GLOBAL
    b"\x93": Machine._stack_global,  # STACK_GLOBAL
    b"R": Machine._call,  # REDUCE
    b"\x81": Machine._call,  # NEWOBJ
    b"\x92": lambda m: m._call(m._stack.pop()),  # NEWOBJ_EX
    b"0": lambda m: m._stack.pop(),  # POP
    b"1": Machine._since_mark,  # POP_MARK
    b"b": Machine._build,  # BUILD
}


def _no_opcode(code: bytes, position: int) -> DecodeError:
    if code == b"\0":
        return ChecksumError(
            f"the pickle is damaged: it has zeros at byte {position:,}, as a broken download leaves them",
            hint="Fetch or save it again.",
        )
    return DecodeError(
        f"the pickle is damaged, or not Paddle's: byte {position:,} is the "
        f"opcode 0x{code.hex()}, which paddle.save does not write"
    )


def _decimal(digits: bytes) -> int:
    if not digits.removeprefix(b"-").isdigit():
        raise damaged("a number has no digits")
    return int(digits)
