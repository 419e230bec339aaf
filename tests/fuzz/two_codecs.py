"""Seeded values and bytes, on which the compiled codec must do just what the Python one does."""

import contextlib
import struct
import warnings
from collections import OrderedDict

import numpy as np

import hubdesc
from hubdesc import module_desc_pb2 as pb
from hubdesc.values import codec
from hubdesc.values.sameness import same
from hubdesc.wire.envelope_pb2 import Envelope
from tests import examples
from tests.fuzz.modules import sealed
from tests.fuzz.mutation import mutate_bytes, mutate_message

REGISTRY = examples.registry()
TEXTS = ("", "a", "b", "key", "\n", "a\nb", "\0", "é", "飞桨", "😀", "k" * 33, "x" * 127, "y" * 128)
INTS = (0, 1, -1, 63, 64, -65, 127, 128, 2**31, 2**62, 2**63 - 1, -(2**63))
ODD = ("\ud800", 2**63, -(2**63) - 1, b"", b"\0\xff", 1.5, None, True, (1, "a"), examples.Point(1, 2.0))
KINDS = list(examples.every_kind_of_value().values())
LARGE = (np.arange(2**15, dtype="float64"), "z" * 20_000, b"z" * 20_000)
LENGTHS = (0, 1, 1, 2, 2, 3, 5, 15, 16, 17, 40)


class Text(str):
    pass


class Items(list):
    pass


REFUSED = (Text("a"), Items(), object(), np.array([None]), examples.Config(5))


def some_text(rng):
    return rng.choice(TEXTS) if rng.random() < 0.3 else rng.choice(TEXTS[:4]) + str(rng.randrange(1000))


def some_line(rng):
    return some_text(rng).replace("\n", "")


def some_int(rng):
    return rng.choice(INTS) if rng.random() < 0.5 else rng.getrandbits(rng.randrange(1, 64)) - 9


def some_float(rng):
    return rng.choice((0.0, -0.0, float("nan"), *struct.unpack("2d", rng.randbytes(16))))


def some_leaf(rng):
    chance = rng.random()
    if chance < 0.03:
        return rng.choice(LARGE if chance < 0.0005 else REFUSED if chance < 0.002 else KINDS)
    if chance < 0.2:
        return rng.choice((*ODD, None, False))
    return rng.choice((some_text, some_int, some_float))(rng)


def some_keys(rng, count):
    make = rng.choice((some_text, some_line, some_line, some_int))
    keys = [make(rng) for _ in range(count)]
    if rng.random() < 0.1:
        keys.insert(rng.randint(0, count), rng.choice((*ODD, "a", 1, Text("a"))))
    return keys


def some_values(rng, count, budget):
    make = rng.choice((None, None, None, None, some_text, some_line, some_int, some_float))
    values = [make(rng) if make else some_value(rng, budget // (count + 1)) for _ in range(count)]
    if values and rng.random() < 0.2:
        values[rng.randrange(count)] = rng.choice((some_leaf(rng), rng.choice(values)))
    return values


def some_records(rng, budget):
    keys, count = some_keys(rng, rng.randrange(4)), rng.choice((15, 16, 20))
    columns = {key: some_values(rng, count, budget // 4) for key in keys}
    rows = [{key: column[index] for key, column in columns.items()} for index in range(count)]
    if rng.random() < 0.3:
        copied = {"".join(list(key)) if type(key) is str else key: 0 for key in columns}
        odd = (copied, dict(reversed(copied.items())), {**copied, "more": 1}, OrderedDict(copied), None)
        rows[rng.randrange(count)] = rng.choice(odd)
    return rows


def some_value(rng, budget):
    if budget < 1 or rng.random() < 0.15:
        return some_leaf(rng)
    kind = rng.choice((list, list, list, tuple, dict, dict, dict, "records", "rare"))
    if kind == "records":
        return some_records(rng, budget)
    values = some_values(rng, rng.choice(LENGTHS), budget)
    if kind in (list, tuple):
        return kind(values)
    keys = some_keys(rng, len(values))
    entries = dict(zip(keys, values, strict=False))
    if kind is dict:
        return entries
    return rng.choice((OrderedDict(entries), set(keys), hubdesc.ObjectSpec("X", {"a": values})))


def some_whole(rng):
    """Now and then it is near the depth limit, holds itself, or has one part many times over."""
    value = some_value(rng, rng.choice((1, 5, 30, 200)))
    chance = rng.random()
    if chance < 0.1:
        for _ in range(rng.randrange(58, 66)):
            value = rng.choice(([value], (value,), {"k": value}, {1: value}, [value, *[None] * 16]))
    elif chance < 0.103:
        value = [value]
        value.append({"again": value})
    elif chance < 0.11:
        value = [value] * 300
    return value


@contextlib.contextmanager
def python_codec():
    was, codec.IS_COMPILED = codec.IS_COMPILED, False
    try:
        yield
    finally:
        codec.IS_COMPILED = was


def outcome(function, *arguments, **options):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's, about old names of dtypes
            return "gave", function(*arguments, **options)
    except hubdesc.HubDescError as error:
        return type(error).__name__, str(error)


def agreed(function, argument, **options):
    """What both codecs give, or None if both raise the same error."""
    assert codec.IS_COMPILED, "the compiled codec is not built"
    compiled = outcome(function, argument, **options)
    with python_codec():
        expected = outcome(function, argument, **options)
    assert same(compiled, expected), (argument, options, compiled, expected)
    return compiled[1] if compiled[0] == "gave" else None


def change_order(payload, rng):
    envelope = Envelope.FromString(payload)
    message = rng.choice([envelope.value, envelope.value, *envelope.value.items[:2]])
    at = rng.randint(0, len(message.order))
    letters = "".join(rng.choices("sifNTF*[](){}", k=rng.randrange(3)))
    message.order = message.order[:at] + letters + message.order[at + rng.randrange(3) :]
    return envelope.SerializeToString()


def repeat_a_key(payload, rng):
    envelope = Envelope.FromString(payload)
    for message in (envelope.value, *envelope.value.items):
        keys = rng.choice((message.keys, message.inner_keys, message.int_keys))
        if keys:
            keys[-1] = rng.choice(keys)
    return envelope.SerializeToString()


def nest(payload, rng):
    """Near the depth limit, in brackets or in messages, or near protobuf's own in an ignored part."""
    message, levels = Envelope.FromString(payload).value, rng.randrange(58, 66)
    if rng.random() < 0.4:
        message = pb.FlexibleData(type=pb.TUPLE, items=[message], order="[" * levels + "*" + "]" * levels)
        return Envelope(value=message).SerializeToString()
    envelope = Envelope()
    inner = envelope.value
    for level in range(levels + rng.choice((0, 0, 38))):
        inner.type = pb.PACKED_LIST if level < levels - 1 else rng.choice((pb.PACKED_LIST, pb.NONE))
        inner = inner.items.add()
    inner.CopyFrom(message)
    return envelope.SerializeToString()


def change_one_byte(payload, rng):
    """The lengths stay right, so the change is met deep inside."""
    at = rng.randrange(len(payload))
    new = rng.choice((payload[at] ^ 1 << rng.randrange(8), payload[at] + 1, payload[at] - 1, 0, 10, 128))
    return payload[:at] + bytes([new % 256]) + payload[at + 1 :]


def change_a_field(payload, rng):
    return mutate_message([Envelope], payload, rng)


CHANGES = (change_order, repeat_a_key, nest, mutate_bytes, *[change_one_byte] * 4, *[change_a_field] * 3)


def damaged(data, rng):
    if rng.random() < 0.03:
        return mutate_bytes(data, rng)
    return sealed(Envelope.A_VALUE, rng.choice(CHANGES)(data[14:], rng))


def compare_large():
    """The ways that only millions of values or bytes take."""
    row = dict.fromkeys(map(str, range(1000)))
    for value in ([[None] * 3000] * 3000, [row] * 2000, {"a": [np.ones(2**20), b"x" * 2**22]}):
        assert agreed(hubdesc.dumps, value, max_bytes=10**6) is None
    for value in ([[0.5] * 3000] * 3000, {"a": [np.ones(2**20), b"x" * 2**22]}):
        assert agreed(hubdesc.dumps, value)
    assert agreed(hubdesc.loads, hubdesc.dumps(value))


def compare_once(rng):
    """Writes one value and reads it, whole and damaged. Gives the number of comparisons."""
    value = some_whole(rng)
    data = agreed(hubdesc.dumps, value, registry=REGISTRY)
    if data is None:
        return 1
    assert agreed(hubdesc.dumps, value, registry=REGISTRY, max_bytes=len(data)) == data
    assert agreed(hubdesc.dumps, value, registry=REGISTRY, max_bytes=len(data) - rng.choice((1, 9))) is None
    assert hubdesc.dumps(agreed(hubdesc.loads, data, build=False)) == data
    agreed(hubdesc.loads, data, registry=REGISTRY)
    for _ in range(20):
        agreed(hubdesc.loads, damaged(data, rng), build=False)
    return 25
