"""Large arrays go around protobuf, which would copy them three times each way. The bytes are the same."""

from __future__ import annotations

from hubdesc import module_desc_pb2 as pb
from hubdesc.values.leaves import Node

LARGE = 2**18
Piece = bytes | memoryview

_NUMBERS = {field.name: field.number for field in pb.FlexibleData.DESCRIPTOR.fields}
_ITEMS, _RAW, _TICKET = _NUMBERS["items"], _NUMBERS["raw"], _NUMBERS["i"]
_DOUBLE, _DELIMITED = 1, 2
_AN_ARRAY = pb.FlexibleData(type=pb.ARRAY).SerializeToString()
# Walking fields in Python pays only while they are few for their bytes.
_BYTES_PER_FIELD = 4096
_DEEPEST = 16


def serialize(node: Node) -> list[Piece]:
    """The node's message, in pieces. A `raw` that is a memoryview is one of them."""
    return _spliced(node) or [pb.FlexibleData(**node).SerializeToString()]


def _spliced(node: Node) -> list[Piece] | None:
    items = node.get("items", ())
    inner = list(map(_spliced, items))
    if type(node.get("raw")) is not memoryview and not any(inner):
        return None

    def fields(first: int, last: int) -> bytes:
        return pb.FlexibleData(
            **{k: v for k, v in node.items() if first <= _NUMBERS[k] <= last}
        ).SerializeToString()

    pieces: list[Piece] = [fields(0, _ITEMS - 1)]
    for item, spliced in zip(items, inner, strict=True):
        pieces += framed(_ITEMS, spliced or [pb.FlexibleData(**item).SerializeToString()])
    pieces.append(fields(_ITEMS + 1, _RAW - 1))
    pieces += framed(_RAW, [node["raw"]]) if "raw" in node else []
    return [*pieces, fields(_RAW + 1, len(_NUMBERS))]


def framed(number: int, pieces: list[Piece]) -> list[Piece]:
    return [opening(number, sum(map(len, pieces))), *pieces]


def opening(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a field."""
    return _varint(number << 3 | _DELIMITED) + _varint(size)


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


class _Unusual(Exception):
    """Protobuf must judge this message."""


def lift_arrays(message: memoryview, number: int) -> tuple[bytes, dict[int, memoryview]] | None:
    """A message that is one FlexibleData in this field, without its large arrays' values, and those.

    Each array keeps a ticket for its values in `i`, which it does not otherwise use.
    """
    try:
        ((found, _, value),) = _Lifter(1).fields(message)
    except (_Unusual, IndexError, ValueError):
        return None
    skeleton, lifted = lift_from_value(value)
    return (b"".join(framed(number, [skeleton])), lifted) if found == number and lifted else None


def lift_from_value(message: memoryview) -> tuple[bytes, dict[int, memoryview]]:
    """As `lift_arrays`, for the FlexibleData itself. An unusual one comes back whole."""
    lifter = _Lifter(len(message) // _BYTES_PER_FIELD)
    try:
        return b"".join(lifter.lift(message, 0)), lifter.lifted
    except (_Unusual, IndexError):
        return bytes(message), {}


class _Lifter:
    def __init__(self, most_fields: int) -> None:
        self.lifted: dict[int, memoryview] = {}
        self._fields_left = most_fields

    def lift(self, message: memoryview, depth: int) -> list[Piece]:
        if len(message) < LARGE or depth > _DEEPEST:
            return [message]
        fields = self.fields(message)
        numbers = [number for number, _, _ in fields]
        is_array = message[: len(_AN_ARRAY)] == _AN_ARRAY and numbers.count(1) == numbers.count(_RAW) == 1
        pieces: list[Piece] = []
        for number, whole, content in fields:
            if number == _ITEMS and content:
                pieces += framed(_ITEMS, self.lift(content, depth + 1))
            elif number == _RAW and content and is_array and _TICKET not in numbers:
                self.lifted[ticket := len(self.lifted) + 1] = content
                pieces.append(pb.FlexibleData(i=ticket).SerializeToString())
            else:
                pieces.append(whole)
        return pieces

    def fields(self, message: memoryview) -> list[tuple[int, memoryview, memoryview]]:
        """Each field's number, its bytes, and its content if it has a length."""
        found, at = [], 0
        while at < len(message):
            self._fields_left -= 1
            tag, start = _read_varint(message, at)
            if tag & 7 == _DELIMITED:
                size, start = _read_varint(message, start)
                end = start + size
            else:
                start = end = start + 8 if tag & 7 == _DOUBLE else _read_varint(message, start)[1]
            if end > len(message) or tag & 7 > _DELIMITED or self._fields_left < 0:
                raise _Unusual
            found.append((tag >> 3, message[at:end], message[start:end]))
            at = end
        return found


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for place in range(10):
        number |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return number, at + place + 1
    raise _Unusual
