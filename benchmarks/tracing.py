"""Saving with a graph: how the time grows with the number of layers, and beside paddle.jit.save."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from benchmarks.timing import race, report

SPEC = [InputSpec([None, 16])]


class Residual(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x: Any) -> Any:
        return x + 0.01 * paddle.tanh(self.linear(x))


def stack(depth: int) -> Any:
    return nn.Sequential(*(Residual() for _ in range(depth)))


def saving(model: Any, path: Path) -> Callable[[], object]:
    return lambda: hubdesc.save(model, path, input_spec=SPEC, overwrite=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        peer = stack(100)
        times = race(
            {
                "100": saving(stack(100), Path(folder, "100")),
                "1000": saving(stack(1000), Path(folder, "1000")),
                "jit": lambda: paddle.jit.save(peer, str(Path(folder, "jit")), input_spec=SPEC),
            },
            rounds=3,
        )
    work = "save a graph of 1,000 layers"
    report(work, f"time / that of 100 layers, {times['100']:.2f} s", times["1000"] / times["100"], at_most=12)
    work = "save a graph of 100 layers"
    report(work, f"time / paddle.jit.save's {times['jit']:.2f} s", times["100"] / times["jit"])


if __name__ == "__main__":
    main()
