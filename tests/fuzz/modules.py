"""Saved runs and modules of format version 2, with another descriptor, graph or .pdopt than their own."""

import functools
import tempfile
import zlib
from pathlib import Path

import numpy as np

import hubdesc
from hubdesc.descriptor.manifest import StoredGraph
from tests.fuzz.foreign import DATA, cut_somewhere, use

HEADER = 14


def sealed(kind, payload, version=1):
    """The payload behind a header with the right checksum."""
    opening = b"\rHUBD\x10" + bytes([kind, 0x18, version]) + b"%"
    return opening + zlib.crc32(opening + payload).to_bytes(4, "little") + payload


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _seed(name):
    return Path(_scratch().name, name, "hubdesc.pb").read_bytes()[HEADER:]


def _described_as(name, payload):
    Path(_scratch().name, name, "hubdesc.pb").write_bytes(sealed(2, payload, version=2))
    return Path(_scratch().name, name)


def _training():
    import paddle

    model = paddle.nn.Sequential(paddle.nn.Linear(2, 2), paddle.nn.BatchNorm1D(2))
    schedule = paddle.optimizer.lr.LinearWarmup(paddle.optimizer.lr.StepDecay(0.1, 2), 2, 0.0, 0.1)
    optimizers = {
        "g": paddle.optimizer.AdamW(schedule, parameters=model[0].parameters()),
        "d": paddle.optimizer.Momentum(0.1, parameters=[{"params": model[1].parameters()}]),
    }
    loader = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.ones([4, 2])]), batch_size=2, shuffle=True)
    state = {
        "scaler": paddle.amp.GradScaler(enable=False),
        "average": paddle.nn.Linear(1, 1),
        "data": hubdesc.ResumableLoader(loader),
    }
    return model, optimizers, state


def _saved_once(save):
    """The same bytes in every process, so that a corpus fits the files."""

    @functools.cache
    def seeds():
        import paddle

        paddle.seed(0)
        np.random.seed(0)
        with paddle.utils.unique_name.guard():
            return save()

    return seeds


@_saved_once
def run_seeds():
    model, optimizers, state = _training()
    model(next(iter(state["data"]))[0]).sum().backward()
    for optimizer in optimizers.values():
        optimizer.step()
    hubdesc.save(model, Path(_scratch().name, "run"), optimizer=optimizers, state=state)
    return [_seed("run")]


def restore_run(payload):
    run_seeds()
    use(folder := _described_as("run", payload))
    model, optimizers, state = _training()
    module = hubdesc.load(folder)
    module.restore(model, optimizer=optimizers, state=state)
    module.restore_optimizer(model)


@_saved_once
def pdopt_seeds():
    import paddle

    model, optimizers, _ = _training()
    model(paddle.rand([2, 2])).sum().backward()
    optimizers["g"].step()
    paddle.save(model.state_dict(), str(Path(_scratch().name, "last.pdparams")))
    paddle.save(optimizers["g"].state_dict(), str(path := Path(_scratch().name, "last.pdopt")))
    return [path.read_bytes()]


def restore_pdopt(data):
    pdopt_seeds()
    Path(_scratch().name, "last.pdopt").write_bytes(data)
    model, optimizers, _ = _training()
    hubdesc.load(Path(_scratch().name, "last")).restore(model, optimizer=optimizers["g"])


@_saved_once
def adapter_seeds():
    import paddle

    model = paddle.nn.Sequential(paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2))
    hubdesc.save(model, Path(_scratch().name, "base"))
    model[1].bias.set_value(np.ones(2, "float32"))
    hubdesc.save(model, Path(_scratch().name, "adapter"), base=Path(_scratch().name, "base"))
    return [_seed("adapter")]


def open_adapter(payload):
    adapter_seeds()
    folder = _described_as("adapter", payload)
    hubdesc.verify(folder)
    use(folder, base=folder.with_name("base"))


@functools.cache
def _export():
    return hubdesc.load(DATA / "exports" / "3.3" / "control")


def graph_seeds():
    return list(_export()._contents.graph().parts.values())


def cut_stored_graph(data):
    cut_somewhere(StoredGraph("pir", {"graph.json": data}, 2), _export().desc)
