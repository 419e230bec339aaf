"""`edit --variable` decides where gradients stop, in `to_layer` and after `restore`."""

import numpy as np
import paddle
import pytest

import hubdesc
from tests.building import files_in, write
from tests.examples import PADDLEHUB
from tests.formats.exported.samples import copy_export

STOP, RELEASE = (("--set", f"stop_gradient={word}") for word in ("true", "false"))


def learning(layer, x):
    """The parameters that get a gradient."""
    for param in layer.parameters():
        param.clear_gradient(False)
    outputs = layer(x)
    (outputs[0] if isinstance(outputs, tuple) else outputs).square().sum().backward()
    return {name for name, param in layer.named_parameters() if param.grad is not None}


def example(module):
    (spec,) = module.desc.signatures[module.desc.default_signature].inputs
    return paddle.rand([2 if size < 0 else size for size in spec.shape])


@pytest.fixture
def traced(tmp_path):
    model = paddle.nn.Sequential(*(paddle.nn.Linear(2, 2) for _ in range(3)))
    model.register_buffer("scale", paddle.ones([2]))
    hubdesc.save(model, tmp_path / "m", input_spec=[paddle.static.InputSpec([None, 2])])
    return model, tmp_path / "m"


def test_a_cut_point_of_a_traced_graph(run, traced, tmp_path):
    path, x, head = traced[1], paddle.rand([3, 2]), {"2.weight", "2.bias"}
    earlier = hubdesc.load(path).to_layer()
    run("edit", path, "--variable", "1", *STOP)
    module = hubdesc.load(path)
    assert learning(module.to_layer(), x) == learning(module.to_layer(outputs="2"), x) == head
    training = module.to_layer()
    training.train()
    assert learning(training, x) == head
    module.restore(traced[0])
    module.restore(earlier)
    assert learning(earlier, x) == head
    hubdesc.save(earlier, tmp_path / "again")
    assert learning(hubdesc.load(tmp_path / "again").to_layer(), x) == head
    run("edit", path, "--variable", "1", *RELEASE)
    assert len(learning(hubdesc.load(path).to_layer(), x)) == 6


def test_a_buffer(run, traced):
    model, path = traced
    assert run("edit", path, "--variable", "scale", *RELEASE).lines[0] == (
        "variables scale: stop_gradient True -> False"
    )
    hubdesc.load(path).restore(model)
    assert not model.scale.stop_gradient
    assert not hubdesc.load(path).to_layer().state_dict()["scale"].stop_gradient


@pytest.mark.parametrize("release", ["2.6", "3.3"])
def test_a_cut_point_of_an_export(run, tmp_path, release):
    path = tmp_path / "m"
    run("convert", copy_export(release, "classifier", tmp_path / "e"), path)
    module = hubdesc.load(path)
    x, point = example(module), list(module.cut_points)[len(module.cut_points) // 2]
    before = learning(module.to_layer(), x)
    behind = learning(module.to_layer(outputs=point), x)
    run("edit", path, "--variable", point, *STOP)
    assert behind and learning(hubdesc.load(path).to_layer(), x) == before - behind != set()


@pytest.mark.filterwarnings("ignore:.*processor")
def test_the_input_and_a_parameter_of_a_paddlehub_module(run, tmp_path):
    run("convert", PADDLEHUB / "resnet_mini/module", path := tmp_path / "m")
    old = hubdesc.load(path)
    earlier, x = old.to_layer(), example(old)
    name = min(learning(earlier, x))
    run("edit", path, "--variable", "image", *RELEASE)
    run("edit", path, "--variable", name, *STOP)
    new = hubdesc.load(path)
    assert {change.name for change in hubdesc.diff(old.desc, new.desc)} == {"image", name}
    new.restore(earlier)
    for layer in (earlier, new.to_layer()):
        x = example(new)
        x.stop_gradient = False
        assert name not in learning(layer, x)
        assert x.grad is not None


@pytest.fixture
def described(tmp_path):
    variables = dict.fromkeys(["a", "b", "alias", "frozen"], hubdesc.VarSpec())
    arrays = dict.fromkeys(["w", "frozen"], np.ones(1, "f"))
    specs = {"frozen": hubdesc.ParamSpec(shape=(1,), trainable=False)}
    return write(tmp_path, arrays, specs=specs, variables=variables, ties={"alias": "a"})


def test_ties_exclusions_and_parameters_in_the_same_edit(run, described):
    run("edit", described, "--variable", "*", "--exclude", "alias", *STOP)
    variables = hubdesc.load(described).desc.variables
    assert [name for name, spec in variables.items() if spec.stop_gradient] == ["b", "frozen"]
    assert "stay frozen" in run("edit", described, "--variable", "frozen", *RELEASE).err
    assert len(run("edit", described, "--variable", "a", *STOP, "--select", "w", "--freeze").lines) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (STOP, "--variable PATTERN"),
        (["--variable", "a"], "needs --set stop_gradient"),
        (["--variable", "a", "--set", "trainable=false"], "needs --set stop_gradient"),
        (["--variable", "a", *STOP, "--freeze"], "unclear"),
        (["--variable", "a", "--set", "stop_gradient=maybe"], "neither true nor false"),
        (["--variable", "a", "--variable", "alais", *STOP], "'alias'"),
        (["--variable", "w", *STOP], "--select PATTERN --freeze"),
    ],
)
def test_a_bad_edit_changes_nothing(run, described, arguments, message):
    before = files_in(described)
    assert message in run("edit", described, *arguments, status=2).err
    assert files_in(described) == before
