"""Time and memory at ten times the input."""

import dataclasses
import itertools
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import hubdesc
from benchmarks import descriptors, modules, workloads
from benchmarks.timing import race, report

Work = Callable[[], object]


def cases(scale: int, folder: Path) -> Iterator[tuple[str, Work]]:
    """At scale 10 each has the size that the other benchmarks use."""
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
    model, numbers = modules.model_of(52 * scale), itertools.count()
    yield "save", lambda: hubdesc.save(model, folder / f"{scale}-{next(numbers)}")
    yield "load and restore", lambda: hubdesc.load(folder / f"{scale}-0").restore(model)


def traced_peak(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for (name, small), (_, large) in zip(cases(1, Path(folder)), cases(10, Path(folder)), strict=True):
            times = race({"small": small, "large": large}, rounds=5 if name == "save" else 15)
            report(f"Ten times: {name}", "time", times["large"] / times["small"], at_most=15)
            report(
                f"Ten times: {name}",
                "Python's peak memory",
                traced_peak(large) / traced_peak(small),
                at_most=11,
            )


if __name__ == "__main__":
    main()
