"""Seeded changes to bytes, and to one field of a protobuf message."""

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


def mutate_message(data, schemas, rng):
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
