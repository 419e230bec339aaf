"""Writes the files of this folder with real PyTorch: `build/torch/bin/python tests/data/pytorch/record.py`."""

import argparse
import collections
import io
import json
import sys
import zipfile
from pathlib import Path
from unittest import mock

import torch
from torch import nn


def views():
    grid = torch.arange(24.0).reshape(4, 6)
    waves = torch.complex(grid[0], grid[1])
    return {
        "grid": grid,
        "tied": grid,
        "turned": grid.T,
        "rows": grid[1:3],
        "columns": grid[:, 1::2],
        "item": grid[2, 3],
        "expanded": grid[3].expand(2, 6),
        "windows": grid[0].unfold(0, 3, 2),
        "empty": grid[4:],
        "parameter": nn.Parameter(grid + 1),
        "bfloat16": grid.bfloat16()[1:, 1:],
        "float16": grid.half(),
        "int64": grid.long()[2],
        "bool": grid > 9,
        "conjugate": waves.conj(),
        "negative": waves.clone().conj().imag,
    }


def network():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    model.register_buffer("cache", torch.ones(2), persistent=False)
    with torch.no_grad():
        model[0].weight.copy_(torch.arange(9.0).reshape(3, 3))
    return model


def lightning(model):
    """The entries that Lightning's trainer writes."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0)
    model(torch.eye(3)).sum().backward()
    optimizer.step()
    return {
        "epoch": 3,
        "pytorch-lightning_version": "2.5.0",
        "state_dict": model.state_dict(),
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.5)}},
        "optimizer_states": [optimizer.state_dict()],
        "hyper_parameters": {"class_weights": torch.ones(3), "args": argparse.Namespace(rate=0.1)},
    }, optimizer


class Packed(nn.Linear):
    def __getstate__(self):
        return self.weight, self.bias


def record_containers(folder):
    """The same network in what programs use in the place of a dict."""
    folder.mkdir(exist_ok=True)
    model = network()
    state, optimizer = model.state_dict(), torch.optim.SGD(model.parameters())
    for name, value in {
        "tuple": (state, optimizer.state_dict(), 3),
        "subclass": {"model": collections.defaultdict(list, state), "class_weights": torch.ones(3)},
        "namespace": argparse.Namespace(model=state, epoch=3),
        "compiled": torch.compile(model, backend="eager"),
        "traced": torch.fx.symbolic_trace(model),
    }.items():
        torch.save(value, folder / f"{name}.pt")
    torch.save(torch.ao.quantization.quantize_dynamic(model), folder.parent / "refused/quantized_whole.pt")
    torch.save(model.append(Packed(3, 3)), folder.parent / "refused/packed.pt")


def record(folder):
    torch.manual_seed(0)
    count = torch.arange(4)
    newer = {"uint16": (count + 2).to(torch.uint16)[1:], "float8": count.to(torch.float8_e4m3fn)}
    torch.save(views() | newer, folder / "views.pt")
    torch.save(views(), folder / "views_old.pt", _use_new_zipfile_serialization=False)
    with mock.patch("torch.serialization.location_tag", lambda _: "cuda:1"):
        torch.save(views(), folder / "views_gpu.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(views(), folder / "views_no_crc.pt")
    torch.serialization.set_crc32_options(True)
    swapped = views()
    del swapped["negative"]
    for name in ("grid", "parameter", "bfloat16", "float16", "int64", "conjugate"):
        swapped[name].untyped_storage().byteswap(swapped[name].dtype)
    with mock.patch.object(sys, "byteorder", "big"):
        torch.save(swapped, folder / "views_big_endian.pt")

    model = network()
    checkpoint, optimizer = lightning(model)
    torch.save(checkpoint, folder / "lightning.ckpt")
    run = {"model": model, "optimizer": optimizer, "rng": torch.ones(9, dtype=torch.uint8), "epoch": 3}
    torch.save(run, folder / "whole.pt")
    with mock.patch("torch.serialization.get_source_lines_and_file", lambda _: ([], 0, "")):
        torch.save(model, folder / "whole_old.pt", _use_new_zipfile_serialization=False)

    (shards := folder / "shards").mkdir(exist_ok=True)
    homes = {name: f"pytorch_model-0000{int(name[0]) + 1}-of-00002.bin" for name in model.state_dict()}
    for home in set(homes.values()):
        torch.save({name: t for name, t in model.state_dict().items() if homes[name] == home}, shards / home)
    (shards / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    torch.save(argparse.Namespace(rate=0.1), shards / "training_args.bin")
    torch.save(optimizer.state_dict(), shards / "optimizer.pt")
    torch.save({"cpu": torch.ones(9, dtype=torch.uint8)}, shards / "rng_state.pth")

    (refused := folder / "refused").mkdir(exist_ok=True)
    torch.save({"w": torch.eye(2).to_sparse()}, refused / "sparse.pt")
    torch.save({"w": torch.quantize_per_tensor(torch.eye(2), 0.1, 0, torch.qint8)}, refused / "quantized.pt")
    torch.save({"w": torch.empty(2, device="meta")}, refused / "meta.pt")
    torch.save({"w": torch.ones(1).expand(2**20, 2**20)}, refused / "huge.pt")
    torch.jit.save(torch.jit.script(nn.Identity()), script := io.BytesIO())
    with zipfile.ZipFile(script) as whole, zipfile.ZipFile(refused / "script.pt", "w") as bare:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # which has the writer's paths
                bare.writestr(name, whole.read(name))


if __name__ == "__main__":
    record(Path(__file__).parent)
    record_containers(Path(__file__).parent / "containers")
