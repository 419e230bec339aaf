"""A 512 MiB file of `torch.save`, beside `torch.load`. It runs in the environment of `make test-torch`."""

import contextlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.modules import MIB, model_of
from benchmarks.timing import race, report
from hubdesc.cli import main as command

TENSOR = 4 * MIB


def bytes_read(work: Callable[[], object]) -> int:
    def so_far() -> int:
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    work()  # which imports what it needs
    before = so_far()
    work()
    return so_far() - before


def inspect(path: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        sys.argv = ["hubdesc", "inspect", path]
        command()
    assert "pytorch" in shown.getvalue()


def reading(work: str, path: str) -> None:
    readers = {
        "hubdesc": lambda: dict(hubdesc.load(path).weights),
        "torch": lambda: torch.load(path, weights_only=True),
    }
    times = race(readers, rounds=5)
    report(work, "speed of all weights over torch.load", times["torch"] / times["hubdesc"], at_least=1)
    report(
        work, "bytes that inspect reads, in tensors", bytes_read(lambda: inspect(path)) / TENSOR, at_most=0.5
    )


def restoring(work: str, path: str, folder: Path) -> None:
    model = model_of(512)
    ways = {"layout": {"layout": "torch"}, "convert": {"convert": lambda name, array: {name: array.T}}}
    for name, arguments in ways.items():

        def restore(arguments: dict = arguments) -> None:
            hubdesc.load(path).restore(model, **arguments)

        restore()
        report(work, f"extra memory with {name}=, in tensors", extra_memory(restore) / TENSOR, at_most=1.5)
    model[0].lora_A = model[0].create_parameter([1024, 8])
    hubdesc.save(model, folder / "adapter", base=path)
    size = sum(file.stat().st_size for file in (folder / "adapter").iterdir())
    report(work, "an adapter's size over its own tensor's", size / (1024 * 8 * 4), at_most=1.5)


def main() -> None:
    state = {f"{n}.weight": torch.rand(1024, 1024) for n in range(512 * MIB // TENSOR)}
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.pt")
        for work, is_zip in ((".pt, 512 MiB, older format", False), (".pt, 512 MiB", True)):
            torch.save(state, path, _use_new_zipfile_serialization=is_zip)
            os.sync()
            reading(work, path)
        del state
        restoring(work, path, Path(folder))


if __name__ == "__main__":
    main()
