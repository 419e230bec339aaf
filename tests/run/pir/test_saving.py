"""Saving leaves the model alone, gives the same bytes, and refuses what it cannot store faithfully."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import EncodeError, UnsupportedError, UsageError
from hubdesc.trace.patches import parameter_recorder
from tests.run.pir.helpers import ROWS, SEQUENCES, Function, assert_close, random_tensor, reloaded

pytestmark = pytest.mark.filterwarnings("ignore:When training")

SHIFTS = [paddle.full([4], float(i)) for i in range(3)]


class Busy(nn.Layer):
    """Does all that tracing and trial runs could leave a mark through."""

    def __init__(self, ending=paddle.tanh):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.5))
        self.register_buffer("calls", paddle.zeros([1]))
        self.register_buffer("total", paddle.zeros([1]))
        self.history = []
        self.ending = ending

    def forward(self, x):
        hidden = self.body(x) + SHIFTS[2] * SHIFTS[1] + SHIFTS[0]
        self.calls = self.calls + 1
        self.total.add_(paddle.ones([1]))
        self.history.append(hidden)
        return self.ending(hidden)


def everything_about(model):
    tensors = model.state_dict()
    return {
        "attributes": [{k: id(v) for k, v in vars(layer).items()} for layer in model.sublayers(True)],
        "modes": [layer.training for layer in model.sublayers(True)],
        "tensors": {name: (id(t), t.tolist(), t.stop_gradient) for name, t in tensors.items()},
        "gradients": {name: t.grad.tolist() for name, t in tensors.items() if t.grad is not None},
        "history": len(model.history),
        "methods": [vars(paddle.pir.Value).get(name) for name in ("add_", "copy_", "shape")],
        "process": (paddle.in_dynamic_mode(), paddle.is_grad_enabled()),
    }


def through_numpy(x):
    return paddle.to_tensor(np.sort(x.numpy()))


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("ending", [paddle.tanh, through_numpy])
def test_the_model_and_the_random_state_are_left_as_they_were(tmp_path, mode, ending):
    model = Busy(ending)
    model.body[0].bias.trainable = False
    model.body(random_tensor(3, 4)).sin().sum().backward()
    getattr(model, mode)()
    before = everything_about(model)
    paddle.seed(3)
    draw = paddle.rand([3])
    paddle.seed(3)
    if ending is paddle.tanh:
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    else:
        with pytest.raises(EncodeError, match="Busy.forward cannot be traced"):
            hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
        assert list(tmp_path.iterdir()) == []
    assert everything_about(model) == before
    assert_close(paddle.rand([3]), draw)
    assert model(random_tensor(3, 4)).shape == [3, 4]


def test_a_failed_trace_leaves_no_freed_values_for_the_next(tmp_path):
    model = Busy(through_numpy)
    with pytest.raises(EncodeError):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    # Whether a leftover crashes depends on where the next program is allocated, so look for it directly.
    assert not parameter_recorder._global_parameter_recorder.tensor2value
    model.ending = paddle.tanh
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


class Loop(Function):
    def forward(self, x):
        while x.abs().sum() < 400:
            x = self.function(x)
        return self.linear(x)


def test_a_loop_is_traced_with_copies_of_its_arguments(tmp_path):
    # A reference to one dangles once the loop gains a variable. The crash that follows is rare.
    are_copies = set()

    def doubled(x):
        if not paddle.in_dynamic_mode():
            block = paddle.pir.get_current_insertion_point().block()
            are_copies.update(a is not b for a, b in zip(block.args(), block.args(), strict=True))
        return x * 2

    paddle.jit.not_to_static(doubled)
    hubdesc.save(Loop(doubled), tmp_path / "m", input_spec=ROWS)
    assert are_copies == {True}


def test_saving_between_forward_and_backward(tmp_path):
    model = Busy()
    loss = model(random_tensor(3, 4)).sum()
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    loss.backward()
    assert model.body[0].weight.grad is not None


def save_seeded(path):
    paddle.seed(0)
    hubdesc.save(Busy(), path, input_spec=[InputSpec([None, 4])])


def test_the_same_model_gives_the_same_module_anywhere(tmp_path):
    nn.Sequential(*(nn.Linear(1, 1) for _ in range(11)))  # moves Paddle's name counters
    with paddle.no_grad():
        save_seeded(tmp_path / "here")
    script = "import sys; from tests.run.pir.test_saving import save_seeded; save_seeded(sys.argv[1])"
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "there"], cwd=Path(__file__).parents[3], check=True
    )
    assert hubdesc.load(tmp_path / "here").digest == hubdesc.load(tmp_path / "there").digest


def in_place(x):
    y = x * 2
    y.tanh_()
    return y


def python_random(x):
    return x * 2 if random.random() < 2 else x


def numpy_random(x):
    return x + np.random.rand()


def with_none(x):
    return None, x


def with_text(x):
    return {"logits": x, "label": "cat"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, :100] if x.shape[1] > 100 else x, "cannot be traced in eval mode"),
        (lambda x: x * 2 if paddle.in_dynamic_mode() else x, "output 0 differs"),
        (lambda x: x[:1] if paddle.in_dynamic_mode() else x, "output 0 has shape"),
        (in_place, "output 0 differs"),
        (python_random, "random generator"),
        (numpy_random, "random generator"),
        (with_none, "output 0 is NoneType"),
        (with_text, "output label is str"),
    ],
)
def test_what_the_tracer_would_change_is_refused(tmp_path, function, message):
    with pytest.raises(EncodeError, match=message):
        hubdesc.save(Function(function), tmp_path / "m", input_spec=SEQUENCES)
    assert not (tmp_path / "m").exists()


class Remembers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.previous = None

    def forward(self, x):
        y = x if self.previous is None else x + self.previous
        self.previous = x
        return y


class Counts(nn.Layer):
    def __init__(self, warm_up):
        super().__init__()
        self.steps, self.warm_up = 0, warm_up

    def forward(self, x):
        self.steps += 1
        return x * 2 if self.steps > self.warm_up else x * 3


@pytest.mark.parametrize("model", [Remembers(), Counts(warm_up=1)])
def test_state_in_python_is_refused_where_it_shows(tmp_path, model):
    with pytest.raises(EncodeError, match="second call"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


def test_state_in_python_is_refused_where_it_may_show_later(tmp_path):
    model = Counts(warm_up=100)
    with pytest.raises(EncodeError, match="changes Counts.steps"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    assert model.steps == 0


class Derived(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([4, 4])
        self.transposed = self.weight.t()

    def forward(self, x):
        return paddle.matmul(x, self.transposed)


def test_a_gradient_that_the_graph_would_lose_is_refused(tmp_path):
    with pytest.raises(EncodeError, match="the gradient of weight differs"):
        hubdesc.save(Derived(), tmp_path / "m", input_spec=ROWS)


def needs_nine_rows(x):
    return x.reshape([9, 4])


def test_a_graph_is_checked_at_a_size_that_it_names(tmp_path):
    model, x = Function(needs_nine_rows), paddle.rand([9, 4])
    assert reloaded(model, tmp_path / "m")(x).allclose(model(x))
    with pytest.raises(EncodeError, match="the gradient of 1.weight differs"):
        hubdesc.save(nn.Sequential(model, Derived()), tmp_path / "n", input_spec=ROWS)


class TakesLargeValues(nn.Linear):
    def forward(self, x):
        assert x.min() > 100
        return super().forward(x)


def test_a_graph_that_cannot_be_checked_needs_an_example(tmp_path):
    model, x = TakesLargeValues(4, 2), paddle.rand([3, 4]) + 101
    with pytest.raises(EncodeError, match=r"(?s)cannot be checked.*example tensor"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    layer = reloaded(model, tmp_path / "m", [x])
    layer.train()
    assert layer(x).allclose(model(x))


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def runs_python(x):
    return Doubled.apply(x)


def prints_in_a_branch(x):
    if x.sum() > 0:
        x = paddle.static.Print(x)
    return x


@pytest.mark.parametrize(("function", "operator"), [(runs_python, "pylayer"), (prints_in_a_branch, "print")])
def test_operators_that_do_more_than_compute_are_refused(tmp_path, function, operator):
    with pytest.raises(UnsupportedError, match=operator) as caught:
        hubdesc.save(Function(function), tmp_path / "m", input_spec=ROWS)
    assert operator in caught.value.features
    assert not (tmp_path / "m").exists()


class TwoInputs(nn.Layer):
    def forward(self, a, b):
        return a + b


@pytest.mark.parametrize(
    ("input_spec", "message"),
    [
        ({}, "names no method"),
        ({"forwad": ROWS * 2}, "Did you mean 'forward'"),
        (ROWS[0], "expected a list"),
        (ROWS, "cannot be called with 1 inputs"),
        ([ROWS[0], [None, 4]], "expected a paddle.static.InputSpec"),
        ([InputSpec([4], name="b"), InputSpec([4], name="c")], "'b' names more than one input"),
    ],
)
def test_a_wrong_input_spec(tmp_path, input_spec, message):
    with pytest.raises(UsageError, match=message):
        hubdesc.save(TwoInputs(), tmp_path / "m", input_spec=input_spec)
