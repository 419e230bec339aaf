"""The models behind tests/data/format-3, and how those files were made. A release's are never made again."""

import argparse
import collections
import dataclasses
import shutil
import tempfile
import types
from pathlib import Path

import numpy as np
import paddle
import safetensors.numpy
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.building import write_keys
from tests.examples import ROOT
from tests.project.format_2 import EXPORTS, NOT_THE_MODEL, ROWS

FORMAT_3 = ROOT / "tests/data/format-3"
VALUES = [
    argparse.Namespace(rate=0.1),
    collections.Counter("aab"),
    slice(1, None),
    np.dtype("int8"),
    paddle.int8,
]


class Noisy(paddle.io.Dataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return ROWS[index] + np.float32(np.random.rand()), index


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.base, self.words, self.head = (
            nn.Linear(4, 12, bias_attr=False),
            nn.Embedding(12, 12, sparse=True),
            nn.Linear(12, 1),
        )

    def forward(self, rows, words):
        return self.head(paddle.tanh(self.base(rows) + self.words(words)))


def train(folder, base, seed, stop):
    """Gradients add up over two batches, so an odd step holds some."""
    paddle.seed(seed)
    np.random.seed(seed)
    model, counts = Tagger(), types.SimpleNamespace(words=0)
    hubdesc.load(base).restore(model.base, layout="torch")
    hubdesc.select(model, "base").freeze()
    hubdesc.select(model, "head").set(clip=nn.ClipGradByValue(0.1))
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
    batches = hubdesc.ResumableLoader(paddle.io.DataLoader(Noisy(), batch_size=3, shuffle=True))
    state = {"data": batches, "counts": hubdesc.StateOf(counts, "words")}
    with hubdesc.Checkpoints(folder, model, optimizer=optimizer, state=state, base=base) as run:
        step = run.resume()
        for _ in batches.epochs(2):
            for rows, words in batches:
                model(rows, words).square().mean().backward()
                step, counts.words = step + 1, counts.words + int(words.sum())
                if step % 2 == 0:
                    optimizer.step()
                    optimizer.clear_grad()
                if step == stop:
                    run.save(step)
                    return model, counts.words


def write(folder, scratch):
    safetensors.numpy.save_file({"weight": ROWS}, scratch / "torch.safetensors", {"format": "pt"})
    base = hubdesc.load(scratch / "torch.safetensors")
    info = {"name": "底座", "version": "1.0", "license": "MIT"}
    base.save(folder / "base", desc=dataclasses.replace(base.desc, info=info))
    train(folder / "run", folder / "base", seed=0, stop=3)

    model, words = train(scratch / "whole", folder / "base", seed=0, stop=7)
    spec, info = [InputSpec([None, 4]), InputSpec([None], "int64")], {"name": "tagger", "version": "2.0"}
    options = {"input_spec": spec, "info": info, "extra_info": {"values": VALUES}}
    hubdesc.save(model, scratch / "adapter", base=folder / "base", **options)
    private, public = write_keys(scratch, "store")
    hubdesc.sign(scratch / "adapter", private)
    shutil.copy(public, folder)
    for module in (folder / "base", scratch / "adapter"):
        hubdesc.publish(module, folder / "store")
    expected = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    score = model(paddle.to_tensor(ROWS), paddle.arange(12))
    np.savez(folder / "expected.npz", score=score, words_seen=words, **expected)

    for release in ("2.6", "3.3"):
        shutil.copytree(EXPORTS / release / "classifier", scratch / release, ignore=lambda *_: NOT_THE_MODEL)
        hubdesc.load(scratch / release).save(folder / f"export-{release}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(FORMAT_3, Path(temporary))
