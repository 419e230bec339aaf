"""Time and memory at ten times the input.

There are two steps, because a dict's table doubles at certain sizes and one step may catch that or not.
"""

import dataclasses
import itertools
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import paddle

import hubdesc
from benchmarks import descriptors, modules, workloads
from benchmarks.timing import race, report

SCALES = (1, 10, 100)
Work = Callable[[], object]


def cases(scale: int, folder: Path) -> Iterator[tuple[str, Work]]:
    """At scale 10 each has the size that the other benchmarks use, but for the 80 MiB of weights."""
    values = {
        "config": lambda: {str(copy): workloads.config() for copy in range(10 * scale)},
        "tree": lambda: workloads.tree(5_000 * scale),
        "vocab": lambda: workloads.vocab(5_000 * scale),
        "floats": lambda: workloads.floats(100_000 * scale),
        "records": lambda: workloads.records(1_000 * scale),
    }
    for name, make in values.items():
        yield name, lambda value=make(): hubdesc.loads(hubdesc.dumps(value))  # noqa: B008
    desc = descriptors.descriptor(1_000 * scale)
    yield "descriptor", lambda: descriptors.round_trip(desc)
    frozen = {name: dataclasses.replace(spec, trainable=False) for name, spec in desc.params.items()}
    changed = dataclasses.replace(desc, params=frozen)
    yield "diff", lambda: hubdesc.diff(desc, changed)
    stack = descriptors.linear_stack(500 * scale)
    described = hubdesc.describe(stack)
    yield "describe", lambda: hubdesc.describe(stack)
    yield "apply", lambda: hubdesc.apply(described, stack)
    yield "select", lambda: hubdesc.select(stack, "*.bias", "7", exclude="1?")
    yield "Paddle's state_dict", stack.state_dict
    hubdesc.save(paddle.nn.LayerDict({"backbone": stack}), wrapped := folder / f"wrapped-{scale}")
    yield "rename", lambda: hubdesc.load(wrapped).restore(stack, rename={"backbone": ""})
    files = {str(number): __file__ for number in range(50 * scale)}
    hubdesc.pack(hubdesc.ModuleDesc(), {}, folder / f"assets-{scale}", assets=files)
    module = hubdesc.load(folder / f"assets-{scale}")
    yield "each asset", lambda: [module.assets[name] for name in files]
    model, numbers = modules.model_of(8 * scale), itertools.count()
    yield "save", lambda: hubdesc.save(model, folder / "scratch" / f"{scale}-{next(numbers)}")
    hubdesc.save(model, folder / str(scale))
    yield "load and restore", lambda: hubdesc.load(folder / str(scale)).restore(model)


def traced_peak(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(name: str, works: dict[str, Work], scratch: Path) -> None:
    times = race(works, rounds=7, tidy=lambda: modules.empty(scratch))
    peaks = {scale: traced_peak(work) for scale, work in works.items()}
    for measure, figures, limit in (("time", times, 15), ("Python's peak memory", peaks, 11)):
        for small, large in itertools.pairwise(figures):
            ratio, target = figures[large] / figures[small], 0 if name.startswith("Paddle") else limit
            report(f"Ten times: {name}", f"{measure}, scale {small} to {large}", ratio, at_most=target)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "scratch")
        scratch.mkdir()
        for row in zip(*(cases(scale, Path(folder)) for scale in SCALES), strict=True):
            names, works = zip(*row, strict=True)
            compare(names[0], dict(zip(map(str, SCALES), works, strict=True)), scratch)


if __name__ == "__main__":
    main()
