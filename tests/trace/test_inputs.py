"""Which argument each item of input_spec feeds, and what a signature records."""

from typing import NamedTuple

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import UsageError
from tests.run.pir.helpers import ROWS, Function, assert_close, random_tensor, reloaded

pytestmark = pytest.mark.filterwarnings("error::hubdesc.errors.HubDescWarning")

X, Y = random_tensor(3, 4), random_tensor(3, 4, seed=1)


def rows(name=None):
    return InputSpec([None, 4], name=name)


class Encoder(nn.Layer):
    def forward(self, x, segments=None, mask=None, *, shift=None):
        x = x if segments is None else x + segments
        x = x if mask is None else x * mask
        return x if shift is None else x - shift


@pytest.mark.parametrize(
    "specs",
    [
        [rows("x"), rows("mask")],
        [rows(), rows("mask")],
        [rows("x"), None, rows("mask")],
        [rows("x"), None, rows()],
        [rows("mask"), rows("x")],
    ],
)
def test_a_spec_feeds_the_argument_of_its_name(tmp_path, specs):
    assert_close(reloaded(Encoder(), tmp_path / "m", specs)(x=X, mask=Y), X * Y)


def test_a_spec_may_feed_a_keyword_only_argument(tmp_path):
    assert_close(reloaded(Encoder(), tmp_path / "m", [rows(), rows("shift")])(X, Y), X - Y)


def test_other_names_bind_by_place(tmp_path):
    assert_close(reloaded(Encoder(), tmp_path / "m", [rows("a"), rows("b")])(a=X, b=Y), X + Y)


class Wrapper(nn.Layer):
    def __init__(self):
        super().__init__()
        self.model = Encoder()

    def forward(self, *args, **kwargs):
        return self.model(*args, **kwargs)


def test_names_pass_through_a_wrapper(tmp_path):
    assert_close(reloaded(Wrapper(), tmp_path / "named", [rows("x"), rows("mask")])(X, Y), X * Y)
    assert_close(reloaded(Wrapper(), tmp_path / "placed", [rows("a"), rows("b")])(X, Y), X + Y)


class Options(nn.Layer):
    def forward(self, x, **options):
        return x * options["scale"]


def test_a_further_name_goes_to_the_keywords(tmp_path):
    assert_close(reloaded(Options(), tmp_path / "m", [rows(), rows("scale")])(X, scale=Y), X * Y)


def test_a_tensor_stands_for_its_shape(tmp_path):
    assert_close(reloaded(Encoder(), tmp_path / "m", [X])(Y), Y)


class Pair(NamedTuple):
    low: object
    high: object


class Detector(nn.Layer):
    def forward(self, batch, extra, threshold, how):
        image = batch.pop("image")
        span = batch["sizes"].high - batch["sizes"].low
        return (image * threshold if how == "scale" else image) + span + (extra or 0)


def test_nested_inputs_and_constants(tmp_path):
    spec = [{"image": rows("picture"), "sizes": Pair(rows(), rows())}, None, np.float32(0.5), "scale"]
    layer = reloaded(Detector(), tmp_path / "m", spec)
    inputs = hubdesc.load(tmp_path / "m").desc.signatures["forward"].inputs
    assert [(s.name, s.alias) for s in inputs] == [
        ("batch.image", "picture"),
        ("batch.sizes.0", "batch.sizes.0"),
        ("batch.sizes.1", "batch.sizes.1"),
    ]
    batch = {"image": X, "sizes": Pair(X, Y)}
    assert_close(layer(batch, None, 0.5, "scale"), X * 0.5 + (Y - X))
    assert_close(layer(batch), X * 0.5 + (Y - X))
    with pytest.raises(UsageError, match="threshold"):
        layer(batch, None, 0.25)


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ([rows("segments"), rows()], "'segments' names more than one input"),
        ([rows("mask")], "missing a required argument: 'x'"),
        ([rows(), object()], "InputSpec, not object"),
        ([{(1, 2): rows()}], "a key must be"),
        ([{"a": rows("mask")}, rows("mask")], "'mask' names more than one input"),
        ({"image": rows()}, r"input_spec=\[\{"),
    ],
)
def test_an_ambiguous_or_wrong_spec(tmp_path, specs, message):
    with pytest.raises(UsageError, match=message):
        hubdesc.save(Encoder(), tmp_path / "m", input_spec=specs)


def with_gaps(x):
    return {"loss": None, "states": [x, (x + 1, None)]}


def test_the_structure_of_the_result_is_recorded(tmp_path):
    model = Function(with_gaps)
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    result = hubdesc.load(tmp_path / "m").to_layer(structured=True)(X)
    assert paddle.utils.map_structure(lambda t: t if t is None else t.tolist(), result) == {
        "loss": None,
        "states": [model.linear(X).tolist(), ((model.linear(X) + 1).tolist(), None)],
    }
