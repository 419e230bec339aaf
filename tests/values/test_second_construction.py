"""A dataclass comes back the same, though its constructor runs a second time."""

import collections
import dataclasses
import enum
import threading
from typing import Any

import attrs
import paddle
import pydantic
import pytest

import hubdesc
from hubdesc import module_desc_pb2
from hubdesc.testing import assert_round_trip, assert_same

REGISTRY = hubdesc.Registry()


def registered(cls):
    REGISTRY.register(cls, f"tests.{cls.__name__}")
    return cls


def record(cls):
    return registered(dataclasses.dataclass(cls))


def back(value):
    return hubdesc.loads(hubdesc.dumps(value, registry=REGISTRY), registry=REGISTRY)


class Tokenizer:
    def __init__(self, words):
        self.words = words


REGISTRY.register(
    Tokenizer, "tests.Tokenizer", to_fields=lambda x: {"words": x.words}, from_fields=lambda f: Tokenizer(**f)
)


@record
class Stage:
    learning_rate: float
    other: Any = None


@record
class Slower:
    parts: list

    def __post_init__(self):
        for part in self.parts:
            part.learning_rate /= 2


@record
class Padded:
    tokenizer: Tokenizer

    def __post_init__(self):
        self.tokenizer.words.append("pad")


@record
class Locked(Padded):
    def __post_init__(self):
        super().__post_init__()
        self.lock = threading.Lock()


@record
class Owner:
    tokenizer: Tokenizer

    def __post_init__(self):
        self.tokenizer.owner = self


@record
class Labels:
    names: list

    def __init__(self, names):
        names.insert(0, "background")
        self.names = names


@record
class Rate:
    rate: float | None = None
    is_given = False

    def __post_init__(self):
        self.resolve()

    def resolve(self):
        if self.rate:
            self.is_given = True
        self.rate = self.rate or 0.1


@record
class Notes(dict):
    count: int = 0

    def __post_init__(self):
        if self.count:
            self["is_given"] = True
        self.count = self.count or 1


@registered
@attrs.define
class Pending:
    result: int = attrs.field(init=False)


@record
class Positive:
    count: int

    def __post_init__(self):
        self.count = int(self.count)
        if self.count < 1:
            raise ValueError("too few")


@registered
class PassesOn(Stage):
    def __init__(self, **options):
        super().__init__(other=3, **options)


@registered
@pydantic.dataclasses.dataclass
class Validated:
    names: str

    @pydantic.field_validator("names")
    @classmethod
    def split(cls, names):
        return names.split(",")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Slower([paddle.ParamAttr()]),
        lambda: Slower([Stage(1.0, paddle.CPUPlace())]),
        lambda: Padded(Tokenizer(["a"])),
        lambda: Labels(["cat"]),
        Rate,
        Notes,
        Pending,
        lambda: PassesOn(learning_rate=0.1),
        lambda: Validated("a,b"),
    ],
)
def test_it_comes_back_the_same(make):
    assert_round_trip(make(), registry=REGISTRY)


def test_writing_does_not_change_the_value():
    value = Locked(Tokenizer([]))
    assert back(value).tokenizer.words == value.tokenizer.words == ["pad"]


def test_the_constructor_sets_what_the_functions_leave_out():
    value = back(Owner(Tokenizer([])))
    assert value.tokenizer.owner is value


def test_a_constructor_still_refuses_what_it_checks():
    with pytest.raises(hubdesc.DecodeError, match="too few"):
        back(hubdesc.ObjectSpec("tests.Positive", {"count": 0}))


def test_a_cycle_through_an_object_with_a_lock_is_named():
    value = Locked(Tokenizer([]))
    value.tokenizer.words.append(value)
    with pytest.raises(hubdesc.EncodeError, match="contains itself"):
        back(value)


def test_a_made_up_member_is_refused():
    @registered
    class Code(enum.IntEnum):
        OTHER = 0

        @classmethod
        def _missing_(cls, value):
            member = int.__new__(cls, value)
            member._name_, member._value_ = "OTHER", value
            return member

    with pytest.raises(hubdesc.EncodeError, match="by its name"):
        back(Code(5))


@registered
class AttrDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@record
class Reader:
    options: dict[str, Any]


@pytest.mark.parametrize("key", ["keys", "values", "items", "get"])
def test_an_item_may_hide_a_method(key):
    assert_round_trip(Reader(AttrDict(**{key: ["image"]})), registry=REGISTRY)


@registered
class Steps(collections.OrderedDict):
    pass


@pytest.mark.parametrize(
    "value", [Stage(0.1, [1, (2, [3])]), collections.deque([[1]]), Steps(resize=1, crop=2)], ids=repr
)
def test_the_keyed_layout_keeps_what_a_registered_object_holds(value):
    message = module_desc_pb2.FlexibleData()
    hubdesc.from_pyobj_to_flexible_data(value, message, registry=REGISTRY)
    assert_same(hubdesc.from_flexible_data_to_pyobj(message, REGISTRY), value)
