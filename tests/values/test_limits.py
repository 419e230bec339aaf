import datetime
import pickle
import subprocess
import sys
import zlib

import pytest

import hubdesc
from hubdesc import module_desc_pb2 as pb
from tests import examples
from tests.fuzz.targets import sealed

WRAPPERS = {
    "list": lambda inner: [inner],
    "long list": lambda inner: [inner, *range(20)],
    "tuple": lambda inner: (inner,),
    "dict": lambda inner: {"k": inner},
    "int keys": lambda inner: {1: inner},
    "frozenset": lambda inner: frozenset({inner}),
    "object": lambda inner: hubdesc.ObjectSpec("X", {"k": inner}),
}


def nested(wrap, depth, value=range(3)):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_values_nest_64_deep_and_no_more(wrap):
    assert hubdesc.loads(hubdesc.dumps(nested(wrap, 64)), build=False) == nested(wrap, 64)
    with pytest.raises(hubdesc.EncodeError, match="64 deep"):
        hubdesc.dumps(nested(wrap, 65))
    deeper = pb.FlexibleData(type=pb.PACKED_LIST, items=[hubdesc.encode(nested(wrap, 64))])
    with pytest.raises(hubdesc.DecodeError, match="64 deep"):
        hubdesc.decode(deeper, build=False)


def test_records_count_as_two_levels():
    rows = [{"a": 1}] * 20
    assert hubdesc.loads(hubdesc.dumps(nested(WRAPPERS["list"], 62, rows))) == nested(
        WRAPPERS["list"], 62, rows
    )
    with pytest.raises(hubdesc.EncodeError, match="64 deep"):
        hubdesc.dumps(nested(WRAPPERS["list"], 63, rows))


def test_a_cycle_is_an_error_that_says_where():
    loop = {"a": [1]}
    loop["a"].append(loop)
    with pytest.raises(hubdesc.EncodeError, match="contains itself") as caught:
        hubdesc.dumps([loop])
    assert caught.value.path == 'value[0]["a"][1]'


@pytest.mark.parametrize(
    "value",
    [
        b"x" * 100_000,
        [[2**40, "abc", 0.5, None]] * 9_000,
        [{"some key": 1, "b": "x"}] * 30_000,
        [[-1] * 20, ["字"] * 20, [2**62] * 20] * 2_000,
        [examples.every_kind_of_value()] * 60,
    ],
    ids=["bytes", "lists", "records", "runs", "everything"],
)
def test_the_byte_limit_is_the_same_for_writing_and_reading(value):
    types = {"registry": examples.registry()}
    data = hubdesc.dumps(value, **types)
    assert hubdesc.dumps(value, max_bytes=len(data), **types) == data
    assert len(hubdesc.loads(data, max_bytes=len(data), build=False)) == len(value)
    with pytest.raises(hubdesc.EncodeError, match="max_bytes"):
        hubdesc.dumps(value, max_bytes=len(data) - 1, **types)
    with pytest.raises(hubdesc.DecodeError, match="max_bytes"):
        hubdesc.loads(data, max_bytes=len(data) - 1)


def test_max_bytes_raises_the_limit_of_100_mb():
    value = bytes(100_000_001)
    with pytest.raises(hubdesc.EncodeError, match="100,000,000"):
        hubdesc.dumps(value)
    data = hubdesc.dumps(value, max_bytes=2 * 10**8)
    with pytest.raises(hubdesc.DecodeError, match="100,000,000"):
        hubdesc.loads(data)
    assert hubdesc.loads(data, max_bytes=2 * 10**8) == value


def test_what_would_expand_past_the_limit_is_refused_under_a_1_gb_cap(run_python):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
from benchmarks.refusals import BOMBS, refuse
print(sum(refuse(make()) for make in BOMBS.values()), len(BOMBS))
"""
    refused, tried = run_python(code, OPENBLAS_NUM_THREADS="1").split()
    assert refused == tried != "0"


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda: hubdesc.dumps({"a": [1, 2.5, "x"], "b": (None, b"y")}), hubdesc.loads),
        (lambda: hubdesc.dumps(None), hubdesc.loads),
        (lambda: examples.full_descriptor().to_bytes(), hubdesc.ModuleDesc.from_bytes),
        (lambda: (examples.FORMAT_1 / "pir" / "hubdesc.pb").read_bytes(), hubdesc.ModuleDesc.from_bytes),
    ],
    ids=["value", "none", "descriptor", "hubdesc.pb"],
)
def test_every_flipped_bit_and_every_cut_is_detected(write, read):
    data = write()
    read(data)
    for at in range(len(data)):
        for damaged in (
            data[:at],
            *(data[:at] + bytes([data[at] ^ 1 << b]) + data[at + 1 :] for b in range(8)),
        ):
            with pytest.raises(hubdesc.IntegrityError):
                read(damaged)


@pytest.mark.parametrize(
    "fields",
    [
        {"type": 99},
        {"type": pb.ARRAY, "name": "<f8", "ints": [2**40], "raw": b"12345678"},
        {"type": pb.ARRAY, "name": "|O", "ints": [1], "raw": b"12345678"},
        {"type": pb.ARRAY, "name": "<f8", "ints": [-1], "raw": b"12345678"},
        {"type": pb.DICT, "keys": ["a", "a"], "ints": [1, 2]},
        {"type": pb.DICT, "keys": ["a"], "ints": [1, 2]},
        {"type": pb.DICT, "key_items": [{"type": pb.PACKED_LIST}], "ints": [1]},
        {"type": pb.PACKED_LIST, "ints": [1], "floats": [1]},
        {"type": pb.PACKED_LIST, "order": "ii", "ints": [1]},
        {"type": pb.PACKED_LIST, "order": "i", "ints": [1, 2]},
        {"type": pb.PACKED_LIST, "order": "["},
        {"type": pb.PACKED_LIST, "order": "{N}"},
        {"type": pb.RECORDS, "keys": ["a", "b"], "items": [{"ints": [1]}, {"ints": [1, 2]}]},
        {"type": pb.DATE, "ints": [2020, 2, 30]},
        {"type": pb.DECIMAL, "s": "one"},
        {"type": pb.LIST, "list": {"data": {"999999999": pb.FlexibleData()}}},
        {"type": pb.MAP, "map": {"data": {"x": pb.FlexibleData()}, "keyType": {"x": pb.BOOLEAN}}},
    ],
    ids=str,
)
def test_a_malformed_message_is_refused(fields):
    with pytest.raises(hubdesc.DecodeError):
        hubdesc.decode(pb.FlexibleData(**fields))


def test_keys_chosen_to_share_a_hash_are_refused():
    crowd = [index * sys.hash_info.modulus for index in range(4000)]
    message = hubdesc.encode(crowd)
    message.type = pb.PACKED_SET
    with pytest.raises(hubdesc.DecodeError, match="same hash"):
        hubdesc.decode(message)
    with pytest.raises(hubdesc.EncodeError, match="same hash"):
        hubdesc.dumps(set(crowd))
    days = {hubdesc.ObjectSpec("X", {"at": [datetime.date.fromordinal(day)]}) for day in range(1, 4000)}
    assert hubdesc.loads(hubdesc.dumps(days), build=False) == days


def test_a_newer_format_says_to_upgrade():
    opening, payload = b"\rHUBD\x10\x02\x18\x04%", b"anything"
    data = opening + zlib.crc32(opening + payload).to_bytes(4, "little") + payload
    with pytest.raises(hubdesc.VersionError, match=r"(?s)version 4.*upgrade"):
        hubdesc.ModuleDesc.from_bytes(data)


def test_each_kind_names_its_own_reader():
    with pytest.raises(hubdesc.DecodeError, match="from_bytes"):
        hubdesc.loads(hubdesc.ModuleDesc().to_bytes())
    with pytest.raises(hubdesc.DecodeError, match="hubdesc.loads"):
        hubdesc.ModuleDesc.from_bytes(hubdesc.dumps(1))
    with pytest.raises(hubdesc.DecodeError, match="does not lead to"):
        hubdesc.loads(sealed(1, b""))


def test_protoc_decodes_it():
    pytest.importorskip("grpc_tools", reason="the pinned protoc needs a newer protobuf")
    command = ["-m", "grpc_tools.protoc", "-Iproto", "--decode=hubdesc.wire.Envelope"]
    text = subprocess.run(
        [sys.executable, *command, "hubdesc/wire/envelope.proto"],
        input=hubdesc.dumps({"rate": 0.25}),
        cwd=examples.ROOT,
        capture_output=True,
        check=True,
    ).stdout.decode()
    assert all(line in text for line in ("version: 1", 'keys: "rate"', "floats: 0.25"))


def test_an_error_keeps_its_facts_across_processes():
    error = hubdesc.UnknownTypeError("bad", names=["X"], file="f", path="p", hint="h")
    back = pickle.loads(pickle.dumps(error))  # noqa: S301
    assert (type(back), str(back), back.names) == (type(error), "f: p: bad\nh", ("X",))
