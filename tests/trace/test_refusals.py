"""A refusal is short and names the user's line. Tracing ends, can be interrupted, and bears threads."""

import inspect
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.errors import EncodeError, UnsupportedError
from tests.run.pir.helpers import ROWS, Function, assert_close, random_tensor, reloaded


def comprehension(x):
    return paddle.stack([row.sum() for row in x])


def counted(x):
    return paddle.stack([x[i] for i in range(x.shape[0])])


def enumerated(x):
    return sum(row * i.astype("float32") for i, row in enumerate(x))


def through_numpy(x):
    return paddle.to_tensor(np.sort(x.numpy()))


def filtered(x):
    return [part for part in (x, -x) if part.sum() > 0]


def prints(x):
    return paddle.static.Print(x)


def long_error(x):
    return x if paddle.in_dynamic_mode() else int("wrong " * 30_000 + "\n" * 500)


def misfit(x):
    return x + paddle.ones([7, 7])


def recursing(x):
    return x if paddle.in_dynamic_mode() else recursing(x)


@pytest.mark.parametrize(
    ("function", "cause", "hint"),
    [
        (comprehension, "axis whose size is dynamic", "for statement"),
        (counted, "axis whose size is dynamic", "for statement"),
        (enumerated, "axis whose size is dynamic", "for statement"),
        (through_numpy, "needs the values of a tensor", "Paddle's operators"),
        (filtered, "needs the truth of a tensor", "paddle.where"),
        (prints, "may not hold:\n  print", "cannot print"),
        (long_error, "ValueError: invalid literal", "__cause__"),
        (misfit, "fails on the inputs of input_spec", "shapes and dtypes"),
        (recursing, "RecursionError", "__cause__"),
    ],
)
def test_a_refusal_has_the_cause_the_line_and_a_hint(tmp_path, function, cause, hint):
    with pytest.raises((EncodeError, UnsupportedError)) as caught:
        hubdesc.save(Function(function), tmp_path / "m", input_spec=ROWS)
    message, (source, first) = str(caught.value), inspect.getsourcelines(function)
    assert cause in message
    assert f"{__file__}:{first + 1}: {source[1].strip()}\n" in message
    assert hint in message.splitlines()[-1]
    assert len(message) < 900
    assert len(message.splitlines()) <= 4
    assert (caught.value.__cause__ is None) == (function is prints)


def guarded(x):
    try:
        is_huge = any(part.sum() > 1e9 for part in (x, -x))
    except TypeError:
        is_huge = False
    return x * (0 if is_huge else 1)


def test_an_error_that_the_model_catches_fixes_no_branch(tmp_path):
    with pytest.raises(EncodeError, match=r"(?s)needs the truth of a tensor.*is_huge = any"):
        hubdesc.save(Function(guarded), tmp_path / "m", input_spec=ROWS)


def test_a_refusal_lists_few_differences(tmp_path):
    model = nn.Sequential(*(Function(lambda x: x * (1 + paddle.in_dynamic_mode())) for _ in range(9)))
    with pytest.raises(EncodeError, match="and 17 more") as caught:
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    assert len(str(caught.value).splitlines()) < 9


class Unfaithful(nn.Layer):
    def forward(self, x):
        return x * (1 + paddle.in_dynamic_mode())


def test_a_difference_is_traced_to_its_sublayer(tmp_path):
    model = Function(nn.Sequential(nn.Tanh(), Unfaithful(), nn.Tanh()))
    with pytest.raises(EncodeError, match="the sublayer 'function.1'") as caught:
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    assert f"{__file__}:{Unfaithful.forward.__code__.co_firstlineno}: " in str(caught.value)


def test_a_sublayer_that_holds_its_parent(tmp_path):
    model = Function(paddle.tanh)
    model.linear.parent = model
    with pytest.raises(EncodeError, match="holds its parent"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


def test_a_comprehension_over_a_long_fixed_axis_is_traced(tmp_path):
    model, x = Function(comprehension), random_tensor(130, 4)
    assert_close(reloaded(model, tmp_path / "m", [paddle.static.InputSpec([130, 4])])(x), model(x))


def endless(x):
    while not paddle.in_dynamic_mode():
        x = paddle.tanh(x)
    return x


@pytest.mark.parametrize("function", [paddle.tanh, endless])
@pytest.mark.parametrize("at_operator", [1, 5])
def test_ctrl_c_inside_an_operator(tmp_path, function, at_operator):
    # Paddle calls this function for each operator, and turns what it raises into another error.
    calls = []

    def interrupted(frame, event, argument):
        is_called = frame.f_code is traceback.extract_stack.__code__  # a trace has its own in that place
        if is_called and not calls.append(None) and len(calls) == at_operator:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    model, handler = Function(function), signal.signal(signal.SIGINT, signal.default_int_handler)
    tracer = sys.gettrace()
    sys.settrace(interrupted)
    try:
        with pytest.raises(KeyboardInterrupt):
            hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    finally:
        sys.settrace(tracer)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert sys.getprofile() is None
    assert len(calls) < at_operator + 5
    assert model.training
    assert not (tmp_path / "m").exists()
    model.function = paddle.tanh
    assert_close(reloaded(model, tmp_path / "m")(random_tensor(3, 4)), model(random_tensor(3, 4)))


def test_threads_save_at_once(tmp_path):
    models, x = [Function(paddle.tanh) for _ in range(4)], random_tensor(3, 4)
    before = dict(vars(paddle.pir.Value)), dict(vars(paddle.Tensor)), dict(vars(paddle._C_ops))
    with ThreadPoolExecutor(4) as pool:
        layers = list(pool.map(reloaded, models, [tmp_path / str(i) for i in range(4)]))
    for layer, model in zip(layers, models, strict=True):
        assert_close(layer(x), model(x))
    assert (vars(paddle.pir.Value), vars(paddle.Tensor), vars(paddle._C_ops)) == before


@pytest.mark.filterwarnings("ignore:When training")
def test_threads_save_one_model(tmp_path):
    model, paths = Function(nn.BatchNorm1D(4)), [tmp_path / str(i) for i in range(4)]
    model.linear.bias.trainable = False
    hubdesc.save(model, paths[0], input_spec=ROWS)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: hubdesc.save(model, path, input_spec=ROWS), paths[1:]))
    assert len({hubdesc.load(path).digest for path in paths}) == 1


def test_a_thread_that_starts_during_a_trace_computes_eagerly(tmp_path):
    other, x, results = nn.Linear(4, 2), random_tensor(3, 4), []

    def compute():
        results.append((other(x) * 2).clip(0, 1)[:2].tolist())

    def waits_for_a_thread(h):
        thread = threading.Thread(target=compute)
        thread.start()
        thread.join()
        return h

    paddle.jit.not_to_static(waits_for_a_thread)
    hubdesc.save(Function(waits_for_a_thread), tmp_path / "m", input_spec=ROWS)
    compute()
    assert results == [results[-1]] * 7  # two traces, four trial runs, and this call
