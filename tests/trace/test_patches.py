"""What a trace patches in Paddle: how much, what each patch is for, and the check that comes before."""

import functools
import operator
import re
import subprocess
import sys
import traceback

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.distributed.fleet.utils import recompute
from paddle.jit import dy2static
from paddle.jit.dy2static import convert_call_func, program_translator
from paddle.nn.layer import layers
from paddle.quantization.quanters.abs_max import FakeQuanterWithAbsMaxObserverLayer
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import EncodeError, UnsupportedError
from hubdesc.trace.patches import PARTS, parameter_recorder
from tests.examples import ROOT
from tests.run.pir.helpers import (
    ROWS,
    Bare,
    Function,
    assert_behaves_alike,
    assert_close,
    random_tensor,
    reloaded,
)
from tests.run.pir.test_detection_and_quantization import trained_with_quantization

IDS = [InputSpec([None], "int64")]
IMAGES = [InputSpec([None, 4, None, None])]


def members_of_paddle():
    recorder = parameter_recorder._global_parameter_recorder
    owners = {name: module for name, module in list(sys.modules.items()) if name.startswith("paddle.")}
    owners = {name: module for name, module in owners.items() if not name.endswith("pir.ops")}
    owners |= {
        "paddle.Tensor": paddle.Tensor,
        "paddle.pir.Value": paddle.pir.Value,
        "paddle.pir.Block": paddle.pir.Block,
        "paddle.base.layer_helper.LayerHelper": LayerHelper,
        f"{parameter_recorder.__name__}._global_parameter_recorder": recorder,
    }
    return {
        f"{name}.{key}": item
        for name, owner in owners.items()
        for key, item in vars(owner).items()
        if callable(item) or isinstance(item, property | program_translator.FunctionCache)
    }


def test_how_much_is_patched_and_that_all_of_it_is_checked_and_put_back(tmp_path):
    during = {}

    def looks(x):
        if not paddle.in_dynamic_mode():
            during.update(members_of_paddle())
        return x

    paddle.jit.not_to_static(looks)
    hubdesc.save(Function(looks), tmp_path / "first", input_spec=ROWS)  # Paddle imports some modules late
    before = members_of_paddle()
    hubdesc.save(Function(looks), tmp_path / "second", input_spec=ROWS)
    assert members_of_paddle() == before
    changed = {name for name, item in during.items() if before.get(name) is not item}
    assert len(changed) == 95
    checked = {f"{module}.{name}" for module, parts in PARTS.items() for name in re.findall(r"[\w.]+", parts)}
    assert changed & before.keys() <= checked


def without(owner, name):
    return lambda monkeypatch: monkeypatch.delattr(owner, name)


def replaced(owner, name, other):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, other)


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (without(layers, "name_struct"), "layers.name_struct"),
        (without(paddle._C_ops, "fold"), "_C_ops.fold"),
        (without(paddle.pir.Value, "__mod__"), "Value.__mod__"),
        (replaced(dy2static, "Ld", lambda x, scope: x), "dy2static.Ld"),
        (replaced(convert_call_func, "is_unsupported", None), "is_unsupported"),
        (replaced(F.pooling, "convert_to_list", lambda n, value, name: value), "convert_to_list"),
        (replaced(program_translator, "_FUNCTION_CACHE", {}), "_FUNCTION_CACHE"),
    ],
)
def test_a_paddle_whose_part_has_changed(tmp_path, monkeypatch, change, part):
    calls = []
    change(monkeypatch)
    before = members_of_paddle()
    with pytest.raises(UnsupportedError, match=f"(?s)Paddle {paddle.__version__}.*{part}") as caught:
        hubdesc.save(Bare(calls.append), tmp_path / "m", input_spec=ROWS)
    assert len(caught.value.features) == 1
    assert (calls, list(tmp_path.iterdir()), members_of_paddle()) == ([], [], before)


def test_a_paddle_that_lacks_what_the_tracer_imports(tmp_path):
    script = """
import sys, paddle, hubdesc
del paddle.jit.dy2static.convert_operators.convert_assert, paddle.pir.core.static_op_arg_cast_guard
try:
    hubdesc.save(paddle.nn.Tanh(), sys.argv[1], input_spec=[paddle.static.InputSpec([2])])
except hubdesc.UnsupportedError as error:
    print(*error.features)
hubdesc.save(paddle.nn.Linear(2, 2), sys.argv[1])
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "m"], cwd=ROOT, check=True, capture_output=True, text=True
    )
    assert re.findall(r"(\w+)\(", done.stdout) == ["convert_assert", "static_op_arg_cast_guard"]


class Holder(nn.Layer):
    """Code that is not rewritten meets the stored tensor itself, since a list hides it from Paddle."""

    def __init__(self, function, stored):
        super().__init__()
        self.function, self.hidden = function, [stored]
        self.add_parameter("weight", stored) if hasattr(stored, "trainable") else None

    def forward(self, x):
        return self.compute(x)

    @paddle.jit.not_to_static
    def compute(self, x):
        return self.function(self.hidden[0], x)


def weight():
    return paddle.create_parameter([4, 4], "float32", default_initializer=nn.initializer.Uniform(0.5, 2))


def assert_traced(tmp_path, model, x):
    """The stored tensor is changed afterwards, so that a result that was computed at once would show."""
    layer = reloaded(model, tmp_path / "m", [InputSpec(x.shape, x.dtype)])
    for tensor in (*model.hidden, *layer.parameters(), *layer.buffers()):
        tensor.set_value(tensor.detach() + 1)
    assert_behaves_alike(layer, model, x)


ARITHMETIC = ["add", "sub", "mul", "truediv", "pow", "floordiv", "mod"]
BITWISE = ["and", "or", "xor"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def operands(name):
    if name in (*BITWISE, "floordiv", "mod", "invert"):
        return paddle.to_tensor([3, 5, 6, 9]), paddle.to_tensor([1, 2, 7, 10])
    return weight(), random_tensor(4, 4).abs()


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, *COMPARISONS, "matmul"])
def test_an_operator_on_a_stored_tensor(tmp_path, name):
    apply, (stored, x) = getattr(operator, f"__{name}__"), operands(name)

    def function(stored, x):
        other = x.abs() + 1
        reflected = stored.__rmatmul__(other) if name == "matmul" else apply(2, stored)
        with_a_number = other if name in ("matmul", *BITWISE) else apply(stored, 2)
        return apply(stored, other), apply(other, stored), reflected, with_a_number

    assert_traced(tmp_path, Holder(function, stored), x)


@pytest.mark.parametrize("name", ["abs", "neg", "invert"])
def test_an_operator_on_a_stored_tensor_alone(tmp_path, name):
    stored, x = operands(name)
    assert_traced(tmp_path, Holder(lambda stored, x: x + getattr(operator, name)(stored), stored), x)


METHODS = {
    "getitem": lambda w, x: w[1:3],
    "clone": lambda w, x: w.clone(),
    "contiguous": lambda w, x: w.contiguous(),
    "detach": lambda w, x: w.detach(),
    "astype": lambda w, x: w.astype("float64"),
    "reshape": lambda w, x: w.reshape([2, -1]),
    "expand_as": lambda w, x: w.sum(0).expand_as(x),
    "matmul": lambda w, x: w.matmul(y=x),
    "t": lambda w, x: w.t(),
    "split": lambda w, x: w.split(2, axis=1),
    "norm": lambda w, x: w.norm(),
    "queries": lambda w, x: x * w.dim() * w.shape[0] * w.is_floating_point(),
    "of_the_class_transpose": lambda w, x: paddle.Tensor.transpose(w, [1, 0]),
    "of_the_class_to": lambda w, x: paddle.Tensor.to(w, "float64"),
    "of_the_type_transpose": lambda w, x: type(w).transpose(w, [1, 0]),
    "of_its_class_sum": lambda w, x: w.__class__.sum(w),
    "of_the_type_clone": lambda w, x: type(w).clone(w),
    "of_the_type_detach": lambda w, x: type(w).detach(w),
}


@pytest.mark.parametrize("name", METHODS)
def test_a_method_of_a_stored_tensor(tmp_path, name):
    assert_traced(tmp_path, Holder(METHODS[name], weight()), random_tensor(4, 4))


def test_a_stored_tensor_that_is_a_view(tmp_path):
    model, x = (
        Holder(lambda view, x: x + type(view).contiguous(view), random_tensor(4, 4).t()),
        random_tensor(4, 4),
    )
    assert_close(reloaded(model, tmp_path / "m", [InputSpec([4, 4])])(x), model(x))


UPDATES = {
    "setitem": lambda total, x: operator.setitem(total, 0, x[0]),
    "add_": lambda total, x: total.add_(x),
    "clip_": lambda total, x: total.clip_(0, 0.5),
    "copy_": lambda total, x: total.copy_(x, True),
    "divide_": lambda total, x: total.divide_(x),
    "fill_": lambda total, x: total.fill_(3),
    "lerp_": lambda total, x: total.lerp_(x, 0.25),
    "multiply_": lambda total, x: total.multiply_(x),
    "scale_": lambda total, x: total.scale_(2),
    "set_value": lambda total, x: total.set_value(x),
    "subtract_": lambda total, x: total.subtract_(x),
    "zero_": lambda total, x: total.zero_(),
    "of_the_class_add_": lambda total, x: paddle.Tensor.add_(total, x),
    "of_the_type_copy_": lambda total, x: type(total).copy_(total, x, True),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_of_a_buffer(tmp_path, name):
    def function(total, x):
        update(total, x.detach())
        return x + total

    update, total = UPDATES[name], paddle.ones([4, 4])
    model = Holder(function, total)
    model.register_buffer("total", total)
    assert_behaves_alike(reloaded(model, tmp_path / "m", [InputSpec([4, 4])]), model, random_tensor(4, 4))


@pytest.mark.parametrize("name", ["floordiv", "mod", *COMPARISONS])
def test_an_integer_that_a_float_would_round(tmp_path, name):
    apply, number = getattr(operator, f"__{name}__"), 2**53 + 1
    model = Bare(lambda ids: (apply(ids, number), apply(number, ids.clip(1))))
    ids = paddle.to_tensor([1, 2, number - 1, number, number + 1])
    for got, wanted in zip(reloaded(model, tmp_path / "m", IDS)(ids), model(ids), strict=True):
        assert got.tolist() == wanted.tolist()


LARGE = 2**53 + 1


def written(ids, number):
    copy = ids * 1
    copy[1:2] = number
    return copy


WITH_NUMBERS = {
    "set_value": lambda ids: written(ids, 2**24 + 1) + written(ids, LARGE),
    "increment": lambda ids: paddle.increment(ids.sum(), 2**24 + 1),
    "full_batch_size_like": lambda ids: paddle._C_ops.full_batch_size_like(
        ids, [-1, 2], paddle.int64, LARGE, 0, 0, paddle.CPUPlace()
    ),
}


@pytest.mark.parametrize("name", WITH_NUMBERS)
def test_a_large_number_in_an_operator(tmp_path, name):
    model, ids = Bare(WITH_NUMBERS[name]), paddle.to_tensor([0, 1, 2])
    assert reloaded(model, tmp_path / "m", IDS)(ids).tolist() == model(ids).tolist()


WITH_SIZES = {
    "lp_pool2d": lambda x: F.lp_pool2d(x.abs(), 2, x.shape[2:]),
    "max_pool3d": lambda x: F.max_pool3d(x.unsqueeze(2), [1, *x.shape[2:]], return_mask=True),
    "local_response_norm": nn.LocalResponseNorm(3, 1.0),
}


@pytest.mark.parametrize("name", WITH_SIZES)
def test_an_operator_with_dynamic_sizes(tmp_path, name):
    model, x = Bare(WITH_SIZES[name]), random_tensor(3, 4, 10, 7)
    assert_close(reloaded(model, tmp_path / "m", IMAGES)(x), model(x))


CONVERSIONS = {"int": int, "float": float, "numpy": lambda x: x.numpy(), "tolist": lambda x: x.tolist()}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_whose_error_the_model_catches(tmp_path, name):
    def guarded(stored, x):
        try:
            is_huge = CONVERSIONS[name](x.sum()) > 1e9
        except Exception:
            is_huge = False
        return x * (0 if is_huge else 1)

    with pytest.raises(EncodeError, match="needs the values of a tensor"):
        hubdesc.save(Holder(guarded, weight()), tmp_path / "m", input_spec=ROWS)


FACTOR = 1.0


def scaled(x):
    if x.sum() > 0:
        x = x * FACTOR
    return x


def test_a_global_that_changes_between_two_saves(tmp_path, monkeypatch):
    x = random_tensor(3, 4).abs()
    for factor in (2.0, 3.0):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert_close(reloaded(Bare(scaled), tmp_path / str(factor))(x), x * factor)


def prints(x):
    print(x)
    if x.sum() > 0:
        x = x * 2
    return x


def test_print_stays_pythons(tmp_path):
    model = Function(prints)
    assert_behaves_alike(reloaded(model, tmp_path / "m"), model, random_tensor(3, 4))


def branches(x):
    if x.sum() > 0:
        x = x * 2
    return x


def test_a_branch_under_recompute(tmp_path):
    model = Function(functools.partial(recompute, branches, offload_indices=[]))
    assert_behaves_alike(reloaded(model, tmp_path / "m"), model, random_tensor(3, 4))


class Block(nn.Layer):
    def forward(self, x):
        return self.activate(x)

    def activate(self, x):
        return paddle.tanh(x)


@pytest.mark.parametrize("name", ["is_unsupported", "convert_to_static", "name_struct"])
def test_slow_parts_of_paddle_do_not_run_for_each_layer(tmp_path, name):
    def calls(depth):
        found = []
        model, profiler = nn.Sequential(*(Block() for _ in range(depth))), sys.getprofile()
        sys.setprofile(lambda frame, event, _: found.append(event == "call" and frame.f_code.co_name == name))
        try:
            hubdesc.save(model, tmp_path / str(depth), input_spec=ROWS)
        finally:
            sys.setprofile(profiler)
        return sum(found)

    assert calls(2) == calls(6)


@pytest.mark.filterwarnings("ignore:When training")
def test_the_codes_of_a_loaded_layer_keep_their_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeQuanterWithAbsMaxObserverLayer, "zero_points", lambda _: 0.0)  # convert needs one
    qat, source = trained_with_quantization()
    source, x = qat.convert(source), random_tensor(5, 4)
    source.eval()
    paddle.jit.save(source, str(tmp_path / "export" / "net"), input_spec=[InputSpec([5, 4])])
    model = nn.Sequential(nn.Linear(4, 4), hubdesc.load(tmp_path / "export").to_layer(), nn.Linear(2, 2))
    assert_behaves_alike(reloaded(model, tmp_path / "m", [InputSpec([5, 4])]), model, x)
    assert model[0].weight.grad.abs().sum() > 0
    with pytest.raises(UnsupportedError, match="quantized"):
        hubdesc.load(tmp_path / "m").export(tmp_path / "weights.pdparams")


def test_a_model_that_reads_its_stack_gets_what_python_gives(tmp_path):
    stacks = []

    class Reading(paddle.nn.Layer):
        def forward(self, x):
            found, expected = traceback.extract_stack(), traceback.extract_stack(limit=10_000)
            stacks.append(found == expected and type(found) is type(expected))
            return x + 1

    hubdesc.save(Reading(), tmp_path / "m", input_spec=[paddle.static.InputSpec([2])])
    assert stacks and all(stacks)
