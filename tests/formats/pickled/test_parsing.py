"""The parser, against Python's own pickle."""

import codecs
import collections
import contextlib
import io
import itertools
import operator
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hubdesc
from hubdesc.formats.pickled.objects import parse
from hubdesc.formats.pickled.writing import write_state_dict
from hubdesc.formats.weights import Weights
from hubdesc.values.sameness import same

PROTOCOLS = (2, 3, 4, 5)


def parsed(data, **options):
    return parse(io.BytesIO(data), "file", **options)


def values_of(data, folder):
    (folder / "file").write_bytes(data)
    with (folder / "file").open("rb") as file:
        weights = Weights({"a": parsed(data).location}, lambda _: contextlib.nullcontext({"file": file}))
        return weights["a"]


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
PLAIN = KEYS | st.floats()
LEAVES = PLAIN | st.complex_numbers() | st.sets(KEYS) | st.frozensets(KEYS)
VALUES = st.recursive(
    LEAVES | st.text(min_size=300) | st.binary(min_size=300),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


@given(VALUES, st.sampled_from(PROTOCOLS))
def test_plain_values_come_back(value, protocol):
    assert same(parsed(pickle.dumps([value, value], protocol)), [value, value])


@given(PLAIN | st.dictionaries(KEYS, st.lists(PLAIN | st.tuples(PLAIN))))
def test_written_plain_values_are_read_by_pythons_pickle(value):
    write_state_dict(file := io.BytesIO(), {}, {}, {"x": value})
    assert same(pickle.loads(file.getvalue())["x"], value)  # noqa: S301


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_numpy_scalars_and_arrays_of_text_are_plain_values(protocol):
    names = np.asfortranarray([["猫", "b"], ["c", "dog"]])
    value = [np.float32(0.5), np.int64(-3), np.bool_(True), np.uint16(9), np.str_("词"), names]
    assert same(parsed(pickle.dumps(value, protocol)), value)
    assert parsed(pickle.dumps(collections.OrderedDict(b=1, a=2), protocol)) == {"b": 1, "a": 2}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i8", ">c8", "<c16", ">f2", "?", "i1", ml_dtypes.bfloat16])
@pytest.mark.parametrize(("shape", "order"), [((), "C"), ((0, 3), "C"), ((3, 4, 50), "C"), ((3, 4, 50), "F")])
def test_an_array_reads_the_same_however_it_lies(tmp_path, protocol, dtype, shape, order):
    array = np.array(np.random.default_rng(0).normal(0, 30, shape), dtype, order=order)
    read = values_of(pickle.dumps(array, protocol), tmp_path)
    assert same(read, array.astype(array.dtype.newbyteorder("=")))
    assert read.flags.c_contiguous


@pytest.mark.parametrize("order", "<>")
def test_uint16_is_bfloat16(tmp_path, order):
    array = np.array([1.5, -2], ml_dtypes.bfloat16)
    assert same(values_of(pickle.dumps(array.view("u2").astype(order + "u2")), tmp_path), array)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_character_may_straddle_two_blocks_of_text(tmp_path, shift):
    array = np.full(400_000, 200, "uint8")
    array[:shift] = 1
    assert same(values_of(pickle.dumps(array, 2), tmp_path), array)


@pytest.mark.parametrize("wrong", [b"\xc4\x88", b"\x88\xc3", b"ab", b"\xc3a", b"\xc3\xc3"])
def test_damaged_text_is_found_when_the_reader_opens(tmp_path, wrong):
    data = pickle.dumps(np.full(500, 200, "uint8"), 2).replace(b"\xc3\x88", wrong, 1)
    with pytest.raises(hubdesc.IntegrityError, match="array at byte .* is damaged"):
        values_of(data, tmp_path)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_parsing_reads_no_array(protocol):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    file = Counting(pickle.dumps({str(n): np.ones(100_000, "float32") for n in range(5)}, protocol))
    assert len(parse(file, "file")) == 5
    assert 0 < file.count < 1000


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("value", "name"),
    [
        (Calls(operator.add, (2, 3)), "_operator.add"),
        (collections.Counter("a"), "collections.Counter"),
        (Calls(codecs.encode, ("a", "rot13")), "_codecs.encode"),
        (Calls(eval, ("1 + 1", {"data": np.ones(1)})), "builtins.eval"),
        (Calls(eval, ("data", {"data": np.ones(1), "more": 1})), "builtins.eval"),
        (Calls(eval, ("data", {"data": 1})), "builtins.eval"),
        (eval, "builtins.eval"),
        (Calls(np.ndarray, ((2**40,),)), "numpy.ndarray"),
    ],
)
def test_anything_but_data_is_inert_and_named_or_else_refused(value, name, protocol):
    data, unknown = pickle.dumps({"w": np.ones(2), "x": value}, protocol), set()
    spec = parsed(data, unknown=unknown)["x"]
    assert type(spec) is hubdesc.ObjectSpec and {spec.name} == unknown
    assert spec.name.lstrip("_") == name.lstrip("_")
    with pytest.raises(hubdesc.UnknownTypeError, match=name.lstrip("_")) as caught:
        parsed(data)
    assert caught.value.names == (spec.name,)


@pytest.mark.parametrize("function", [b"builtins\neval", b"builtins\nprint"])
@pytest.mark.parametrize("around", [b"%b0}", b"(%b1}", b"}%bb", b"}K\x01%bsK\x01Ns"])
def test_a_call_whose_result_is_thrown_away_is_named_too(function, around):
    unknown = set()
    parsed(b"\x80\x04" + around % (b"c" + function + b"\n\x8c\x011\x85R") + b".", unknown=unknown)
    assert unknown == {function.decode().replace("\n", ".")}


def test_the_one_form_of_eval_that_paddle_writes_is_a_tensor():
    assert parsed(pickle.dumps(Calls(eval, ("data", {"data": np.ones(3)})))).location.shape == (3,)


def test_an_array_of_unknown_numbers_is_refused():
    with pytest.raises(hubdesc.UnsupportedError, match="neither numbers nor text"):
        parsed(pickle.dumps(np.zeros(2, ml_dtypes.float4_e2m1fn)), unknown=set())


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("dtype", ["<f4", ">i8", "U3"])
def test_a_permuted_array_in_protocol_5(tmp_path, axes, dtype):
    array = np.arange(120).astype(dtype).reshape(4, 5, 6).transpose(axes)
    data = pickle.dumps(array, 5)
    assert (parsed(data) if dtype == "U3" else values_of(data, tmp_path)).tolist() == array.tolist()


def doubled(times):
    value = ["x"]
    for _ in range(times):
        value = [value, value]
    return value


def shared_chain():
    """No list is deep where it is first met."""
    chain = [[]]
    for _ in range(100):
        chain.append([chain[-1]])
    return chain


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"\x80\x04N" + b"\x85" * 200_000 + b".", "nest more than"),
        (pickle.dumps(shared_chain()), "nest more than"),
        (b"\x80\x04]\x94h\x00a.", "contains itself"),
        (pickle.dumps(doubled(50)), "come to more than"),
        (pickle.dumps(["x" * 10_000] * 10_000), "come to more than"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**62) + b".", "is cut"),
        (b"\x80\x04\x8b" + struct.pack("<I", 2**30), "a number of"),
        (b"\x80\x04j\xff\xff\xff\xff.", "not there"),
        (b"\x80\x04}]Ns.", "a key or a set's member"),
        (b"\x80\x04NQ.", "opcode 0x51"),
        (pickle.dumps(dict.fromkeys(n * (2**61 - 1) for n in range(4000))), "same hash"),
        (pickle.dumps(np.ones(7, "f4")).replace(b"K\x07\x85", b"K\x08\x85"), "28 bytes are no float32"),
        (pickle.dumps({}, 0), "no pickle of protocol 2"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_limits_and_damage(data, problem):
    with pytest.raises(hubdesc.DecodeError, match=problem):
        parsed(data)


def test_max_bytes_bounds_the_opcodes():
    with pytest.raises(hubdesc.DecodeError, match="more than 500 opcodes"):
        parsed(pickle.dumps([None] * 1000), max_bytes=10_000)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_file_that_is_cut_anywhere_says_so(protocol):
    data = pickle.dumps({"w": np.arange(100.0), "epoch": 3}, protocol)
    for end in range(len(data)):
        with pytest.raises(hubdesc.IntegrityError, match="is cut"):
            parsed(data[:end])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_tail_of_zeros_of_any_length_is_refused(protocol):
    data = pickle.dumps({"w": np.arange(100.0), "epoch": 3}, protocol)
    for end in range(len(data)):
        with pytest.raises(hubdesc.DecodeError):
            parsed(data[:end].ljust(len(data), b"\0"), unknown=set())
