import tracemalloc

import ml_dtypes
import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc import MismatchError, Report
from tests.model.models import (
    Net,
    arrays,
    group,
    prepared,
    randomized,
    scope_values,
    state,
    static_graph,
    values,
)


@pytest.mark.parametrize(
    "rename",
    [{"": "net"}, {"": "net."}, lambda name: f"net.{name}"],
    ids=["rule", "rule with a dot", "function"],
)
def test_values_ties_and_attributes_follow_a_new_name(saved, rename):
    source, target = prepared(tied=True), group(net=Net())
    report = saved(source).restore(target, rename=rename)
    assert report == Report()
    assert set(report.loaded) == set(target.state_dict())
    assert values(target.net) == values(source)
    assert hubdesc.describe(target.net) == hubdesc.describe(source)


def test_the_longest_rule_wins_and_names_can_swap(saved):
    source, target = group(net=randomized(Net())), Net()
    saved(source).restore(target, rename={"net": "", "net.left": "right", "net.right": "left"})
    assert values(target.left) == values(source.net.right)
    assert values(target.right) == values(source.net.left)


def test_a_tie_survives_without_its_first_name(saved):
    source = group(a=nn.Linear(2, 2), b=nn.Linear(2, 2), c=nn.Linear(2, 2))
    source.b.weight = source.c.weight = source.a.weight
    target = group(b=nn.Linear(2, 2), c=nn.Linear(2, 2))
    assert saved(source).restore(target, rename={"a": None}) == Report()
    assert target.c.weight is target.b.weight
    assert values(target.b) == values(source.b)


def test_a_table_of_the_state_dicts_names_is_a_function(saved):
    source, target = Net(), group(net=Net())
    table = {name: f"net.{name}" for name in source.state_dict()}
    assert saved(source).restore(target, rename=table.__getitem__) == Report()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"left": "right"}}, r"land on one:\s+right.weight: from left.weight and right.weight"),
        ({"rename": lambda name: "stem.bias"}, "land on one"),
        ({"rename": {"lef": "x"}}, r"(?s)rule for 'lef'.*Did you mean 'left'"),
        ({"rename": lambda name: 3}, "must return a name or None"),
        ({"rename": [("a", "b")]}, "dict or a function"),
        ({"exclude": ["head", "heda"]}, "exclude: no parameter matches 'heda'"),
        ({"resize": "words"}, "resize: no parameter matches 'words'"),
        ({"resize": True}, "resize: a pattern is a str"),
        ({"cast": "float32"}, "cast must be False or True"),
        ({"layout": "pytorch"}, "layout must be"),
        ({"match": "shape"}, "match must be"),
    ],
)
def test_a_bad_argument_changes_nothing_even_without_strict(saved, options, message):
    target = Net()
    before = state(target)
    with pytest.raises(hubdesc.HubDescError, match=message):
        saved(prepared()).restore(target, strict=False, **options)
    assert state(target) == before


def test_exclude_works_on_either_side(saved):
    source = group(body=prepared(), old=nn.Linear(2, 2))
    target = group(body=Net(classes=5), new=nn.Linear(5, 5))
    before = values(target)
    report = saved(source).restore(target, exclude=["old", "new", "*.head"])
    assert report == Report()
    assert {name for name in before if name not in report.loaded} == {
        f"{layer}.{kind}" for layer in ("new", "body.head") for kind in ("weight", "bias")
    }
    assert values(target) == before | {name: values(source)[name] for name in report.loaded}
    assert target.body.head.bias.need_clip


@pytest.mark.parametrize("exclude", ["head", "top"])
def test_a_renamed_tensor_is_excluded_by_either_name(saved, exclude):
    source, target = (
        group(a=nn.Linear(2, 2), head=nn.Linear(2, 2)),
        group(a=nn.Linear(2, 2), top=nn.Linear(2, 2)),
    )
    report = saved(source).restore(target, rename={"head": "top"}, exclude=exclude)
    assert (report, report.loaded) == (Report(), ("a.weight", "a.bias"))


def test_an_excluded_tensor_is_not_filled_under_a_tied_name(saved):
    target = Net(tied=True)
    before = target.left.weight.numpy()
    assert "left.weight" not in saved(Net(tied=True)).restore(target, exclude="right").loaded
    np.testing.assert_array_equal(target.left.weight, before)


@pytest.mark.parametrize("shape", [(9, 4), (3, 4), (3, 7)])
def test_resize_copies_the_overlap_and_keeps_the_rest(saved, shape):
    source, target = group(words=nn.Embedding(6, 4)), group(words=nn.Embedding(*shape))
    source.words.weight.trainable = False
    expected = target.words.weight.numpy()
    expected[:6, :4] = source.words.weight.numpy()[: shape[0]]
    assert saved(source).restore(target, resize="words") == Report()
    np.testing.assert_array_equal(target.words.weight, expected)
    assert not target.words.weight.trainable


def test_resize_does_not_change_the_rank(values_only):
    with pytest.raises(MismatchError, match=r"stored as float32 \[6\]"):
        values_only({"weight": np.ones(6, "f")}).restore(nn.Embedding(3, 2), resize="weight")


@pytest.mark.parametrize("stored", ["float16", ml_dtypes.bfloat16, "float64", ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("own", ["float32", "float16", "bfloat16"])
def test_cast_between_floating_types(values_only, stored, own):
    target = nn.Embedding(2, 2).to(dtype=own)
    values_only({"weight": np.array([[0.5, -3], [0, 96]]).astype(stored)}).restore(target, cast=True)
    assert target.weight.dtype == getattr(paddle, own)
    assert target.weight.astype("float32").tolist() == [[0.5, -3], [0, 96]]


def test_cast_leaves_integers_alone(values_only):
    with pytest.raises(MismatchError, match="stored as int64"):
        values_only({"weight": np.ones((2, 2), "int64")}).restore(nn.Embedding(2, 2), cast=True)


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
def test_a_cast_that_overflows_changes_nothing(values_only, dtype):
    target = nn.Linear(1, 3).to(dtype="float16")
    before = state(target)
    module = values_only({"weight": np.ones((1, 3), dtype), "bias": np.array([np.inf, 1, -(2**17)], dtype)})
    with pytest.raises(MismatchError, match="bias: -131072 overflows float16"):
        module.restore(target, cast=True, strict=False)
    assert state(target) == before
    smaller = nn.Linear(1, 2).to(dtype="float16")
    module.restore(smaller, cast=True, resize="*")
    assert smaller.bias.tolist() == [np.inf, 1]


def torch_arrays():
    random = np.random.default_rng(0)
    shapes = {"words.weight": (4, 4), "fc.weight": (4, 4), "fc.bias": 4, "act.weight": 1, "inst.weight": 4}
    shapes |= {"inst.bias": 4} | {
        f"bn.{name}": 4 for name in ("weight", "bias", "running_mean", "running_var")
    }
    found = {name: random.random(shape, "float32") for name, shape in shapes.items()}
    return found | {"bn.num_batches_tracked": np.array(7)}


def torch_like():
    norms = {"bn": nn.BatchNorm1D(4), "inst": nn.InstanceNorm1D(4)}
    return group(words=nn.Embedding(4, 4), fc=nn.Linear(4, 4), act=nn.PReLU(), **norms)


def test_the_torch_layout_goes_by_layer_types(values_only):
    stored, target = torch_arrays(), torch_like()
    assert values_only(stored, layout="torch").restore(target, layout="torch") == Report()
    pairs = {"words.weight": "words.weight", "bn._mean": "bn.running_mean", "bn._variance": "bn.running_var"}
    for own, theirs in (pairs | {"inst.scale": "inst.weight", "act._weight": "act.weight"}).items():
        np.testing.assert_array_equal(arrays(target)[own], stored[theirs])
    np.testing.assert_array_equal(target.fc.weight, stored["fc.weight"].T)


def test_a_torch_file_needs_a_layout(values_only):
    weight, target = np.arange(4, dtype="f").reshape(2, 2), nn.Linear(2, 2, bias_attr=False)
    module = values_only({"weight": weight}, layout="torch")
    with pytest.raises(MismatchError, match='layout="torch"'):
        module.restore(target, strict=False)
    module.restore(target, layout="paddle")
    np.testing.assert_array_equal(target.weight, weight)


def test_an_embedding_is_not_tied_to_its_transpose(saved):
    source, target = (group(words=nn.Embedding(3, 3), out=nn.Linear(3, 3, bias_attr=False)) for _ in range(2))
    source.out.weight = source.words.weight
    saved(source).restore(target, layout="torch")
    np.testing.assert_array_equal(target.words.weight, source.words.weight)
    np.testing.assert_array_equal(target.out.weight, source.words.weight.T)


@pytest.mark.parametrize("lazy", [False, True])
def test_all_arguments_at_once(values_only, lazy):
    stored = np.arange(6, dtype="float16").reshape(2, 3)
    module = values_only({"m.fc.weight": stored, "m.aux.weight": stored})
    sevens = paddle.ParamAttr(initializer=nn.initializer.Constant(7))
    with paddle.LazyGuard() if lazy else paddle.no_grad():
        target = group(top=nn.Linear(3, 4, sevens, sevens))
    options = {"exclude": ["*.aux", "*.bias"], "resize": "top", "cast": True, "layout": "torch"}
    report = module.restore(target, rename={"m.fc": "top"}, attributes=False, **options)
    assert (report, report.loaded) == (Report(), ("top.weight",))
    assert target.top.weight.tolist() == [[0, 3, 7, 7], [1, 4, 7, 7], [2, 5, 7, 7]]
    assert target.top.bias.tolist() == [7] * 4


def test_extra_memory_is_one_tensor(values_only):
    module = values_only({f"{i}.weight": np.ones((512, 512), "float64") for i in range(6)})
    target = nn.LayerList([nn.Linear(512, 600, bias_attr=False) for _ in range(6)])
    module.restore(target, cast=True, resize="*", layout="torch")  # imports, which take memory too
    tracemalloc.start()
    module.restore(target, cast=True, resize="*", layout="torch")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 512 * 512 * 8


def test_values_only_leaves_attributes_and_ties(saved):
    source, target = prepared(tied=True), Net()
    target.head.weight.trainable = False
    before = hubdesc.describe(target)
    saved(source).restore(target, attributes=False)
    assert (values(target), hubdesc.describe(target)) == (values(source), before)


def test_only_a_whole_restore_unfreezes(saved):
    def adapted():
        model = Net()
        hubdesc.select(model).freeze()
        model.adapter = nn.Linear(3, 1)
        return model

    module = saved(Net())
    for options in ({"strict": False}, {"exclude": "adapter"}):
        module.restore(model := adapted(), **options)
        assert [name for name, p in model.named_parameters() if p.trainable] == [
            "adapter.weight",
            "adapter.bias",
        ]
    module.restore(model := adapted(), exclude="adapter", attributes=False)
    assert not model.stem.weight.trainable
    del model.adapter
    module.restore(model)
    assert model.stem.weight.trainable


def test_unrecorded_attributes_stay_and_such_entries_fit_buffers(values_only):
    source, target = Net(), prepared()
    before, module = hubdesc.describe(target), values_only(arrays(source))
    assert module.restore(target) == hubdesc.apply(module.desc, target) == Report()
    assert (values(target), hubdesc.describe(target)) == (values(source), before)
    hubdesc.apply(module.desc.edit("stem", trainable=True), target)
    assert hubdesc.describe(target) == before.edit("stem", trainable=True)


def test_one_name_fills_a_tensor_that_has_several(values_only):
    source, target = nn.LSTM(2, 2), nn.LSTM(2, 2)
    report = values_only({name: a for name, a in arrays(source).items() if "cell" not in name}).restore(
        target
    )
    assert (report, len(report.loaded), values(target)) == (Report(), 8, values(source))


@pytest.mark.parametrize("ir", ["pir", "old"])
def test_a_program_takes_adapted_values(values_only, ir):
    module = values_only({"w": np.full((2, 2), 3, "float16")})
    with static_graph(ir) as (main, startup):
        ones = paddle.ParamAttr("table", initializer=nn.initializer.Constant(1))
        nn.Linear(2, 3, ones, False)(paddle.static.data("x", [1, 2]))
        options = {"rename": {"w": "table"}, "cast": True, "resize": "w"}
        with pytest.raises(MismatchError, match="run the startup program"):
            module.restore(main, **options)
        paddle.static.Executor().run(startup)
        assert module.restore(main, **options).loaded == ("table",)
        assert scope_values(["table"])["table"].tolist() == [[3, 3, 1]] * 2
        with pytest.raises(hubdesc.UsageError, match="layer types"):
            module.restore(main, layout="torch", **options)
