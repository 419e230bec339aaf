"""The models behind tests/data/format-2, and how those files were made. A release's are never made again."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import paddle
import safetensors.numpy
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.building import write_keys
from tests.examples import ROOT

FORMAT_2 = ROOT / "tests/data/format-2"
EXPORTS = ROOT / "tests/data/exports"
NOT_THE_MODEL = ["expected.npz", "names.json", "source.pdparams"]
ROWS = np.linspace(-1, 1, 48, dtype="float32").reshape(12, 4)


class Pair(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4))
        self.g, self.d = nn.Sequential(nn.Dropout(), nn.Linear(4, 4)), nn.Linear(4, 1)

    def forward(self, batch, scale):
        return {"score": self.d(self.g(self.body(batch["rows"] * scale)))}


def make_run(seed):
    """A model, and the other arguments of save and restore."""
    paddle.seed(seed)
    np.random.seed(seed)
    model = Pair()
    optimizers = {
        "g": paddle.optimizer.Adam(0.1, parameters=model.g.parameters()),
        "d": paddle.optimizer.Momentum(0.1, parameters=model.d.parameters()),
    }
    batches = hubdesc.ResumableLoader(paddle.io.DataLoader(list(ROWS), batch_size=2, shuffle=True))
    state = {"data": batches, "random": hubdesc.RandomState(), "average": nn.Linear(2, 2)}
    return model, {"optimizer": optimizers, "state": state}


def train(model, parts, steps):
    for _, rows in zip(range(steps), parts["state"]["data"], strict=False):
        model({"rows": rows}, 0.5)["score"].square().mean().backward()
        for optimizer in parts["optimizer"].values():
            optimizer.step()
            optimizer.clear_grad()


def write(folder, scratch):
    model, parts = make_run(0)
    hubdesc.select(model, "body").freeze()
    train(model, parts, 2)
    hubdesc.save(model, folder / "run", **parts)
    private, public = write_keys(scratch, "run")
    hubdesc.sign(folder / "run", private)
    shutil.copy(public, folder)

    model, parts = make_run(1)
    hubdesc.load(folder / "run").restore(model, **parts)
    train(model, parts, 2)
    spec = [{"rows": InputSpec([None, 4])}, 0.5]
    hubdesc.save(model, folder / "adapter", base=folder / "run", input_spec=spec)
    expected = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    model.eval()
    np.savez(folder / "expected.npz", score=model({"rows": paddle.to_tensor(ROWS)}, 0.5)["score"], **expected)

    for release in ("2.6", "3.3"):
        shutil.copytree(EXPORTS / release / "classifier", scratch / release, ignore=lambda *_: NOT_THE_MODEL)
        hubdesc.load(scratch / release).save(folder / f"export-{release}")
    safetensors.numpy.save_file({"weight": ROWS}, scratch / "torch.safetensors", {"format": "pt"})
    hubdesc.load(scratch / "torch.safetensors").save(folder / "torch")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(FORMAT_2, Path(temporary))
