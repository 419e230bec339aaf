"""Mixed precision, large integers, and what the check notices."""

import math

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.amp.auto_cast import amp_state
from paddle.static import InputSpec

import hubdesc
from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.errors import EncodeError
from hubdesc.graph.stored import read_stored
from hubdesc.trace.samples import integer_limits
from tests.run.pir.helpers import ROWS, SEQUENCES, Bare, Function, assert_close, random_tensor, reloaded

pytestmark = pytest.mark.filterwarnings("error::hubdesc.errors.HubDescWarning")

IDS = [InputSpec([None], "int64")]


def half_under_amp(x):
    return x.astype("float16").astype("float32") if amp_state() else x * 1


def test_tracing_does_not_look_like_mixed_precision(tmp_path):
    large = paddle.full([1, 4], 1e5)
    assert_close(reloaded(Bare(half_under_amp), tmp_path / "outside")(large), large)
    with paddle.amp.auto_cast(enable=False):
        state = amp_state()
        layer = reloaded(Bare(half_under_amp), tmp_path / "inside")
        assert amp_state() is state
    assert_close(layer(large), large)


@pytest.mark.parametrize("change", [lambda x: x.astype("float16").astype("float32"), lambda x: x * 1.0001])
def test_a_small_error_is_refused(tmp_path, change):
    model = Function(lambda x: x if paddle.in_dynamic_mode() else change(x))
    with pytest.raises(EncodeError, match="output 0 differs"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


def magnifying(x):
    return paddle.sin((x / paddle.full([], 3.0) if paddle.in_dynamic_mode() else x * (1 / 3)) * 3000)


def test_rounding_that_a_model_magnifies_is_allowed(tmp_path):
    model, x = Bare(magnifying), random_tensor(50, 4).clip(-1, 1)
    error = (reloaded(model, tmp_path / "m")(x) - model(x)).abs().max().item()
    assert 2e-5 < error < 1e-3


def sinusoids(steps):
    rates = 1 / 10000 ** (paddle.arange(0, 50, 2, dtype="float32") / 50) * (paddle.arange(25) + 1.0) ** 0.3
    return paddle.sin((steps.astype("float32")[:, None] + 4000) * rates)


def test_python_numbers_round_as_in_eager_mode(tmp_path):
    model, steps = Bare(sinusoids), paddle.arange(0, 1000, 37)
    assert reloaded(model, tmp_path / "m", IDS)(steps).tolist() == model(steps).tolist()


def windows(x):
    return x[: math.ceil(x.shape[0] / 7)]


def test_a_size_is_divided_exactly(tmp_path):
    layer = reloaded(Bare(windows), tmp_path / "m")
    assert [len(layer(paddle.ones([rows, 4]))) for rows in (21, 22, 49)] == [3, 4, 7]


def with_constants(number):
    def compute(ids):
        written = ids * 1
        written[0] = number
        return [
            *(ids + number, number - ids, ids * number, ids % number, ids // number, ids == number),
            *(ids.clip(0, number), ids.clip(-number), paddle.full_like(ids, number), written),
            *(paddle.full([ids.shape[0]], number, "int64"), paddle.to_tensor([min(number, 2**53), 1])),
            *(paddle.masked_fill(ids, ids > 0, number), nn.functional.pad(ids, [1, 1], value=number)),
        ]

    return Bare(compute)


@pytest.mark.parametrize("number", [2**24 + 1, 19_999_999, 2**40 + 3, 2**53 + 1])
def test_large_integers_are_exact(tmp_path, number):
    model, ids = with_constants(number), paddle.to_tensor([0, 1, number - 1, number, number + 1])
    for got, wanted in zip(reloaded(model, tmp_path / "m", IDS)(ids), model(ids), strict=True):
        assert got.tolist() == wanted.tolist()


def test_an_integer_that_cannot_be_kept_is_refused(tmp_path):
    model = Bare(lambda ids: ids == paddle.to_tensor([2**53 + 1]))
    with pytest.raises(EncodeError, match="would round 9007199254740993"):
        hubdesc.save(model, tmp_path / "m", input_spec=IDS)


@pytest.mark.parametrize("top", [1, 1000, 2**25])
def test_the_check_draws_more_than_zero_and_one(tmp_path, top):
    model = Bare(lambda ids: ids if paddle.in_dynamic_mode() else ids.clip(0, top))
    with pytest.raises(EncodeError, match=f"in the model, {top} in the graph"):
        hubdesc.save(model, tmp_path / "m", input_spec=IDS)


class Integers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 2)

    def forward(self, plain, small, ids, shifted, index, size, rounded, mask):
        table = self.words.weight
        return (
            *(plain * 3 + small.astype("int64"), self.words(ids.unsqueeze(0)), self.words(shifted + 1)),
            *(paddle.gather(table, index), paddle.arange(size.sum()), mask * 2),
            paddle.gather(table, (rounded.astype("float32") * 2).astype("int64")),
        )


def test_no_large_integer_is_drawn_for_an_index_or_a_size(tmp_path):
    specs = [InputSpec([2], "int32" if i == 1 else "int64") for i in range(8)]
    hubdesc.save(model := Integers(), tmp_path / "m", input_spec=specs)
    module = hubdesc.load(tmp_path / "m")
    (file,) = (tmp_path / "m").glob("graph-*/graph.json")
    program = read_stored(StoredGraph("pir", {file.name: file.read_bytes()})).programs
    inputs = module.desc.signatures["forward"].inputs
    limits = integer_limits(inputs, program["forward"]["eval"], model.state_dict())
    assert limits == [2**40, np.iinfo("int32").max, 9, 2, 2, 2, 2, 2]


def doubles_unless_single(x):
    longer = None
    if x.shape[1] > 1:
        longer = x
    return x if longer is None else x * 2


def test_a_variable_that_a_branch_may_leave_none_is_refused(tmp_path):
    with pytest.raises(EncodeError, match="only one side of a branch.*\n.*if longer is None"):
        hubdesc.save(Bare(doubles_unless_single), tmp_path / "m", input_spec=SEQUENCES)


def wrong_for_one_step(x):
    if x.shape[1] == 1:
        x = x * (1 + paddle.in_dynamic_mode())
    return x


def test_the_side_of_a_branch_for_length_one_is_checked(tmp_path):
    with pytest.raises(EncodeError, match=r"inputs \[1, 1, 4\]"):
        hubdesc.save(Bare(wrong_for_one_step), tmp_path / "m", input_spec=SEQUENCES)
