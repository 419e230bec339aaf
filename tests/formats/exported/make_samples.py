"""Write the samples of tests/data/exports with Paddle's own writers. Runs under Paddle 2.6.2 and 3.3.1.

    python make_samples.py TARGET

TARGET/<net>/ holds a `jit.save` export (model.pdmodel on 2.6, model.json on 3), the source class's state dict
(source.pdparams) and expected.npz.

expected.npz:
    in_<feed>, out_<i>            the inputs, and the source class's outputs in eval mode
    alt_in_<feed>, alt_out_<i>    the same at other dynamic sizes (for `control`, through the other branch)
    train_out_<i>                 outputs for in_* in train mode, with every dropout rate set to 0
    grad_<name>, after_<name>     of that pass: gradients of sum(mean(out ** 2)), and the running statistics
names.json maps each state-dict key to the name in the export, and lists the frozen ones.

Values come from NumPy's legacy generator, so both releases write the same weights.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

LARGEST = 300_000


class Classifier(nn.Layer):
    """A frozen stem, a batch norm held at its stored statistics, a multiplier and a regularizer."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, 8, 3, padding=1, bias_attr=False)
        self.stem.weight.trainable = False
        self.held = nn.BatchNorm2D(8, use_global_stats=True)
        self.depthwise = nn.Conv2D(8, 8, 3, stride=2, padding=1, groups=8)
        self.norm = nn.BatchNorm2D(8, momentum=0.8)
        self.channel_drop = nn.Dropout2D(0.2)
        self.drop = nn.Dropout(0.3)
        self.scaled_drop = nn.Dropout(0.1, mode="downscale_in_infer")
        attr = paddle.ParamAttr(learning_rate=10.0, regularizer=paddle.regularizer.L2Decay(1e-4))
        self.head = nn.Linear(8, 5, weight_attr=attr)

    def forward(self, image):
        x = F.max_pool2d(F.relu(self.held(self.stem(image))), 2)
        x = self.channel_drop(F.hardswish(self.norm(self.depthwise(x))))
        x = F.adaptive_avg_pool2d(x, 1).flatten(1)
        logits = self.head(self.scaled_drop(self.drop(x)))
        return logits, F.softmax(logits)


class Encoder(nn.Layer):
    """The output projection is tied to the embedding, and the positions are a non-persistable buffer."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 16, padding_idx=0)
        positions = np.sin(np.arange(32 * 16) / 7).reshape(32, 16).astype("float32")
        self.register_buffer("positions", paddle.to_tensor(positions), persistable=False)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, 0.1, "gelu"), 1)

    def forward(self, ids):
        mask = (ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        x = self.words(ids) + self.positions[: paddle.shape(ids)[1]]
        return paddle.matmul(self.encoder(x, mask), self.words.weight, transpose_y=True)


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 8)
        self.lstm = nn.LSTM(8, 8, num_layers=2, direction="bidirect", dropout=0.2)
        self.head = nn.Linear(16, 4)

    def forward(self, ids, lengths):
        states, _ = self.lstm(self.words(ids), sequence_length=lengths)
        scores = self.head(states)
        return scores, scores.argmax(-1)


class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2D(1, 4, 3, padding=1), nn.BatchNorm2D(4), nn.LeakyReLU(0.1))
        self.middle = nn.Sequential(nn.Conv2D(4, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.PReLU(8))
        self.up = nn.Conv2DTranspose(12, 4, 2, stride=2)
        self.head = nn.Conv2D(4, 2, 3)

    def forward(self, image):
        skip = self.down(image)
        x = F.interpolate(self.middle(skip), size=paddle.shape(skip)[2:], mode="bilinear")
        x = F.avg_pool2d(self.up(paddle.concat([x, skip], axis=1)), 2)
        x = F.interpolate(x, scale_factor=2, mode="nearest")
        return F.sigmoid(self.head(F.pad(x, [1, 1, 1, 1], mode="reflect")))


class Control(nn.Layer):
    def __init__(self):
        super().__init__()
        self.positive, self.negative, self.step = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 6)

    def forward(self, x, steps):
        if x.mean() > 0:  # noqa: SIM108
            h = self.positive(x)
        else:
            h = self.negative(x)
        done = paddle.zeros([1], "int64")
        while done < steps:
            h = paddle.tanh(self.step(h))
            done = done + 1
        return h


def floats(random, *shape, shift=0.0):
    return (random.randn(*shape) + shift).astype("float32")


def words(random, lengths):
    ids = random.randint(1, 50, (len(lengths), max(lengths))).astype("int64")
    return ids * (np.arange(max(lengths)) < np.array(lengths)[:, None])


def integers(*values):
    return np.array(values, "int64")


# name: class, the declared shapes, two sets of inputs
NETS = {
    "classifier": (
        Classifier,
        {"image": [None, 3, 16, 16]},
        lambda r: ([floats(r, 4, 3, 16, 16)], [floats(r, 1, 3, 16, 16)]),
    ),
    "encoder": (Encoder, {"ids": [None, None]}, lambda r: ([words(r, [7, 4])], [words(r, [3, 11, 5])])),
    "tagger": (
        Tagger,
        {"ids": [None, None], "lengths": [None]},
        lambda r: ([words(r, [6, 3]), integers(6, 3)], [words(r, [2, 9, 4]), integers(2, 9, 4)]),
    ),
    "unet": (
        UNet,
        {"image": [None, 1, None, None]},
        lambda r: ([floats(r, 2, 1, 12, 16)], [floats(r, 1, 1, 9, 7)]),
    ),
    "control": (
        Control,
        {"x": [None, 6], "steps": [1]},
        lambda r: ([floats(r, 3, 6, shift=1), integers(3)], [floats(r, 2, 6, shift=-1), integers(1)]),
    ),
}


def build(kind):
    """A new net, with names that count from 0, and the same values on each release."""
    with paddle.utils.unique_name.guard():
        net = kind()
    random = np.random.RandomState(1)
    for key, tensor in sorted(net.state_dict().items()):
        values = floats(random, *tensor.shape) * 0.3
        tensor.set_value(1 + abs(values) if key.endswith("_variance") else values)
    return net


def call(net, inputs):
    result = net(*map(paddle.to_tensor, inputs))
    return list(result) if isinstance(result, tuple) else [result]


def training_pass(kind, inputs):
    net = build(kind)
    for layer in net.sublayers():
        for rate in ("p", "dropout"):
            if isinstance(getattr(layer, rate, None), float):
                setattr(layer, rate, 0.0)
    net.train()
    outputs = call(net, inputs)
    sum((out**2).mean() for out in outputs if out.dtype == paddle.float32).backward()
    arrays = {f"train_out_{i}": out.numpy() for i, out in enumerate(outputs)}
    for key, tensor in net.state_dict().items():
        if key.endswith(("_mean", "_variance")):
            arrays[f"after_{key}"] = tensor.numpy()
        elif tensor.grad is not None:
            arrays[f"grad_{key}"] = tensor.grad.numpy()
    return arrays


def drop_call_stacks(path):
    """They hold the writer's absolute paths."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for block in program.blocks:
        for op in block.ops:
            for attribute in op.attrs:
                if attribute.name == "op_callstack":
                    del attribute.strings[:]
    path.write_bytes(program.SerializeToString())


def write_export(folder, kind, shapes, make_inputs):
    folder.mkdir(parents=True, exist_ok=True)
    main, other = make_inputs(np.random.RandomState(2))
    arrays = training_pass(kind, main)
    net = build(kind)
    net.eval()
    for prefix, inputs in (("", main), ("alt_", other)):
        arrays.update({f"{prefix}in_{feed}": array for feed, array in zip(shapes, inputs, strict=True)})
        arrays.update({f"{prefix}out_{i}": out.numpy() for i, out in enumerate(call(net, inputs))})
    np.savez(folder / "expected.npz", **arrays)
    state = net.state_dict()
    paddle.save(state, str(folder / "source.pdparams"))
    names = {key: tensor.name for key, tensor in state.items()}
    frozen = [key for key, tensor in state.items() if tensor.stop_gradient]
    (folder / "names.json").write_text(json.dumps({"names": names, "frozen": frozen}, indent=1) + "\n")
    specs = [
        InputSpec(shape, str(array.dtype), feed)
        for (feed, shape), array in zip(shapes.items(), main, strict=True)
    ]
    paddle.jit.save(net, str(folder / "model"), input_spec=specs)
    if (folder / "model.pdmodel").exists():
        drop_call_stacks(folder / "model.pdmodel")


def main(target):
    paddle.set_device("cpu")
    paddle.seed(0)
    for name, recipe in NETS.items():
        write_export(target / name, *recipe)
    for folder in sorted(target.iterdir()):
        size = sum(file.stat().st_size for file in folder.iterdir())
        print(
            f"{folder.name:12} {size:>8,} bytes  {' '.join(sorted(f.name for f in folder.glob('model.*')))}"
        )
        assert size < LARGEST, folder


if __name__ == "__main__":
    main(Path(sys.argv[1]))
