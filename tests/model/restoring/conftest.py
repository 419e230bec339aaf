import itertools
import warnings

import pytest

import hubdesc
from hubdesc.descriptor.specs import ATTRIBUTES
from tests.building import write


@pytest.fixture(autouse=True)
def no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", hubdesc.HubDescWarning)
        warnings.filterwarnings("ignore", "When training, we now always track")
        yield


@pytest.fixture
def paths(tmp_path):
    return (tmp_path / str(number) for number in itertools.count())


@pytest.fixture
def saved(paths):
    """Saves a model, and returns the module."""

    def save(model, **options):
        hubdesc.save(model, path := next(paths), **options)
        return hubdesc.load(path)

    return save


@pytest.fixture
def values_only(paths):
    """A module of arrays without attributes, as a .pdparams or a .safetensors gives."""

    def pack(arrays, **fields):
        specs = {
            name: hubdesc.ParamSpec(shape=array.shape, dtype=array.dtype.name, unrecorded=ATTRIBUTES)
            for name, array in arrays.items()
        }
        return hubdesc.load(write(next(paths), arrays, specs=specs, **fields))

    return pack
