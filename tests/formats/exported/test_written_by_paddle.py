"""The other things that Paddle's writers make, in the installed release's two formats."""

import os
import subprocess
import sys

import numpy as np
import paddle
import pytest

import hubdesc
from tests.formats.exported.samples import assert_close

WRITE = """
import sys, numpy as np, paddle
from paddle import nn, static
target, spec = sys.argv[1], [static.InputSpec([None, 4])]
x = paddle.arange(12, dtype="float32").reshape([3, 4]) / 7

class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Linear(4, 2)
        self.register_buffer("factor", paddle.full([1], 3, "int64"))
        self.eval()
    def forward(self, x):
        return self.last(self.norm(self.first(x))) * self.factor.astype("float32")

class PartlyStopped(Net):
    def forward(self, x):
        with paddle.no_grad():
            hidden = self.first(x)
        return self.last(hidden)

class TwoMethods(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)
    @paddle.jit.to_static(input_spec=spec, full_graph=True)
    def forward(self, x):
        return self.last(x)
    @paddle.jit.to_static(input_spec=spec, full_graph=True)
    def embed(self, x):
        return self.first(x)

class NoWeights(nn.Layer):
    def forward(self, x):
        return x * 2, x

class Half(nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.scale = self.create_parameter([4])
        self.to(dtype=dtype)
    def forward(self, x):
        return x * self.scale.astype("float32")

def keep(name, result):
    np.savez(f"{target}/{name}.npz", *(result if isinstance(result, tuple) else [result]))

def export(name, net, **options):
    keep(name, net(x))
    paddle.jit.save(net, f"{target}/{name}/model", spec, **options)

export("separate", Net(), separate_parameters=True)
export("stopped", PartlyStopped())
export("no_weights", NoWeights())
export("float16", Half("float16"))
export("bfloat16", Half("bfloat16"))
with paddle.no_grad():
    export("under_no_grad", Net())
for name in ("methods", "combined"):
    net = TwoMethods()
    keep(name, net.last(x))
    keep(name + ".embed", net.first(x))
    paddle.jit.save(net, f"{target}/{name}/model", combine_params=name == "combined")

feed = {"x": x.numpy()}
paddle.enable_static()
main, start = static.Program(), static.Program()
with static.program_guard(main, start):
    x = static.data("x", [None, 4])
    y = nn.BatchNorm1D(2)(nn.Linear(4, 2)(x))
    paddle.optimizer.Adam().minimize(y.mean())
executor = static.Executor()
executor.run(start)
static.save(main, f"{target}/training/model")
static.save_inference_model(f"{target}/static/model", [x], [y], executor, program=main, trainable=False)
program, _, fetches = static.load_inference_model(f"{target}/static/model", executor)
keep("static", executor.run(program, feed=feed, fetch_list=fetches)[0])
"""
X = np.arange(12, dtype="float32").reshape(3, 4) / 7


@pytest.fixture(scope="module", params=["json", "pdmodel"])
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    environment = {**os.environ, "FLAGS_enable_pir_api": str(int(request.param == "json"))}
    (folder / "write.py").write_text(WRITE)  # Paddle reads a method's source
    done = subprocess.run([sys.executable, folder / "write.py", folder], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return folder


def assert_gives(layer, file):
    with np.load(file) as arrays:
        assert_close(layer(X), arrays.values())


@pytest.mark.parametrize(
    "name", ["separate", "stopped", "no_weights", "float16", "bfloat16", "under_no_grad", "static"]
)
def test_it_runs_also_after_converting(tmp_path, written, name):
    module = hubdesc.load(written / name)
    module.save(tmp_path)
    assert not module.assets
    for each in (module, hubdesc.load(tmp_path)):
        assert_gives(each.to_layer(), written / f"{name}.npz")


@pytest.mark.parametrize("name", ["methods", "combined"])
def test_each_method_is_a_model(written, name):
    with pytest.raises(hubdesc.UsageError, match="several models are here:\n  model\n  model.embed"):
        hubdesc.load(written / name)
    if name == "combined":  # Paddle 2 writes no such file
        (written / name / "model.embed.pdiparams").unlink()
    for method in ("", ".embed"):
        module = hubdesc.load(written / name / f"model{method}")
        # Paddle 3.0 gives a .json the other method's weights too.
        has_all = paddle.__version__.startswith("3.0.") and (written / name / "model.json").exists()
        assert (len(module.weights), list(module.assets)) == (4 if has_all else 2, [])
        assert_gives(module.to_layer(), written / f"{name}{method}.npz")


def learners(folder):
    layer = hubdesc.load(folder).to_layer()
    layer.train()
    (layer(X) ** 2).sum().backward()
    return sum(parameter.grad is not None for parameter in layer.parameters())


def test_no_grad_counts_inside_the_model_and_not_around_the_export(written):
    assert learners(written / "under_no_grad") == 6
    assert learners(written / "static") == 4
    # A .pdmodel has no trace of it.
    assert learners(written / "stopped") == (2 if (written / "stopped/model.json").exists() else 4)


def test_a_training_program_is_named_and_its_weights_open(written):
    for source in (written / "training", written / "training" / "model"):
        with pytest.raises(hubdesc.UnsupportedError, match="training program(.|\n)*open model.pdparams"):
            hubdesc.load(source)
    assert len(hubdesc.load(written / "training" / "model.pdparams").weights) == 6
