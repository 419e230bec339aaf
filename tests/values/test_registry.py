import collections
import dataclasses
import enum
import sys
from typing import Literal

import pytest

import hubdesc
from hubdesc import ObjectSpec
from tests.examples import Color, Config, Point, registry


def back(value, types):
    return hubdesc.loads(hubdesc.dumps(value, registry=types), registry=types)


def with_classes(*classes):
    types = hubdesc.Registry()
    for cls in classes:
        types.register(cls, cls.__name__)
    return types


def test_dataclasses_enums_and_namedtuples():
    value = {Config("a", (1,), Color.RED): [Point(1, 2.5), {Color.BLUE}]}
    assert repr(back(value, registry())) == repr(value)


def test_flags_and_untyped_namedtuples():
    Mode, Pair = enum.Flag("Mode", "READ WRITE"), collections.namedtuple("Pair", "a b")
    value = Pair(Mode.READ | Mode.WRITE, Mode(0))
    assert repr(back(value, with_classes(Mode, Pair))) == repr(value)


def test_post_init_does_not_change_a_value_a_second_time():
    @dataclasses.dataclass
    class Scaled:
        size: int
        steps: int = dataclasses.field(init=False, default=0)

        def __post_init__(self):
            self.size *= 2

    value = Scaled(3)
    value.steps = 7
    assert vars(back(value, with_classes(Scaled))) == {"size": 6, "steps": 7}


class Tokenizer:
    def __init__(self, words):
        self.words = words


def tokenizer_registry(built):
    types = hubdesc.Registry()

    def from_fields(fields):
        built.append(fields)
        return Tokenizer(**fields)

    types.register(Tokenizer, "Tok", to_fields=vars, from_fields=from_fields, fields={"words": list[str]})
    return types


def test_any_other_class_by_two_functions():
    assert back(Tokenizer(["a"]), tokenizer_registry([])).words == ["a"]


@pytest.mark.parametrize(
    "bad", [ObjectSpec("Tok", {"words": [1]}), ObjectSpec("Tok", {}), ObjectSpec("os.system", {"words": []})]
)
def test_no_constructor_runs_before_all_objects_are_checked(bad):
    built = []
    with pytest.raises(hubdesc.DecodeError, match=r"value\[1\]"):
        back([Tokenizer(["a"]), bad], tokenizer_registry(built))
    assert built == []


def test_objects_that_inert_data_could_not_tell_apart_are_refused():
    with pytest.raises(hubdesc.EncodeError, match="same fields"):
        hubdesc.dumps({Tokenizer([]), Tokenizer([])}, registry=tokenizer_registry([]))
    with pytest.raises(hubdesc.EncodeError, match="same fields"):
        hubdesc.dumps({(Tokenizer([]), 1), (Tokenizer([]), 1.0)}, registry=tokenizer_registry([]))


def test_members_that_only_a_nan_keeps_apart_both_come_back():
    value = {(ObjectSpec("X", {}), float("nan")) for _ in range(2)}
    assert len(hubdesc.loads(hubdesc.dumps(value), build=False)) == 2


def test_unknown_names_are_listed_together_and_nothing_is_imported():
    data = hubdesc.dumps([ObjectSpec("this"), {"k": ObjectSpec("a", {"inner": ObjectSpec("this.s")})}])
    with pytest.raises(hubdesc.UnknownTypeError) as caught:
        hubdesc.loads(data)
    assert caught.value.names == ("this", "a", "this.s")
    assert 'value[1]["k"]["inner"]' in str(caught.value)
    assert "this" not in sys.modules


def test_inert_objects_encode_back_unchanged():
    data = hubdesc.dumps({Config("a", (1,), Color.RED): Point(1)}, registry=registry())
    inert = hubdesc.loads(data, build=False)
    assert list(inert.values()) == [ObjectSpec("test.Point", {"x": 1, "y": 0.0})]
    assert hubdesc.dumps(inert) == data


@dataclasses.dataclass
class Typed:
    rate: "float" = 0.0
    mode: Literal["a", "b"] = "a"
    table: dict[str, list[int]] | None = None
    pair: tuple[int, str] = (0, "")
    point: Point | None = None


@pytest.mark.parametrize(
    "fields",
    [
        {"rate": "1"},
        {"mode": "c"},
        {"table": {"k": ["1"]}},
        {"pair": (1,)},
        {"point": ObjectSpec("Color", {"name": "RED"})},
        {"__class__": 1},
    ],
    ids=str,
)
def test_field_names_and_types_are_checked(fields):
    with pytest.raises(hubdesc.DecodeError, match=next(iter(fields))):
        back(ObjectSpec("Typed", fields), with_classes(Typed, Point, Color))


def test_fields_that_fit_or_have_a_default_pass():
    stored = ObjectSpec("Typed", {"rate": 1, "table": {"k": [1]}, "point": ObjectSpec("Point", {"x": 1})})
    assert back(stored, with_classes(Typed, Point)) == Typed(rate=1, table={"k": [1]}, point=Point(1))


def test_what_could_not_be_read_is_not_written():
    with pytest.raises(hubdesc.EncodeError, match="'rate' must be float"):
        hubdesc.dumps(Typed(rate="fast"), registry=with_classes(Typed))


def test_an_enum_member_is_a_key_and_no_attribute():
    with pytest.raises(hubdesc.DecodeError, match="__class__"):
        back(ObjectSpec("test.Color", {"name": "__class__"}), registry())


def test_a_subclass_and_another_registry_know_nothing_of_an_entry():
    types = registry()
    with pytest.raises(hubdesc.EncodeError, match="Child"):
        hubdesc.dumps(type("Child", (Config,), {})("a"), registry=types)
    assert "test.Config" in types
    assert "test.Config" not in hubdesc.Registry()


@pytest.mark.parametrize(
    ("cls", "name", "message"),
    [
        (Typed, "test.Config", "taken"),
        (Typed, "L2DecayRegularizer", "taken"),
        (Config, "other", "already registered"),
        (dict, "dict", "built in"),
        (Tokenizer, "Tok", "to_fields"),
        ("Typed", Typed, "class and then a name"),
    ],
)
def test_bad_registrations(cls, name, message):
    with pytest.raises(hubdesc.UsageError, match=message):
        registry().register(cls, name)
