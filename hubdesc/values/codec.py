"""dumps, loads, encode and decode. The first two try the compiled codec, where it was built."""

from __future__ import annotations

from typing import Any

from hubdesc.errors import DecodeError, EncodeError, UsageError
from hubdesc.module_desc_pb2 import FlexibleData
from hubdesc.values import envelope, splicing
from hubdesc.values.decoder import Decoder
from hubdesc.values.encoder import Encoder
from hubdesc.values.limits import MAX_BYTES, RAISE_THE_LIMIT, byte_limit, too_large
from hubdesc.values.objects import build_objects
from hubdesc.values.registry import Registry
from hubdesc.wire.envelope_pb2 import Envelope

try:
    from hubdesc.values import _compiled

    IS_COMPILED = True
except ImportError:
    IS_COMPILED = False

_VALUE = Envelope.VALUE_FIELD_NUMBER


def dumps(obj: Any, *, registry: Registry | None = None, max_bytes: int = MAX_BYTES) -> bytes:
    """Return `obj` as bytes with a checksum. The same value always gives the same bytes."""
    limit = byte_limit(max_bytes)
    encoder = Encoder(registry, limit, True)  # lends its arrays; a keyword would slow a small value
    if IS_COMPILED:
        try:
            data: bytes = _compiled.write(obj, limit, encoder)
            if data is not NotImplemented:
                return data
        except EncodeError:  # the Python codec will say where
            pass
        encoder = encoder.afresh()
    node = encoder.encode(obj)
    if encoder.has_lent:
        return envelope.seal(envelope.VALUE, splicing.framed(_VALUE, splicing.serialize(node)), limit)
    return envelope.seal(envelope.VALUE, [Envelope(value=node).SerializeToString()], limit)


def loads(
    data: bytes, *, registry: Registry | None = None, build: bool = True, max_bytes: int = MAX_BYTES
) -> Any:
    """Return the value that `dumps` stored in `data`. With `build=False`, objects stay `ObjectSpec`s."""
    limit = byte_limit(max_bytes)
    if type(data) is not bytes or len(data) > limit:
        data = envelope.as_bytes(data, limit)
    decoder = Decoder()
    try:
        value = _compiled.read(data, decoder) if IS_COMPILED else NotImplemented
    except DecodeError:  # the Python codec will say where
        value = NotImplemented
    if value is NotImplemented:
        payload = envelope.payload_of(envelope.VALUE, data, limit)
        lifted = splicing.lift_arrays(payload, _VALUE) if len(payload) > splicing.LARGE else None
        message, decoder.lifted = lifted or (data, {})
        value = decoder.decode(envelope.open_message(envelope.VALUE, message).value)
    return build_objects(value, registry) if build and decoder.met_objects else value


def encode(obj: Any, *, registry: Registry | None = None, max_bytes: int = MAX_BYTES) -> FlexibleData:
    """Return `obj` as a `FlexibleData` message in the packed layout, to embed in another message."""
    limit = byte_limit(max_bytes)
    message = FlexibleData(**Encoder(registry, limit).encode(obj))
    if message.ByteSize() > limit:
        raise EncodeError(too_large(limit), hint=RAISE_THE_LIMIT)
    return message


def decode(
    message: FlexibleData, *, registry: Registry | None = None, build: bool = True, max_bytes: int = MAX_BYTES
) -> Any:
    """Return the value in a `FlexibleData` message of either layout. `build` is as in `loads`."""
    check_message(message)
    # Reading comes first: it stops at the depth limit, where measuring would overflow the stack.
    value = Decoder().decode(message)
    if message.ByteSize() > byte_limit(max_bytes):
        raise DecodeError(too_large(max_bytes), hint=RAISE_THE_LIMIT)
    return build_objects(value, registry) if build else value


def check_message(message: object) -> None:
    if not isinstance(message, FlexibleData):
        raise UsageError(f"expected a hubdesc.module_desc_pb2.FlexibleData, not {type(message).__name__}")
