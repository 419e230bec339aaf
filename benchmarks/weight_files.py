"""Restoring a 512 MiB .pdparams beside Paddle's own functions, and each reader at ten times its input."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle.distributed
import safetensors.numpy

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.modules import MIB, model_of
from benchmarks.scaling import compare
from benchmarks.timing import race, report

COUNTS = (200, 2_000, 20_000)
PER_SHARD = 20
State = dict[str, Any]


def restoring(model: Any, path: str, protocol: int) -> None:
    paddle.save(model.state_dict(), path, protocol=protocol)
    os.sync()
    contenders = {
        "hubdesc": lambda: hubdesc.load(path).restore(model),
        "paddle": lambda: model.set_state_dict(paddle.load(path)),
    }
    # Protocol 2 stores the values as text, which every reader must decode.
    is_usual, work = protocol == 4, f".pdparams, 512 MiB, protocol {protocol}"
    times = race(contenders, rounds=9 if is_usual else 3)
    speed = times["paddle"] / times["hubdesc"]
    report(work, "speed over paddle.load and set_state_dict", speed, at_least=3 if is_usual else 1)
    if not is_usual:
        readers = {"hubdesc": lambda: dict(hubdesc.load(path).weights), "paddle": lambda: paddle.load(path)}
        times = race(readers, rounds=3)
        report(work, "speed of all weights over paddle.load", times["paddle"] / times["hubdesc"], at_least=1)
    memory = {name: extra_memory(run) / (512 * MIB) for name, run in contenders.items()}
    report(work, "extra memory over the weights", memory["hubdesc"], at_most=0.1)
    report(work, "Paddle's extra memory over the weights", memory["paddle"])


def as_pdparams(state: State, folder: Path) -> None:
    paddle.save(state, str(folder / "model.pdparams"))


def as_checkpoint(state: State, folder: Path) -> None:
    moments = {f"{tensor.name}_moment1_0": tensor for tensor in state.values()}
    paddle.save({"model": state, "optimizer": moments, "epoch": 1}, str(folder / "model.pdparams"))


def as_safetensors(state: State, folder: Path, name: str = "model.safetensors") -> None:
    safetensors.numpy.save_file({key: tensor.numpy() for key, tensor in state.items()}, folder / name)


def as_shards(state: State, folder: Path) -> None:
    names, homes = list(state), {}
    for start in range(0, len(names), PER_SHARD):
        shard = {name: state[name] for name in names[start : start + PER_SHARD]}
        as_safetensors(shard, folder, f"{start}.safetensors")
        homes |= dict.fromkeys(shard, f"{start}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def as_weight_files(state: State, folder: Path) -> None:
    for name, tensor in state.items():
        paddle.save(tensor, str(folder / name), use_binary_format=True)


def as_distributed(state: State, folder: Path) -> None:
    paddle.distributed.save_state_dict(state, str(folder))


def reading_all(folder: Path) -> Callable[[], object]:
    return lambda: dict(hubdesc.load(folder).weights)


def scaling(folder: Path) -> None:
    values = np.ones((8, 8), "float32")
    states = {count: {f"layer{n}.weight": paddle.to_tensor(values) for n in range(count)} for count in COUNTS}
    (scratch := folder / "scratch").mkdir()
    for write in (as_pdparams, as_checkpoint, as_safetensors, as_shards, as_weight_files, as_distributed):
        works = {}
        for count, state in states.items():
            (model := folder / f"{write.__name__}-{count}").mkdir()
            write(state, model)
            works[str(count)] = reading_all(model)
        compare(write.__name__.removeprefix("as_").replace("_", " "), works, scratch)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, paddle.no_grad():
        model = model_of(512)
        for protocol in (4, 2):
            restoring(model, os.path.join(folder, "model.pdparams"), protocol)
        scaling(Path(folder))


if __name__ == "__main__":
    main()
