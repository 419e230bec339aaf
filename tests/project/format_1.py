"""The model behind tests/data/format-1, and how those files were made. They are never made again."""

import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests import examples

WORDS = np.array([[1, 2, 3], [4, 0, 4]])
INFO = {
    "name": "格式一",
    "version": "1.10",
    "type": "nlp",
    "summary": "s",
    "author": "a",
    "author_email": "e",
}


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.norm = nn.Embedding(5, 4), nn.Linear(4, 4), nn.BatchNorm1D(4)
        self.out = nn.Embedding(5, 4)
        self.out.weight = self.embed.weight
        self.register_buffer("half_floats", paddle.to_tensor([1.5, -2]).astype("bfloat16"))
        self.register_buffer("count", paddle.to_tensor(7))
        self.register_buffer("scale", paddle.full([4], 0.5), persistable=False)

    def encode(self, words):
        hidden = self.norm(self.mix(self.embed(words).mean(1))) * self.scale
        return hidden * 2 if self.training else hidden

    def forward(self, words):
        return paddle.matmul(self.encode(words), self.out.weight, transpose_y=True)


def train(model, optimizer, steps):
    model.train()
    for _ in range(steps):
        model(paddle.to_tensor(WORDS)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()


def write(folder):
    paddle.seed(1)
    model = Tagger()
    hubdesc.select(model, "mix.bias").set(trainable=False, do_model_average=False, optimize_attr={"note": 1})
    hubdesc.select(model, "mix.weight").set(
        regularizer=paddle.regularizer.L1Decay(1e-7), clip=nn.ClipGradByValue(0.5)
    )
    hubdesc.select(model, "embed").set(learning_rate=0.25, clip=nn.ClipGradByGlobalNorm(0.1, "词"))
    hubdesc.select(model, "norm.bias").set(need_clip=False)
    schedule = paddle.optimizer.lr.LinearWarmup(
        paddle.optimizer.lr.CosineAnnealingDecay(0.1, 10), 2, 0.01, 0.1
    )
    groups = [{"params": ["embed", "mix"]}, {"params": "norm", "weight_decay": 0.0}]
    optimizer = hubdesc.make_optimizer(
        paddle.optimizer.AdamW,
        model,
        parameters=groups,
        learning_rate=schedule,
        grad_clip=nn.ClipGradByNorm(1.0),
    )
    train(model, optimizer, 3)
    spec = [InputSpec([None, None], "int64", "words")]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "vocab").write_text("a\nb\n")
        hubdesc.save(
            model,
            folder / "pir",
            optimizer=optimizer,
            input_spec={"forward": spec, "encode": spec},
            info=INFO,
            extra_info=examples.every_kind_of_value(),
            assets={"data/词表.txt": Path(scratch, "vocab")},
            registry=examples.registry(),
            max_shard_size=128,
        )
    model.eval()
    expected = {f"saved.{name}": tensor.numpy() for name, tensor in model.state_dict().items()}
    expected |= {
        name: getattr(model, name)(paddle.to_tensor(WORDS)).numpy() for name in ("forward", "encode")
    }
    train(model, optimizer, 2)
    expected |= {f"resumed.{name}": tensor.numpy() for name, tensor in model.state_dict().items()}
    np.savez(folder / "expected.npz", **expected)
    hubdesc.load(examples.PADDLEHUB / "senta_cnn_mini/module").save(folder / "fluid")
    (folder / "value.bin").write_bytes(
        hubdesc.dumps(examples.every_kind_of_value(), registry=examples.registry())
    )
    (folder / "descriptor.pb").write_bytes(examples.full_descriptor().to_bytes())
