"""How soon input past a limit is refused, under a memory cap of 1 GB."""

import functools
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import hubdesc
from benchmarks.timing import report


def doubled(wrap: Callable[[Any], Any], times: int) -> Any:
    return functools.reduce(lambda value, _: wrap(value), range(times), 0)


def dumping(make: Callable[[], Any]) -> Callable[[], Callable[[], object]]:
    return lambda: functools.partial(hubdesc.dumps, make())


# Each makes its input, and gives the call that must refuse it.
BOMBS: dict[str, Callable[[], Callable[[], object]]] = {
    "shared lists": dumping(lambda: doubled(lambda x: [x, x], 60)),
    "shared lists, just past the limit": dumping(lambda: doubled(lambda x: [x, x], 25)),
    "shared dicts": dumping(lambda: doubled(lambda x: {"a": x, "b": x}, 60)),
    "shared records": dumping(lambda: doubled(lambda x: [{"a": x}] * 20, 30)),
    "shared objects": dumping(lambda: doubled(lambda x: hubdesc.ObjectSpec("X", {"a": x, "b": x}), 60)),
    "a shared string": dumping(lambda: ["x" * 10**6] * 10**6),
    "a shared string among others": dumping(lambda: [None, *["字" * 10**6] * 10**5]),
    "a shared key": dumping(lambda: [{key: 0} for key in ["字" * 10**6] * 10**5 + ["b"]]),
    "a shared run of large ints": dumping(lambda: [[2**62] * 1000] * 20_000),
    "a shared array": dumping(lambda: [np.zeros(10**6)] * 1000),
    "a broadcast array": dumping(lambda: np.broadcast_to(0.0, (10**6, 10**6))),
    "200 MB to write": dumping(lambda: bytes(2 * 10**8)),
    "200 MB to read": lambda: functools.partial(hubdesc.loads, bytes(2 * 10**8)),
    "the keyed layout": lambda: functools.partial(
        hubdesc.from_pyobj_to_flexible_data,
        doubled(lambda x: [x, x], 23),
        hubdesc.module_desc_pb2.FlexibleData(),
    ),
    "extra_info": lambda: hubdesc.ModuleDesc(extra_info={"a": doubled(lambda x: [x, x], 60)}).to_bytes,
}


def refuse(call: Callable[[], object]) -> bool:
    try:
        call()
    except hubdesc.HubDescError as error:
        return "larger than the limit" in error.problem
    return False


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
    seconds = {}
    for name, make in BOMBS.items():
        call, start = make(), time.perf_counter()
        if not refuse(call):
            raise SystemExit(f"{name} was not refused")
        seconds[name] = time.perf_counter() - start
    slowest = max(seconds, key=seconds.__getitem__)
    report(
        f"Refusing {len(BOMBS)} oversized inputs",
        f"seconds, the slowest ({slowest})",
        seconds[slowest],
        at_most=1,
    )


if __name__ == "__main__":
    main()
