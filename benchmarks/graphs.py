"""A loaded graph against the class that it was saved from: a training step and a prediction."""

import functools
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from benchmarks.timing import race, report

VOCABULARY = 2000
TAGS = 12


class TiedEncoder(nn.Layer):
    """A masked language model whose output layer is its embedding."""

    def __init__(self, width: int = 128, depth: int = 3, dropout: float = 0.1) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(128, width)
        block = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=dropout, activation="gelu")
        self.encoder = nn.TransformerEncoder(block, depth)
        self.output_weight = self.words.weight

    def forward(self, ids: Any) -> Any:
        hidden = self.words(ids) + self.positions(paddle.arange(ids.shape[1]))
        mask = (ids == 0).astype("float32")[:, None, None, :] * -1e4
        return paddle.matmul(self.encoder(hidden, mask), self.output_weight, transpose_y=True)


class Tagger(nn.Layer):
    def __init__(self, width: int = 128, dropout: float = 0.1) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, direction="bidirect", dropout=dropout)
        self.tags = nn.Linear(2 * width, TAGS)

    def forward(self, ids: Any, lengths: Any) -> Any:
        hidden, _ = self.lstm(self.words(ids), sequence_length=lengths)
        return self.tags(hidden)


def training_step(model: Any, inputs: list[Any], labels: Any) -> Callable[[], None]:
    optimizer = paddle.optimizer.Momentum(1e-3, parameters=model.parameters())

    def step() -> None:
        nn.functional.cross_entropy(model(*inputs), labels).backward()
        optimizer.step()
        optimizer.clear_grad()

    model.train()
    return step


def prediction(model: Any, inputs: list[Any]) -> Callable[[], Any]:
    model.eval()
    return paddle.no_grad()(lambda: model(*inputs))


def compare(name: str, model: Any, specs: list[Any], inputs: list[Any], labels: Any, calls: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        hubdesc.save(model, Path(folder, "module"), input_spec=specs)
        saving = time.perf_counter() - start
        models = {"class": model, "graph": hubdesc.load(Path(folder, "module")).to_layer()}
    step = race({key: training_step(m, inputs, labels) for key, m in models.items()}, 15, calls)
    peer = f"time / the class's {step['class'] * 1e3:.1f} ms"
    report(f"{name}: step", peer, step["graph"] / step["class"], at_most=1.1)
    single = [tensor[:1] for tensor in inputs]
    call = race({key: prediction(m, single) for key, m in models.items()}, 15, 3 * calls)
    peer = f"time / the class's {call['class'] * 1e3:.1f} ms"
    report(f"{name}: predict one", peer, call["graph"] / call["class"])
    report(f"{name}: save with graph", "seconds", saving)


def scaling() -> None:
    """Loading and cutting a graph ten times as deep."""
    work: dict[str, Callable[[], Any]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for depth in (100, 1000):
            model, path = nn.Sequential(*(nn.Linear(4, 4) for _ in range(depth))), Path(folder, str(depth))
            hubdesc.save(model, path, input_spec=[InputSpec([None, 4])])
            work[str(depth)] = functools.partial(hubdesc.load(path).to_layer, outputs=str(depth - 2))
        times = race(work, 5)
    peer = f"time / that of 100 layers, {times['100'] * 1e3:.0f} ms"
    report("Cut and load 1,000 layers", peer, times["1000"] / times["100"], at_most=12)


def main() -> None:
    warnings.filterwarnings("ignore", "When training, we now always track")
    paddle.seed(0)
    ids, id_spec = paddle.randint(1, VOCABULARY, [8, 32]), InputSpec([None, None], "int64")
    compare(
        "ResNet-18",
        paddle.vision.models.resnet18(num_classes=10),
        [InputSpec([None, 3, 64, 64])],
        [paddle.randn([8, 3, 64, 64])],
        paddle.randint(0, 10, [8]),
        calls=1,
    )
    compare("Transformer", TiedEncoder(), [id_spec], [ids], ids, calls=3)
    lengths = paddle.randint(16, 33, [8])
    compare(
        "LSTM tagger", Tagger(), [id_spec, InputSpec([None], "int64")], [ids, lengths], ids % TAGS, calls=3
    )
    scaling()


if __name__ == "__main__":
    main()
