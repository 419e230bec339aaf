import collections
import copy
import datetime as dt
import decimal
import pathlib
import struct
import zoneinfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

import hubdesc
from hubdesc.values.sameness import same
from tests import examples


def exactly(value):
    """A form that is equal only for the same value, written apart from hubdesc's own comparison."""
    cls = type(value)
    if isinstance(value, np.ndarray | np.generic):
        parts = [exactly(value[name]) for name in value.dtype.names] if value.dtype.names else value.tobytes()
        return cls, str(value.dtype), value.shape, parts
    if cls in (float, complex):
        return cls, struct.pack("2d", value.real, value.imag)
    if cls in (list, tuple):
        return cls, [exactly(item) for item in value]
    if cls in (set, frozenset):
        return cls, sorted(repr(exactly(item)) for item in value)
    if isinstance(value, dict):
        return cls, [(exactly(key), exactly(item)) for key, item in value.items()]
    return cls, repr(value)


def round_trip(value):
    return hubdesc.loads(hubdesc.dumps(value))


texts = st.text(st.characters(exclude_categories=()), max_size=8) | st.sampled_from(["\n", "\ud800", "\0"])
floats = st.binary(min_size=8, max_size=8).map(lambda bits: struct.unpack("d", bits)[0]) | st.floats()
ints = st.integers() | st.sampled_from([2**63 - 1, 2**63, -(2**63), -(2**63) - 1, -(2**71), 2**4000])
offsets = st.timedeltas(dt.timedelta(hours=-23), dt.timedelta(hours=23))
zones = st.none() | st.builds(dt.timezone, offsets) | st.builds(dt.timezone, offsets, st.text(max_size=3))
path_texts = st.sampled_from(["", "a/b", "/a", "C:\\x", "../词", "\udcff", "//host/share/x"])
hashable_leaves = st.one_of(
    st.none(),
    st.booleans(),
    ints,
    floats,
    st.complex_numbers(),
    texts,
    st.binary(max_size=8),
    st.builds(range, ints, ints, ints.filter(bool)),
    st.builds(pathlib.PurePosixPath, path_texts),
    st.builds(pathlib.PureWindowsPath, path_texts),
    st.builds(pathlib.Path, path_texts),
    st.dates(),
    st.datetimes(dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1), timezones=zones),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
keys = st.recursive(
    hashable_leaves, lambda inner: st.tuples(inner, inner) | st.frozensets(inner), max_leaves=4
)
dtypes = st_numpy.nested_dtypes(max_leaves=3, max_itemsize=200) | st_numpy.unicode_string_dtypes()
arrays = st_numpy.arrays(dtypes, st_numpy.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
scalars = st_numpy.scalar_dtypes().flatmap(st_numpy.from_dtype)
long_runs = st.one_of(
    *(st.lists(kind, min_size=15, max_size=18) for kind in (ints, floats, texts, st.booleans())),
    *(st.dictionaries(kind, st.integers(), min_size=15, max_size=18) for kind in (ints, texts)),
    st.lists(st.fixed_dictionaries({"a": hashable_leaves, "b": st.lists(floats)}), min_size=15, max_size=18),
)
values = st.recursive(
    hashable_leaves | st.binary().map(bytearray) | arrays | scalars | long_runs,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.sets(keys),
        st.dictionaries(texts, inner),
        st.dictionaries(keys, inner),
        st.dictionaries(keys, inner).map(collections.OrderedDict),
    ),
    max_leaves=12,
)


@settings(max_examples=250)
@given(values)
def test_every_value_comes_back_the_same(value):
    data = hubdesc.dumps(value)
    back = hubdesc.loads(data)
    assert exactly(back) == exactly(value)
    assert hubdesc.dumps(back) == data
    assert same(back, value)
    assert exactly(hubdesc.decode(hubdesc.encode(value))) == exactly(value)


@settings(max_examples=50)
@given(arrays)
def test_arrays_come_back_the_same_and_writable(array):
    back = round_trip(array.T)
    assert exactly(back) == exactly(array.T)
    assert back.flags.writeable


LOOKALIKES = [
    0,
    "0",
    False,
    0.0,
    -0.0,
    None,
    b"0",
    0j,
    (),
    [],
    np.int64(0),
    np.float64(0),
    decimal.Decimal(0),
]


@pytest.mark.parametrize("copies", [1, 20])
def test_lookalikes_stay_distinct(copies):
    assert exactly(round_trip(LOOKALIKES * copies)) == exactly(LOOKALIKES * copies)
    assert len({hubdesc.dumps(value) for value in LOOKALIKES}) == len(LOOKALIKES)
    assert [[same(a, b) for b in LOOKALIKES] for a in LOOKALIKES] == np.eye(len(LOOKALIKES)).tolist()
    for zero in (0, False, 0.0):
        assert exactly(round_trip({zero: 1, "0": 2, None: 3})) == exactly({zero: 1, "0": 2, None: 3})


@pytest.mark.parametrize(
    "value",
    [
        [1] * 20 + [True],
        [1.0] * 20 + [1],
        [{"a": 1, "b": 2}] * 20 + [{"b": 2, "a": 1}],
        [{"a": 1}] * 20 + [collections.OrderedDict(a=1)],
        [{}] * 20,
        [""] * 20,
        {float("nan"): 1, float("nan"): 2},
        decimal.Decimal("-sNaN12"),
        dt.datetime(2020, 1, 1, fold=1),
        np.str_("a\0"),
        np.str_(""),
        np.bytes_(b"a\0"),
        np.longlong(1),
        np.datetime64("NaT", "s"),
        np.ones(2, np.dtype("i1,f8", align=True)),
        np.ones((), ">f4"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_values_that_a_shortcut_could_damage(value):
    assert exactly(round_trip(value)) == exactly(value)


def test_bfloat16():
    import ml_dtypes

    value = [np.array([1.5, -2], ml_dtypes.bfloat16), ml_dtypes.bfloat16(3)]
    assert exactly(round_trip(value)) == exactly(value)


def test_a_value_referred_to_twice_is_stored_twice():
    shared = {"a": list(range(100))}
    value = [shared] * 3000
    assert hubdesc.dumps(value) == hubdesc.dumps([copy.deepcopy(shared) for _ in value])
    first, second = round_trip([shared, shared])
    assert first == second == shared
    assert first["a"] is not second["a"]


def test_bytes_are_the_same_across_processes_and_hash_seeds(run_python):
    code = """
import hubdesc
from tests import examples
value = [examples.every_kind_of_value(), {"a", "b", 1.5, None, frozenset("xyz"), ("t", b"u")}, set("hash")]
print(hubdesc.dumps(value, registry=examples.registry()).hex(), examples.full_descriptor().to_bytes().hex())
"""
    assert len({run_python(code, PYTHONHASHSEED=seed) for seed in ("0", "1", "77")}) == 1


class Text(str):
    pass


@pytest.mark.parametrize(
    "stranger",
    [
        Text("a"),
        {Text("a"): 1},
        [Text("a")] * 20,
        [{"a": 1}] * 20 + [{Text("a"): 1}],
        collections.defaultdict(lambda: 0),
        examples.Point(1),
        examples.Color.RED,
        np.array([None]),
        np.ma.array([1]),
        np.longdouble(1),
        dt.datetime(2020, 1, 1, tzinfo=type("Zone", (zoneinfo.ZoneInfo.__base__,), {})()),
        print,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_is_refused_with_its_place(stranger):
    with pytest.raises(hubdesc.EncodeError) as caught:
        hubdesc.dumps({"a": [0, 1, 2, stranger]})
    assert caught.value.path.startswith('value["a"][3]')
    assert 'value["a"][3]' in str(caught.value)


def test_the_place_in_a_list_of_records():
    rows = [{"a": 1, "b": [object()] if row == 17 else None} for row in range(20)]
    with pytest.raises(hubdesc.EncodeError) as caught:
        hubdesc.dumps(rows)
    assert caught.value.path == 'value[17]["b"][0]'
