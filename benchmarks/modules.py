"""Saving and restoring 512 MiB of weights, beside Paddle's own functions and bare safetensors."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import paddle
import safetensors.paddle

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.timing import race, report

MIB = 2**20


def model_of(mebibytes: int) -> Any:
    """Tensors of 4 MiB."""
    return paddle.nn.Sequential(
        *(paddle.nn.Linear(1024, 1024, bias_attr=False) for _ in range(mebibytes // 4))
    )


def flush(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def empty(folder: Path) -> None:
    """Files that pile up make a virtual machine touch new memory, which slows any writer at random."""
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()


def saving(model: Any, folder: Path) -> None:
    # New paths, so that no contender pays for removing its last file.
    paths = (str(folder / str(number)) for number in itertools.count())

    def with_paddle() -> None:
        paddle.save(model.state_dict(), path := next(paths))
        flush(path)

    def with_safetensors() -> None:
        safetensors.paddle.save_file(model.state_dict(), path := next(paths))
        flush(path)

    def with_hubdesc() -> None:
        hubdesc.save(model, next(paths))

    folder.mkdir()
    contenders = {"hubdesc": with_hubdesc, "paddle": with_paddle, "bare": with_safetensors}
    times = race(contenders, tidy=lambda: empty(folder))
    report(
        "save, 512 MiB", "speed over paddle.save and fsync", times["paddle"] / times["hubdesc"], at_least=2
    )
    report("save, 512 MiB", "speed over bare safetensors and fsync", times["bare"] / times["hubdesc"])
    report(
        "save, 512 MiB",
        "extra memory over the weights",
        extra_memory(with_hubdesc) / (512 * MIB),
        at_most=0.1,
    )
    shutil.rmtree(folder)


def loading(model: Any, folder: Path) -> None:
    hubdesc.save(model, folder / "module")
    paddle.save(model.state_dict(), str(folder / "state.pdparams"))
    safetensors.paddle.save_file(model.state_dict(), folder / "state.safetensors")
    os.sync()
    state = model.state_dict()

    def with_safetensors() -> None:
        for name, tensor in safetensors.paddle.load_file(folder / "state.safetensors").items():
            paddle.assign(tensor, state[name])

    times = race(
        {
            "hubdesc": lambda: hubdesc.load(folder / "module").restore(model),
            "unverified": lambda: hubdesc.load(folder / "module", verify=False).restore(model),
            "paddle": lambda: model.set_state_dict(paddle.load(str(folder / "state.pdparams"))),
            "bare": with_safetensors,
        },
        rounds=21,
    )
    work = "load and restore, 512 MiB"
    report(
        work, "speed over paddle.load and set_state_dict", times["paddle"] / times["hubdesc"], at_least=2.5
    )
    report(work, "speed over bare safetensors", times["bare"] / times["hubdesc"])
    report(work, "verify=False, speed over bare safetensors", times["bare"] / times["unverified"])


def main() -> None:
    model = model_of(512)
    with tempfile.TemporaryDirectory() as folder, paddle.no_grad():
        saving(model, Path(folder, "saved"))
        loading(model, Path(folder))


if __name__ == "__main__":
    main()
