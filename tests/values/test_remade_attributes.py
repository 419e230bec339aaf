"""An attribute that cannot be stored is left out only if the constructor makes the same one again."""

import dataclasses
import re
import threading

import pytest

import hubdesc


@dataclasses.dataclass
class Filter:
    pattern: str

    def __post_init__(self):
        self.compiled = [re.compile(self.pattern)]
        self.lock = threading.Lock()


REGISTRY = hubdesc.Registry()
REGISTRY.register(Filter, "tests.Filter")


def copied(value):
    return hubdesc.loads(hubdesc.dumps(value, registry=REGISTRY), registry=REGISTRY)


def test_it_is_made_again_and_takes_no_bytes():
    assert copied(Filter("a+")).compiled == [re.compile("a+")]
    inert = hubdesc.loads(hubdesc.dumps(Filter("a+"), registry=REGISTRY), build=False)
    assert dict(inert.fields) == {"pattern": "a+"}


def test_the_other_attributes_are_kept_beside_it():
    value = Filter("a+")
    value.hits = 3
    again = copied(value)
    assert (again.hits, again.compiled, again.lock.locked()) == (3, value.compiled, False)


@pytest.mark.parametrize("name", ["compiled", "added"])
def test_one_that_would_be_lost_is_refused(name):
    value = Filter("a+")
    setattr(value, name, [re.compile("b+")])
    with pytest.raises(hubdesc.EncodeError, match=name):
        copied(value)
