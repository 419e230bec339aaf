"""docs/format.md describes every field and every type that hubdesc stores."""

import re

from hubdesc import module_desc_pb2
from hubdesc.wire import envelope_pb2
from tests.examples import ROOT


def test_the_tables_have_each_field_and_type_with_its_number():
    page = (ROOT / "docs" / "format.md").read_text("utf-8")
    shown = {name: int(number) for name, number in re.findall(r"(?m)^\| `([\w.]+)` \| (\d+) \|", page)}
    fields = {
        f"{message.name}.{field.name}": field.number
        for schema in (module_desc_pb2, envelope_pb2)
        for message in schema.DESCRIPTOR.message_types_by_name.values()
        for field in message.fields
    }
    assert shown == fields | dict(module_desc_pb2.DataType.items())
