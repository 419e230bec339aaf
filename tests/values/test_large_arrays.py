"""Large arrays go around protobuf, which must not show."""

import dataclasses
import zlib

import ml_dtypes
import numpy as np
import pytest

import hubdesc
from hubdesc.testing import assert_same
from hubdesc.values import splicing
from hubdesc.wire.envelope_pb2 import Envelope

LARGE = np.arange(80_000, dtype="float64")


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    values: np.ndarray


REGISTRY = hubdesc.Registry()
REGISTRY.register(Table, "test.Table")
VALUES = {
    "alone": LARGE,
    "nested": {"a": [1, (LARGE, "x", LARGE + 1)], "b": np.ones(2), 3: {"c": LARGE.astype("int32")}, "d": 0.5},
    "records": [{"n": n, "values": LARGE + n} for n in range(16)],
    "strided": [LARGE.reshape(200, 400).T, LARGE[::-2], np.broadcast_to(1.0, (300, 300))],
    "dtypes": [LARGE.astype(kind) for kind in (">f8", "M8[s]", "S9", "U3", "f4,u1")],
    "bfloat16": np.tile(LARGE, 2).astype(ml_dtypes.bfloat16),
    "object": [Table(LARGE), LARGE.tobytes()],
    "many fields": [LARGE, *(np.ones(1) for _ in range(500))],
}


def sealed(payload):
    opening = hubdesc.dumps(None)[:10]
    return opening + zlib.crc32(opening + payload).to_bytes(4, "little") + payload


@pytest.mark.parametrize("name", VALUES)
def test_the_bytes_are_protobufs_own(name):
    data = hubdesc.dumps(VALUES[name], registry=REGISTRY)
    assert data == sealed(Envelope(value=hubdesc.encode(VALUES[name], registry=REGISTRY)).SerializeToString())
    assert_same(hubdesc.loads(data, registry=REGISTRY), VALUES[name])


def test_an_array_that_was_read_is_writable_and_its_own():
    data = bytearray(hubdesc.dumps([LARGE]))
    assert splicing.lift_arrays(memoryview(data)[14:], 5)[1][1] == LARGE.tobytes()
    (array,) = hubdesc.loads(data)
    array += 1
    assert array.flags.aligned
    assert_same(hubdesc.loads(data), [LARGE])


def test_a_changed_frame_reads_as_protobuf_reads_it(monkeypatch):
    def outcome(data):
        try:
            return hubdesc.loads(data)
        except hubdesc.DecodeError:
            return "refused"

    payload = hubdesc.dumps({"a": LARGE, "b": 1})[14:]
    for at in (*range(32), *range(len(payload) - 16, len(payload))):
        for bit in (1, 2, 8, 128):
            changed = bytearray(payload)
            changed[at] ^= bit
            data = sealed(bytes(changed))
            with monkeypatch.context() as patch:
                patch.setattr(splicing, "lift_arrays", lambda *_: None)
                plain = outcome(data)
            assert_same(outcome(data), plain)
