"""Tuned models serve in the predictors of Paddle 2.6 and 3, in OpenVINO and in ONNX Runtime."""

import functools
import shutil

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from benchmarks import published
from tests.slow.engines.running import ENGINES, Run, faults_of, write_io

# The batch, height and width that each is tuned on, and others.
OCR = {
    "ppocr_v4_det": [(2, 96, 160), (1, 160, 96)],
    "ppocr_v4_rec": [(2, 48, 96), (1, 48, 320)],
    "ppocr_v2_cls": [(2, 48, 192), (3, 48, 96)],
}
PREDICTORS = [name for name, engine in ENGINES.items() if engine.package == "paddle"]
each_engine = pytest.mark.parametrize("engine", ENGINES)


class Refiner(nn.Layer):
    """A branch and a loop, both on values."""

    def __init__(self):
        super().__init__()
        self.first, self.step, self.drop = nn.Linear(4, 4), nn.Linear(4, 4), nn.Dropout()

    def forward(self, x, turns):
        h = self.drop(self.first(x))
        if x.sum() > 0:  # noqa: SIM108
            h = h / (x.abs() + 1) + h
        else:
            h = nn.functional.silu(h) + h
        turn = paddle.zeros([1], "int64")
        while turn < turns:
            h, turn = paddle.tanh(self.step(h)) + h, turn + 1
        return h, h.argmax(1)


def outputs_of(model, inputs):
    with paddle.no_grad():
        return [
            output.numpy() for output in paddle.utils.flatten(model(*map(paddle.to_tensor, inputs.values())))
        ]


def write_case(folder, model, feeds):
    model.eval()
    folder.mkdir(exist_ok=True)
    for number, inputs in enumerate(feeds):
        write_io(folder / f"io{number}.npz", inputs, outputs_of(model, inputs))


def export_case(folder, model, feeds, input_spec=None):
    """From train mode, which must make no difference."""
    model.train()
    for graph in dict.fromkeys(engine.graph for engine in ENGINES.values()):
        hubdesc.export(model, folder / graph, input_spec=input_spec)
    write_case(folder, model, feeds)


def tune(model, inputs):
    model.eval()
    (before,) = outputs_of(model, inputs)
    optimizer = hubdesc.make_optimizer(paddle.optimizer.Adam, model, learning_rate=1e-4)
    model.train()
    for _ in range(3):
        (model(paddle.to_tensor(inputs["x"])) ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    (after,) = outputs_of(model, inputs)
    assert np.abs(after - before).max() > 1e-3  # so the old weights would not pass
    assert np.abs(after).max() > 0.1


def pages_for(name):
    return [{"x": published.pages(*size)} for size in OCR[name]]


def write_published(name, folder):
    source, feeds = published.fetch(name), pages_for(name)
    layer = hubdesc.load(source).to_layer()
    write_case(original := folder.with_name(f"original {name}"), layer, feeds)
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(source / f"inference{suffix}", original / f"model{suffix}")
    tune(layer, feeds[0])
    export_case(folder, layer, feeds)


def write_new_head(folder):
    module, feeds = hubdesc.load(published.fetch("ppocr_v2_cls")), pages_for("ppocr_v2_cls")
    features = [spec for spec in module.cut_points.values() if spec.name.startswith("pool2d")][-1]
    model = nn.Sequential(
        module.to_layer(outputs=features.name), nn.Flatten(), nn.Linear(features.shape[1], 5)
    )
    tune(model, feeds[0])
    export_case(folder, model, feeds)


def write_refiner(folder):
    rows = np.random.default_rng(0).random((5, 4), "float32")
    feeds = [{"x": x, "turns": np.array([turns])} for x, turns in ((rows, 3), (-rows[:2], 1), (rows[:1], 0))]
    export_case(folder, Refiner(), feeds, [InputSpec([None, 4]), InputSpec([1], "int64")])


MODELS = {
    **{name: functools.partial(write_published, name) for name in OCR},
    "new head": write_new_head,
    "branch and loop": write_refiner,
}


@pytest.fixture(scope="module")
def fault(tmp_path_factory):
    """A function of an engine, a case's name and whether the run is a plain one."""
    folder = tmp_path_factory.mktemp("cases")
    paddle.seed(0)
    for name, write in MODELS.items():
        write(folder / name)
    runs = [Run(engine, folder / name) for engine in ENGINES for name in MODELS]
    runs += [Run(engine, folder / name, is_plain=True) for engine in PREDICTORS for name in MODELS]
    runs += [Run(engine, folder / f"original {name}") for engine in PREDICTORS for name in OCR]
    faults = faults_of(runs, tmp_path_factory.mktemp("outputs"))
    return lambda engine, name, is_plain=False: faults[Run(engine, folder / name, is_plain)]


@each_engine
@pytest.mark.parametrize("name", MODELS)
def test_default_settings_give_the_layers_results(fault, engine, name):
    if fault(engine, name) and engine in PREDICTORS and name in OCR and fault(engine, f"original {name}"):
        pytest.skip(f"the published model fails there too: {fault(engine, f'original {name}')[:100]}")
    assert fault(engine, name) is None


@pytest.mark.parametrize("engine", PREDICTORS)
@pytest.mark.parametrize("name", MODELS)
def test_a_plain_predictor_gives_the_layers_results(fault, engine, name):
    assert fault(engine, name, is_plain=True) is None
