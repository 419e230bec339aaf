"""A dtype from a file says where NumPy reads memory."""

import numpy as np
import pytest

import hubdesc
from hubdesc import module_desc_pb2 as pb


def stored_array(dtype, shape, raw, kind=pb.ARRAY):
    layout = {"name": dtype} if type(dtype) is str else {"items": [hubdesc.encode(dtype)]}
    return pb.FlexibleData(type=kind, ints=shape, raw=raw, **layout)


def record(size, *fields):
    """Each field is an offset, a dtype and a shape."""
    return size, False, *((f"f{index}", None, *field) for index, field in enumerate(fields))


def test_a_sound_layout_is_read():
    array = hubdesc.decode(stored_array(record(8, (4, "<i2", (2,)), (0, "|u1", ())), [1], bytes(range(8))))
    assert array["f0"].tolist() == [[0x0504, 0x0706]]
    assert array["f1"].tolist() == [0]


UNSOUND = {
    "an offset that overflows a C int": (record(8, (2**31 - 1, "<i2", ())), "do not fit"),
    "a field past the end": (record(8, (7, "<i2", ())), "do not fit"),
    "a shape that overflows": (record(8, (0, "<i8", (2**29, 2**29, 2**6))), "do not fit"),
    "fields that share bytes": (record(8, (0, "<i4", ()), (2, "<i4", ())), "do not fit"),
    "a negative offset": (record(8, (-1, "<i2", ())), "offset and shape"),
    "pointers in place of a shape": (record(8, (0, "|V0", "O")), "offset and shape"),
    "pointers within a shape": (record(8, (0, "|V0", ("O", ()))), "offset and shape"),
    "pointers": (record(8, (0, "|O", ())), "unknown dtype"),
    "a size that wraps": (record(2**32 + 8), "valid size"),
    "a text length that wraps": ("<U999999999", "unknown dtype"),
    "a time unit of zero": ("<M8[0s]", "unknown dtype"),
    "no character": ("<U2", "no character"),
    "no character in a field": (record(8, (4, ">U1", ())), "no character"),
}


@pytest.mark.parametrize(("kind", "shape"), [(pb.ARRAY, [1]), (pb.NUMPY_SCALAR, [])])
@pytest.mark.parametrize(("dtype", "cause"), UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_layout_is_refused(dtype, cause, kind, shape):
    with pytest.raises(hubdesc.DecodeError, match=cause):
        hubdesc.decode(stored_array(dtype, shape, b"\xff" * 8, kind))


@pytest.mark.parametrize(
    "array",
    [
        np.zeros(1, {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [0, 2], "itemsize": 8}),
        np.full(1, 0x110000, "u4").view("U1"),
    ],
    ids=["shared bytes", "no character"],
)
def test_what_would_not_be_read_is_not_written(array):
    with pytest.raises(hubdesc.EncodeError, match=r"cannot be stored|no character"):
        hubdesc.dumps(array)


@pytest.mark.parametrize("dtype", ["<U1", ">U1"])
def test_the_last_character_is_text(dtype):
    assert hubdesc.loads(hubdesc.dumps(np.array(["\U0010ffff"], dtype))).tolist() == ["\U0010ffff"]


@pytest.mark.parametrize(
    ("dtype", "shape", "raw"),
    [
        ("|V0", [3] * 25, b""),
        (record(0, (0, "|V0", ())), [10**6, 10**6], b""),
        (record(1, (0, "<i2", (10**9, 0))), [1], b"x"),
        (record(1, (0, record(0, (0, "<U0", ())), (10**9,))), [1000], bytes(1000)),
    ],
    ids=["many axes", "an empty field", "an empty axis in a field", "an array of empty records in a field"],
)
def test_billions_of_empty_items_are_compared_and_shown_in_brief(dtype, shape, raw):
    array = hubdesc.decode(stored_array(dtype, shape, raw))
    desc = hubdesc.ModuleDesc(extra_info={"hollow": array})
    assert hubdesc.ModuleDesc.from_bytes(desc.to_bytes()) == desc
    (change,) = hubdesc.diff(hubdesc.ModuleDesc(), desc)
    assert f"array {shape}>" in str(change)


def test_a_field_of_no_bytes_comes_back():
    array = np.ones(2, [("none", "S0"), ("count", "i2")])
    again = hubdesc.loads(hubdesc.dumps(array))
    assert (again.dtype, again.tolist()) == (array.dtype, [(b"", 1), (b"", 1)])
