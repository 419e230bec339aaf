"""Classes that are registered without functions, and the assertions that check them."""

import argparse
import collections
import dataclasses
import enum
import threading
import typing
from types import SimpleNamespace

import attrs
import pydantic
import pytest

import hubdesc
from hubdesc import ObjectSpec
from hubdesc.testing import assert_round_trip, assert_same
from hubdesc.values.sameness import same

NAN = float("nan")
REGISTRY = hubdesc.Registry()
T = typing.TypeVar("T")


def registered(cls):
    REGISTRY.register(cls, cls.__name__)
    return cls


def back(value):
    return hubdesc.loads(hubdesc.dumps(value, registry=REGISTRY), registry=REGISTRY)


def with_attributes(obj, **attributes):
    for name, value in attributes.items():
        object.__setattr__(obj, name, value)
    return obj


@registered
class Mode(enum.Enum):
    FAST = 1


@registered
@dataclasses.dataclass(frozen=True)
class Derived:
    sizes: list

    def __post_init__(self):
        self.sizes.append(0)
        if len(self.sizes) > 2:
            object.__setattr__(self, "is_long", True)
        object.__setattr__(self, "count", len(self.sizes))


class HasSlot:
    __slots__ = ("__hidden", "note")


@registered
@dataclasses.dataclass(slots=True)
class Slotted(HasSlot):
    size: int


@registered
@dataclasses.dataclass
class Box(typing.Generic[T]):
    item: T


@registered
@dataclasses.dataclass
class Loose:
    steps: int = None
    mode: str = Mode.FAST
    names: list[str] = dataclasses.field(default_factory=lambda: [1, Mode.FAST])
    rate: int = NAN


@registered
@dataclasses.dataclass
class Parsed:
    stages: str
    size: int = 1

    def __post_init__(self):
        self.stages = self.stages.split()


@registered
class LoosePair(typing.NamedTuple):
    size: int = None


@registered
class NotedPair(collections.namedtuple("Pair", "a b")):
    pass


@registered
@dataclasses.dataclass
class Output(collections.OrderedDict):
    loss: float


@registered
@attrs.define(frozen=True, cache_hash=True)
class Layers:
    widths: str = attrs.field(converter=lambda text: tuple(text.split()))
    _depth: int = attrs.field(default=1, converter=lambda depth: depth * 2)
    label: str = attrs.Factory(lambda self: f"{self._depth} deep", takes_self=True)


@registered
@attrs.define(slots=False)
class Rates:
    base: float
    floor: float = None


@registered
class Head(pydantic.BaseModel):
    size: int = None


@registered
class Settings(pydantic.BaseModel, extra="allow", frozen=True, use_enum_values=True):
    rate: float = pydantic.Field(alias="lr", gt=0)
    mode: Mode = Mode.FAST
    heads: list[Head] = []
    _seen: int = 0

    @pydantic.field_validator("rate")
    @classmethod
    def double(cls, rate):
        return rate * 2


@registered
class AttrDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


@registered
class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@registered
class EasyDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


@registered
class Doubling(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)


@registered
class Groups(collections.defaultdict):
    pass


@registered
class Steps(list):
    def __init__(self, unit, *steps):
        super().__init__(steps)
        self.unit = unit


@pytest.mark.parametrize(
    "value",
    [
        with_attributes(Derived([1]), count=7, classes=80),
        with_attributes(Slotted(1), note="a", _HasSlot__hidden=2),
        Slotted(1),
        Box[int](1),
        Loose(),
        Parsed("a b"),
        LoosePair(),
        with_attributes(NotedPair(1, 2), note="a"),
        {Layers("8 16", 3)},
        with_attributes(Rates(NAN), note="a"),
        Settings(lr=0.25, mode=Mode.FAST, heads=[{}, {"size": 2}], other=(1,)),
        AttrDict(b=AttrDict({1: 2}), a=[], keys_=3),
        AttrDict(),
        OwnDict(a=[1]),
        EasyDict(a=[1]),
        Doubling(b=1, a=2),
        Groups(list, a=[1]),
        Steps("epoch", 3, 5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_whole(value):
    built = back(value)
    assert_same(built, value)
    assert same(built, value) and repr(built) == repr(value)
    data = hubdesc.dumps(value, registry=REGISTRY)
    assert hubdesc.dumps(built, registry=REGISTRY) == data == hubdesc.dumps(hubdesc.loads(data, build=False))


def test_post_init_leaves_no_trace_of_its_second_run():
    assert vars(back(Derived([1]))) == {"sizes": [1, 0], "count": 2}


@registered
@dataclasses.dataclass
class Scaling:
    box: Box

    def __post_init__(self):
        self.box.item *= 2


def test_post_init_does_not_change_an_inner_object_a_second_time():
    assert back(Scaling(Box(3))).box == Box(6)


def test_a_field_that_was_deleted_stays_so():
    value = with_attributes(Loose(), note=1)
    del value.steps, value.names
    assert vars(back(value)).keys() == {"mode", "rate", "note"}


def test_data_without_attributes_gets_them_from_post_init():
    assert back(ObjectSpec("Derived", {"sizes": []})).count == 1


def test_a_dataclass_with_only_fields_is_stored_as_only_those():
    assert hubdesc.dumps(Box[int](1), registry=REGISTRY) == hubdesc.dumps(ObjectSpec("Box", {"item": 1}))


def test_an_attribute_that_cannot_be_stored_is_named():
    with pytest.raises(hubdesc.EncodeError, match=r'\["lock"\]'):
        back(with_attributes(Box(1), lock=threading.Lock()))


def test_the_items_of_a_dataclass_that_is_a_dict():
    value = Output(0.5)
    value["logits"] = [1]
    assert (back(value).loss, dict(back(value))) == (0.5, {"logits": [1]})


@pytest.mark.parametrize("base", [set, collections.deque, bytearray])
def test_the_items_of_any_other_base_are_not_dropped(base):
    cls = registered(dataclasses.make_dataclass(f"Named_{base.__name__}", [], bases=(base,)))
    with pytest.raises(hubdesc.EncodeError, match=f"holds as a {base.__name__} .* to_fields="):
        back(cls())


def test_items_that_are_attributes_stay_one_object():
    own, easy = back([OwnDict(a=[1]), EasyDict(a=[1])])
    own.b = 2
    assert own["b"] == 2 and easy.a is easy["a"]


def test_what_pydantic_keeps_beside_the_fields():
    value = Settings(lr=0.25, other=1)
    value._seen = 5
    built = back(value)
    assert built == value and (built.rate, built._seen, built.other) == (0.5, 5, 1)
    assert built.model_fields_set == {"rate", "other"}


def test_a_class_can_gain_a_field_with_a_default():
    assert back(ObjectSpec("Layers", {"widths": ("8",), "__converted__": ["widths"]})) == Layers("8")
    assert back(ObjectSpec("Parsed", {"stages": ["a"], "__converted__": ["stages"]})) == Parsed("a")
    assert back(ObjectSpec("Head", {})) == Head()
    stored = hubdesc.loads(hubdesc.dumps(Head(), registry=REGISTRY), build=False)
    assert back(ObjectSpec("Head", {"__dict__": stored.fields["__dict__"]})) == Head()


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("Loose", {"steps": "1"}, "'steps' must be int"),
        ("Loose", {"names": [2, 1]}, "'names' must be"),
        ("Loose", {"steps": "1", "__converted__": ["steps"]}, "no field '__converted__'"),
        ("Parsed", {"stages": "a", "size": "1", "__converted__": ["stages"]}, "'size' must be int"),
        ("Parsed", {"stages": "a", "__converted__": 1}, "must be list"),
        ("Parsed", {"stages": "a", "__dict__": {"size": "1"}}, "'size' is a field"),
        ("Rates", {"base": "1"}, "'base' must be float"),
        ("Settings", {}, "'rate' is missing"),
        ("Head", {"size": "1"}, "'size' must be int"),
        ("Steps", {"items": {}}, "'items' must be list"),
    ],
)
def test_fields_are_still_checked(name, fields, message):
    with pytest.raises(hubdesc.DecodeError, match=message):
        back(ObjectSpec(name, fields))


def test_a_stored_attribute_runs_no_setter():
    assert type(back(ObjectSpec("Box", {"item": 1, "__dict__": {"__class__": 1}}))) is Box


@pytest.mark.parametrize(
    "make",
    [
        lambda x: with_attributes(Box(0), other=x),
        lambda x: with_attributes(Slotted(0), note=x),
        lambda x: with_attributes(NotedPair(1, 2), note=x),
        lambda x: with_attributes(AttrDict(), note=x),
        lambda x: Steps(x),
        lambda x: Rates(x),
        lambda x: Head.model_construct(size=x),
        lambda x: argparse.Namespace(a=x),
        lambda x: SimpleNamespace(a=[x]),
        lambda x: slice(x),
        lambda x: {with_attributes(Layers(""), label=x)},
    ],
)
def test_sameness_looks_past_an_objects_own_equality(make):
    assert_same(make(float("nan")), make(float("nan")))
    for a, b in ((1, 1.0), (0.0, -0.0), (1, 2)):
        assert not same(make(a), make(b))
        with pytest.raises(AssertionError):
            assert_same(make(a), make(b))


def test_a_containers_own_settings_count():
    with pytest.raises(AssertionError, match="value.maxlen"):
        assert_same(collections.deque(maxlen=1), collections.deque(maxlen=2))
    with pytest.raises(AssertionError, match="value.default_factory"):
        assert_same(collections.defaultdict(list), collections.defaultdict(set))


def test_a_round_trip_finds_functions_that_change_a_type():
    registry = hubdesc.Registry()
    registry.register(Rates, "Rates", to_fields=vars, from_fields=lambda fields: Rates(float(fields["base"])))
    with pytest.raises(AssertionError, match="value.base: int 3 is not float 3.0"):
        assert_round_trip(Rates(3), registry=registry)
