"""The compiled codec must not show, but for its speed."""

import contextlib
import gc
import random
import sys
from types import SimpleNamespace

import pytest

import hubdesc
from benchmarks import workloads
from hubdesc.testing import assert_same
from hubdesc.values import codec
from tests import examples
from tests.fuzz import two_codecs
from tests.fuzz.two_codecs import REGISTRY, agreed

pytestmark = pytest.mark.skipif(not codec.IS_COMPILED, reason="the compiled codec is not built")

PLAIN = {
    "config": workloads.config(),
    "tree": workloads.tree(2000),
    "vocab": workloads.vocab(2000),
    "floats": workloads.floats(2000),
    "records": workloads.records(200),
    "runs": [list(range(20)), ["a\nb"] * 20, ["é"] * 20, {1: b"x", -2: ()}, [0.5] * 20 + [None]],
    **{repr(leaf): leaf for leaf in (None, False, True, 0, -1, -0.0, "飞桨", b"\0")},
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_value_needs_no_python(name):
    with two_codecs.python_codec():
        data = hubdesc.dumps(PLAIN[name])
    assert codec._compiled.write(PLAIN[name], 10**8, None) == data
    assert_same(codec._compiled.read(data, None), PLAIN[name])


def test_python_gets_only_the_parts_that_are_not_plain():
    value, handed = {"plain": [1, "a"], "more": [None, {3}, 2j]}, []
    data = hubdesc.dumps(value)

    def write_part(whole, part, depth):
        handed.append(part)
        return [hubdesc.encode(part).SerializeToString()]

    assert codec._compiled.write(value, 10**8, SimpleNamespace(part=write_part)) == data
    assert handed == [{3}, 2j]
    assert codec._compiled.read(data, SimpleNamespace(part=lambda *_: "part"))["more"] == [
        None,
        "part",
        "part",
    ]


def test_both_codecs_agree_on_random_values_and_damaged_bytes():
    assert sum(two_codecs.compare_once(random.Random(seed)) for seed in range(200)) > 4000


def test_the_exact_size_is_allowed_where_a_value_is_measured_first():
    for value in ([hubdesc.ObjectSpec("long.name")] * 6000, [dict.fromkeys(range(15), 0.5)] * 500):
        data = hubdesc.dumps(value)
        assert agreed(hubdesc.dumps, value, max_bytes=len(data)) == data


class Hooked:
    def __init__(self, hook):
        self.hook = hook


HOOKS = hubdesc.Registry()
HOOKS.register(Hooked, "test.Hooked", to_fields=lambda hooked: hooked.hook() or {}, from_fields=Hooked)


def test_an_object_is_asked_for_its_fields_once_even_if_writing_fails():
    calls = []

    def fail():
        calls.append("bad")
        raise KeyError("gone")

    with pytest.raises(hubdesc.EncodeError, match="gone") as caught:
        hubdesc.dumps([Hooked(lambda: calls.append("good")), {"a": Hooked(fail)}], registry=HOOKS)
    assert calls == ["good", "bad"]
    assert caught.value.path == 'value[1]["a"]'
    assert type(caught.value.__cause__) is KeyError


@pytest.mark.parametrize("length", [3, 30])
@pytest.mark.parametrize("kind", [list, dict])
def test_a_container_that_is_emptied_while_it_is_written(kind, length):
    items = [Hooked(lambda: value.clear()), *([str(index)] for index in range(length))]
    value = items if kind is list else {str(index): item for index, item in enumerate(items)}
    del items
    assert hubdesc.loads(hubdesc.dumps([value], registry=HOOKS)) == [kind()]


def growth(work, watched):
    """How many blocks of memory, and references to these objects, 20 more calls leave behind."""

    def counts():
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()  # it holds names
        return sys.getallocatedblocks(), sum(map(sys.getrefcount, watched))

    for _ in range(10):  # until Python has specialized the code
        work()
    # A leak shows in every round. What another test's thread does to the process's counts shows in one.
    rounds = []
    for _ in range(2):
        before = counts()
        for _ in range(20):
            work()
        rounds.append([abs(after - count) for count, after in zip(before, counts(), strict=True)])
    return min(rounds, key=max)


def parts_of(value):
    yield value
    if type(value) in (list, tuple, dict):
        for item in [*value, *value.values()] if type(value) is dict else value:
            yield from parts_of(item)


def test_no_reference_is_leaked_or_lost_on_any_path():
    rng = random.Random(0)
    good = [examples.every_kind_of_value(), workloads.config(), PLAIN["runs"], workloads.records(16)]
    deep = [[[1]]]
    for _ in range(70):
        deep = {"k": [deep]}
    rows = [{"a": [index], "b": object() if index else 0} for index in range(16)]
    bad = [[good, object()], {"a": b"x", "b": [{1}, deep]}, rows]
    written = [hubdesc.dumps(value, registry=REGISTRY) for value in good]
    inputs = written + [two_codecs.damaged(data, rng) for data in written for _ in range(40)]

    def work():
        for value in good + bad:
            for limit in (10**8, 300):
                with contextlib.suppress(hubdesc.EncodeError):
                    hubdesc.dumps(value, registry=REGISTRY, max_bytes=limit)
        for data in inputs:
            with contextlib.suppress(hubdesc.HubDescError):
                hubdesc.loads(data, build=False)

    keys = list(hubdesc.loads(written[1]))  # the reader keeps short keys, and gives the same objects
    watched = {id(part): part for part in (*parts_of([good, bad, inputs]), *keys, NotImplemented)}
    for _ in range(2 if sys.version_info < (3, 11) else 0):  # it gives a function a cache at its 1024th call
        growth(work, [])
    assert max(growth(work, list(watched.values()))) < 20


def test_running_out_of_memory_anywhere_is_an_error_and_leaks_nothing():
    allocator = pytest.importorskip("_testcapi")
    value = [workloads.config(), PLAIN["runs"], workloads.records(16), workloads.floats(300)]
    data, outcomes = hubdesc.dumps(value), set()

    def work():
        for failing in range(500):
            for function, arguments, expected in (
                (codec._compiled.write, (value, 10**8, None), data),
                (codec._compiled.read, (data, None), value),
            ):
                allocator.set_nomemory(failing, failing + 1)
                try:
                    result = function(*arguments)
                except MemoryError:
                    result = NotImplemented
                finally:
                    allocator.remove_mem_hooks()
                outcomes.add("failed" if result is NotImplemented else result == expected)

    assert max(growth(work, list(parts_of(value)))) < 20
    assert outcomes == {"failed", True}
