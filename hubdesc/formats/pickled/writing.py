"""A state dict as `paddle.save` writes it, one tensor in memory at a time."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import IO

import numpy as np

from hubdesc.errors import EncodeError
from hubdesc.formats.pickled.arrays import NAME_TABLE
from hubdesc.formats.weights import TensorSource
from hubdesc.frozen import FrozenMap

_PROTOCOL_4, _STOP = b"\x80\x04", b"."
_EMPTY_DICT, _SETITEM, _REDUCE, _BUILD = b"}", b"s", b"R", b"b"
_MARK, _TUPLE, _NONE, _TRUE, _FALSE = b"(", b"t", b"N", b"\x88", b"\x89"
_BYTES = b"\x8e"  # with a length of 8 bytes
_LONG, _FLOAT, _EMPTY_LIST, _APPENDS = b"\x8b", b"G", b"]", b"e"


def write_state_dict(
    file: IO[bytes],
    tensors: Mapping[str, TensorSource],
    names: Mapping[str, str],
    plain: Mapping[str, object] = FrozenMap(),
) -> None:
    """`names` has each tensor's internal name, and `plain` the entries that are built-in values."""
    file.write(_PROTOCOL_4 + _EMPTY_DICT)
    for key, tensor in tensors.items():
        file.write(_text(key) + _opening(tensor))
        tensor.write_to(file)
        file.write(_TUPLE + _BUILD + _SETITEM)
    for key, value in plain.items():
        file.write(_text(key) + _value(value) + _SETITEM)
    table = b"".join(_text(key) + _text(names[key]) + _SETITEM for key in tensors)
    file.write(_text(NAME_TABLE) + _EMPTY_DICT + table + _SETITEM + _STOP)


def pickled(value: object) -> bytes:
    """Of built-in values, with the same bytes in every Python."""
    return _PROTOCOL_4 + _value(value) + _STOP


def _value(value: object) -> bytes:
    match value:
        case None | bool():
            return {None: _NONE, True: _TRUE, False: _FALSE}[value]
        case int():
            size = value.bit_length() // 8 + 1
            return _LONG + size.to_bytes(4, "little") + value.to_bytes(size, "little", signed=True)
        case float():
            return _FLOAT + struct.pack(">d", value)
        case str():
            return _text(value)
        case bytes():
            return _BYTES + len(value).to_bytes(8, "little") + value
        case dict():
            return _EMPTY_DICT + b"".join(_value(k) + _value(item) + _SETITEM for k, item in value.items())
        case tuple():
            return _tuple(map(_value, value))
        case list():
            return _EMPTY_LIST + _MARK + b"".join(map(_value, value)) + _APPENDS
    raise EncodeError(f"a {type(value).__name__} cannot be written into a .pdparams file")


def _opening(tensor: TensorSource) -> bytes:
    """An empty array, and its state up to the values. NumPy 2 reads NumPy 1's names, but not the reverse."""
    arguments = _tuple([_global("numpy", "ndarray"), _tuple([_int(0)]), b"C\x01b"])
    empty = _global("numpy.core.multiarray", "_reconstruct") + arguments + _REDUCE
    state = _int(1) + _tuple(map(_int, tensor.shape)) + _dtype(tensor.dtype) + _FALSE
    return empty + _MARK + state + _BYTES + tensor.size.to_bytes(8, "little")


def _dtype(name: str) -> bytes:
    spelling = np.dtype("uint16" if name == "bfloat16" else name).str
    made = _global("numpy", "dtype") + _tuple([_text(spelling[1:]), _FALSE, _TRUE]) + _REDUCE
    return made + _tuple([_int(3), _text(spelling[0]), _NONE * 3, _int(-1), _int(-1), _int(0)]) + _BUILD


def _global(module: str, name: str) -> bytes:
    return f"c{module}\n{name}\n".encode()


def _tuple(items: Iterable[bytes]) -> bytes:
    return _MARK + b"".join(items) + _TUPLE


def _int(number: int) -> bytes:
    return b"\x8a\x08" + number.to_bytes(8, "little", signed=True)


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return b"X" + len(data).to_bytes(4, "little") + data
