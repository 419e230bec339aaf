"""Seeded changes to bytes, and to one part of a message, a JSON text or a pickle."""

import json
import pickle
import pickletools
import warnings

from google.protobuf.message import DecodeError, Message

INTS = (0, 1, 2, 3, 5, 6, 8, -1, 64, 2**31 - 1, 2**32 - 1, 2**62, -(2**63), *range(16, 24), *range(32, 46))
TEXTS = (
    *(
        "",
        "\n",
        "a\na\n",
        "../x",
        "True",
        "nan",
        "0",
        "<f4",
        "|V0",
        "<U1",
        "<M8[0s]",
        "|O",
        "[" * 70,
        "}",
        "*s",
    ),
    *("{i}", "learning_rate", "test.Color", "test.Point", "PosixPath", "WindowsPath", "sNaN", "sub_block"),
)


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        new = rng.choice((b"", rng.randbytes(1), b"\xff" * 4, data[other : other + 8]))
        data[at : at + rng.choice((0, 1, 1, len(new), len(new), 1000))] = new
    return bytes(data)


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            items = (
                [value]
                if isinstance(value, Message)
                else [value[k] for k in sorted(value)]
                if is_map
                else value
            )
            for item in items:
                if isinstance(item, Message):
                    yield from _messages(item)


def _scalar(field, rng, messages):
    if field.type == field.TYPE_STRING:
        present = [value for _, value in rng.choice(messages).ListFields() if type(value) is str]
        return rng.choice(present if present and rng.random() < 0.5 else TEXTS)
    if field.type == field.TYPE_BYTES:
        return rng.randbytes(rng.choice((0, 1, 4, 8, 16)))
    if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT):
        return rng.choice((0.0, -1.0, float("nan"), float("inf")))
    return rng.random() < 0.5 if field.type == field.TYPE_BOOL else rng.choice(INTS)


def _change_field(messages, rng):
    message = rng.choice(messages)
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.7 else list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)
    if rng.random() < 0.15:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        del value[rng.choice(sorted(value))]
    elif field.message_type:
        donor = rng.choice([m for m in messages if m.DESCRIPTOR.full_name == field.message_type.full_name])
        stored = donor.SerializePartialToString()
        (value if isinstance(value, Message) else value.add()).ParseFromString(stored)
    elif hasattr(value, "append"):
        at = rng.randrange(len(value) + 1)
        value[:] = [*value[:at], _scalar(field, rng, messages), *value[at + rng.randrange(2) :]]
    else:
        setattr(message, field.name, _scalar(field, rng, messages))


def mutate_message(schemas, data, rng):
    """The bytes as they were if they do not parse."""
    try:
        parsed = [list(_messages(schema.FromString(data))) for schema in schemas]
    except DecodeError:
        return data
    messages = max(parsed, key=len)
    for _ in range(rng.choice((1, 1, 2, 4))):
        try:
            _change_field(messages, rng)
        except (ValueError, TypeError, IndexError, DecodeError):  # the field cannot take that value
            continue
    return messages[0].SerializePartialToString(deterministic=True)


VALUES = (*INTS, *TEXTS, None, True, 0.5, float("inf"), 2**70, "\ud800", "a/b", [], [0], [[]], {}, {"": 0})


def _places(value):
    """Each container with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def mutate_json(data, rng):
    try:
        root = [json.loads(data)]
        places = list(_places(root))
    except (ValueError, RecursionError):
        return data
    holder, key = rng.choice(places)
    namesakes = [each[key] for each, other in places if other == key]
    donor = rng.choice(rng.choice((VALUES, namesakes, namesakes, [each[at] for each, at in places])))
    donor, how = json.loads(json.dumps(donor)), rng.random()
    if how < 0.7 or holder is root:
        holder[key] = donor
    elif how < 0.85:
        del holder[key]
    elif isinstance(holder, list):
        holder.insert(key, donor)
    else:
        holder[rng.choice([each for each in VALUES if type(each) is str])] = holder.pop(key)
    return json.dumps(root[0], separators=(",", ":")).encode()


def mutate_safetensors(data, rng):
    end = 8 + int.from_bytes(data[:8], "little")
    header = mutate_json(data[8:end], rng)
    return len(header).to_bytes(8, "little") + header + data[end:]


def _opcodes(data):
    found = list(pickletools.genops(data))
    ends = [start for _, _, start in found[1:]] + [len(data)]
    return [(op, data[start:end]) for (op, _, start), end in zip(found, ends, strict=True)]


def mutate_pickle(data, rng):
    """Another value in the place of one, so that the stack stays as it was. Nothing is unpickled."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            steps = _opcodes(data)
    except (ValueError, OverflowError):
        return data
    codes = [code for _, code in steps]
    pushes = [at for at, (op, _) in enumerate(steps) if not op.stack_before and op.stack_after]
    if not pushes:
        return data
    made = pickletools.optimize(pickle.dumps(rng.choice((*VALUES, (), (1, 2), b"", {1})), 3))[2:-1]
    at, other = rng.choice(pushes), rng.choice(pushes)
    codes[at] = rng.choice((made, made, codes[other], b"h" + rng.randbytes(1), codes[at] + b"\x85"))
    return b"".join(codes)


_TAR_FIELDS = ((0, 100), (124, 12), (156, 1), (157, 100), (257, 8), (345, 155), (482, 13))
_PAX = (
    "path=../x",
    "size=-1",
    "size=1e9",
    "GNU.sparse.map=0,9999999999",
    "GNU.sparse.major=1",
    "hdrcharset=x",
)


def mutate_tar(data, rng):
    """One field of a header, whose checksum then fits again, or one of its extended records."""
    start = 512 * rng.randrange(len(data) // 512 + 1)
    block = bytearray(data[start : start + 512].ljust(512, b"\0"))
    if block[257:262] == b"ustar":
        at, size = rng.choice(_TAR_FIELDS)
        texts = (
            b"%o" % abs(rng.choice(INTS)),
            b"\xff" * size,
            rng.choice(TEXTS).encode(),
            rng.randbytes(size),
        )
        new = rng.choice(b"0125xgLKS").to_bytes(1, "big") if size == 1 else rng.choice(texts)
        block[at : at + size], block[148:156] = new[:size].ljust(size, b"\0"), b" " * 8
        block[148:156] = b"%06o\0 " % sum(block)
    else:
        record = f" {rng.choice(_PAX)}\n".encode()
        block[: len(record) + 2] = b"%02d" % (len(record) + 2) + record
    return data[:start] + bytes(block) + data[start + 512 :]
