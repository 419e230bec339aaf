"""A Fluid graph run by hubdesc, against Paddle's own ways to run the same network.

python -m benchmarks.fluid
"""

import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import paddle

from benchmarks.fluid_graphs import TYPE_NUMBERS, GraphBuilder
from benchmarks.timing import race, report
from hubdesc import Ragged
from hubdesc.wire import fluid_pb2

FEED_LIST, FETCH_LIST = 9, 10


def resnet_like(model: paddle.nn.Layer) -> paddle.nn.Layer:
    """The Fluid graph of a `paddle.vision` bottleneck ResNet, with that model's weights."""
    graph = GraphBuilder()

    def normalized(x: str, conv: paddle.nn.Conv2D, norm: paddle.nn.BatchNorm2D, stride: int = 1) -> str:
        window = {"strides": [stride] * 2, "paddings": [conv.weight.shape[2] // 2] * 2}
        x = graph.op("conv2d", {"Input": x, "Filter": graph.weight(conv.weight.numpy())}, "Output", **window)
        values = (graph.weight(tensor.numpy()) for tensor in norm.state_dict().values())
        slots = dict(zip(("Scale", "Bias", "Mean", "Variance"), values, strict=True))
        return graph.op("batch_norm", {"X": x, **slots}, "Y")

    def relu(x: str) -> str:
        return graph.op("relu", {"X": x})

    x = relu(normalized(graph.input("image", [-1, 3, 224, 224]), model.conv1, model.bn1, 2))
    x = graph.op("pool2d", {"X": x}, pooling_type="max", ksize=[3, 3], strides=[2, 2], paddings=[1, 1])
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        y = relu(normalized(x, block.conv1, block.bn1))
        y = relu(normalized(y, block.conv2, block.bn2, block.stride))
        y = normalized(y, block.conv3, block.bn3)
        shortcut = x if block.downsample is None else normalized(x, *block.downsample, block.stride)
        x = relu(graph.op("elementwise_add", {"X": y, "Y": shortcut}))
    x = graph.op("pool2d", {"X": x}, pooling_type="avg", ksize=[7, 7], global_pooling=True)
    return graph.layer(linear(graph, x, model.fc.weight.numpy(), model.fc.bias.numpy()))


def linear(graph: GraphBuilder, x: str, weight: np.ndarray, bias: np.ndarray) -> str:
    product = graph.op("mul", {"X": x, "Y": graph.weight(weight)}, x_num_col_dims=1, y_num_col_dims=1)
    return graph.op("elementwise_add", {"X": product, "Y": graph.weight(bias)}, axis=1)


def tagger(width: int = 128, words: int = 20941, tags: int = 57) -> tuple[GraphBuilder, str]:
    """LAC's network: an embedding, two layers of a GRU in each direction, and a CRF."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)

    def noise(*shape: int) -> np.ndarray:
        return rng.normal(0, 0.1, shape).astype("float32")

    def gru(x: str, fan_in: int, reverse: bool) -> str:
        inputs = {
            "Input": linear(graph, x, noise(fan_in, 3 * width), noise(3 * width)),
            "Weight": graph.weight(noise(width, 3 * width)),
            "Bias": graph.weight(noise(1, 3 * width)),
        }
        return graph.op(
            "gru", inputs, "Hidden BatchGate BatchResetHiddenPrev BatchHidden", is_reverse=reverse
        )

    ids = graph.input("words", [-1, 1], "int64", lod_level=1)
    x = graph.op("lookup_table", {"Ids": ids, "W": graph.weight(10 * noise(words, width))})
    for fan_in in (width, 2 * width):
        x = graph.op("concat", {"X": [gru(x, fan_in, False), gru(x, fan_in, True)]}, axis=1)
    emission = linear(graph, x, noise(2 * width, tags), noise(tags))
    path = graph.variable("tags", [-1, 1], "int64")
    inputs = {"Emission": emission, "Transition": graph.weight(noise(tags + 2, tags))}
    graph.append("crf_decoding", inputs, {"ViterbiPath": path})
    return graph, path


def predictor_for(graph: GraphBuilder, output: str) -> Callable[[Ragged], np.ndarray]:
    """Paddle's predictor, with its default optimizations, on the graph in Fluid's own file format."""
    for name, kind in (("feed", FEED_LIST), ("fetch", FETCH_LIST)):
        graph.block.vars.add(name=name, persistable=True, type={"type": kind})
    graph.append("fetch", {"X": output}, {"Out": "fetch"}, col=0)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "__model__").write_bytes(graph.program.SerializeToString())
        for name, values in graph.weights.items():
            header = fluid_pb2.TensorDesc(data_type=TYPE_NUMBERS[values.dtype.name], dims=values.shape)
            start = struct.pack("<IQIi", 0, 0, 0, header.ByteSize()) + header.SerializeToString()
            Path(folder, name).write_bytes(start + values.tobytes())
        config = paddle.inference.Config(folder)
        config.disable_glog_info()
        predictor = paddle.inference.create_predictor(config)

    def predict(words: Ragged) -> np.ndarray:
        handle = predictor.get_input_handle(graph.inputs[0].name)
        handle.copy_from_cpu(words.data)
        handle.set_lod([np.cumsum([0, *words.lengths]).tolist()])
        predictor.run()
        return predictor.get_output_handle(output).copy_to_cpu()

    return predict


def compare(
    work: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object], limit: float
) -> None:
    times = race({"ours": ours, "theirs": theirs}, rounds=15)
    what = f"time of hubdesc / {peer} ({times['theirs'] * 1000:.0f} ms)"
    report(work, what, times["ours"] / times["theirs"], at_most=limit)


def time_resnet(batch: int) -> None:
    model = paddle.vision.models.resnet50()
    model.eval()
    layer, images = resnet_like(model), paddle.randn([batch, 3, 224, 224])
    np.testing.assert_allclose(layer(images).numpy(), model(images).numpy(), rtol=1e-3, atol=1e-2)
    compare(f"Fluid ResNet-50, batch {batch}", "vision", lambda: layer(images), lambda: model(images), 1.15)


def time_tagger(longest: int) -> None:
    graph, output = tagger()
    layer, predict = graph.layer(output), predictor_for(graph, output)
    rng = np.random.default_rng(1)
    lengths = rng.integers(longest // 5, longest + 1, 64)
    words = Ragged(rng.integers(0, 20941, (lengths.sum(), 1)), lengths)
    np.testing.assert_array_equal(layer(words).data.numpy(), predict(words))
    work = f"GRU tagger, 64 x {longest // 5}-{longest} words"
    compare(work, "predictor", lambda: layer(words), lambda: predict(words), 2)


def main() -> None:
    with paddle.no_grad():
        for batch in (1, 4):
            time_resnet(batch)
        for longest in (20, 50, 200):
            time_tagger(longest)


if __name__ == "__main__":
    main()
