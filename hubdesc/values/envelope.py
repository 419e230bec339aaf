"""The header of every message that hubdesc stores: magic number, kind, format version, checksum."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError as ProtobufDecodeError

from hubdesc.errors import ChecksumError, DecodeError, EncodeError, UsageError, VersionError
from hubdesc.values.limits import RAISE_THE_LIMIT, too_large
from hubdesc.wire.envelope_pb2 import Envelope

FORMAT_VERSION = 3
VALUE, DESCRIPTOR = Envelope.A_VALUE, Envelope.A_DESCRIPTOR
# A value has had one layout so far, and the manual promises that its bytes stay the same.
_WRITTEN = {VALUE: 1, DESCRIPTOR: FORMAT_VERSION}

_MAGIC = int.from_bytes(b"HUBD", "little")
_SIGNATURE = Envelope(magic=_MAGIC).SerializeToString()
# Fields 1 to 4 have a fixed size, so the checksum is checked before anything is parsed.
_HEADER = struct.Struct("<5sxBxBxI")
_CHECKSUM_AT = _HEADER.size - 4
_BYTES = bytes | bytearray | memoryview
_KINDS = {VALUE: ("a value", "hubdesc.loads"), DESCRIPTOR: ("a descriptor", "ModuleDesc.from_bytes")}
_OPENINGS = {
    (kind, version): Envelope(magic=_MAGIC, kind=kind, version=version, checksum=0).SerializeToString()[:-4]
    for kind in _KINDS
    for version in range(1, FORMAT_VERSION + 1)
}


def is_sealed(data: bytes) -> bool:
    return data.startswith(_SIGNATURE)


def seal(kind: Envelope.Kind, payload: Sequence[bytes | memoryview], limit: int) -> bytes:
    """`payload` is an Envelope without a header, in pieces; concatenated messages parse as one."""
    opening = _OPENINGS[kind, _WRITTEN[kind]]
    if _HEADER.size + sum(map(len, payload)) > limit:
        raise EncodeError(too_large(limit), hint=RAISE_THE_LIMIT)
    checksum = zlib.crc32(opening)
    for piece in payload:
        checksum = zlib.crc32(piece, checksum)
    return b"".join((opening, checksum.to_bytes(4, "little"), *payload))


def unseal(kind: Envelope.Kind, data: Any, limit: int) -> Envelope:
    payload_of(kind, data, limit)
    return open_message(kind, bytes(data))


def as_bytes(data: Any, limit: int) -> bytes:
    if not isinstance(data, _BYTES):
        raise UsageError(f"expected bytes, not {type(data).__name__}")
    if memoryview(data).nbytes > limit:
        raise DecodeError(too_large(limit), hint=RAISE_THE_LIMIT)
    return bytes(data)


def payload_of(kind: Envelope.Kind, data: Any, limit: int) -> memoryview:
    """What follows the header, once that and the checksum are found right."""
    data = as_bytes(data, limit)
    if len(data) < _HEADER.size or not is_sealed(data):
        raise ChecksumError("this is not hubdesc's format, or its first bytes are cut or damaged")
    _, stored_kind, version, checksum = _HEADER.unpack_from(data)
    opening, payload = data[:_CHECKSUM_AT], memoryview(data)[_HEADER.size :]
    if zlib.crc32(payload, zlib.crc32(opening)) != checksum:
        raise ChecksumError("the checksum does not match: the data is cut or damaged", hint="Copy it again.")
    if version > FORMAT_VERSION:
        raise VersionError(
            f"this is format version {version}, and this hubdesc reads up to {FORMAT_VERSION}",
            hint="To read it, upgrade hubdesc.",
        )
    if stored_kind != kind and stored_kind in _KINDS:
        holds, reader = _KINDS[stored_kind]
        raise DecodeError(f"this is {holds}, not {_KINDS[kind][0]}", hint=f"Read it with {reader}.")
    if opening != _OPENINGS.get((kind, version)):
        raise DecodeError(f"the header does not lead to {_KINDS[kind][0]}")
    return payload


def open_message(kind: Envelope.Kind, data: bytes) -> Envelope:
    envelope: Envelope = parse(Envelope(), data)
    if not envelope.HasField("value" if kind == VALUE else "desc"):
        raise DecodeError(f"the header does not lead to {_KINDS[kind][0]}")
    return envelope


def parse(message: Any, data: bytes) -> Any:
    try:
        message.ParseFromString(data)
    except (ProtobufDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DecodeError(f"the protobuf message is malformed: {error}") from error
    return message
