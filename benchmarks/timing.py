"""Interleaved timing, so that a change in the machine's load hits every contender alike."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 9,
    calls: int = 1,
    tidy: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Median seconds per call of each contender, after one warm-up call. `tidy` runs between, untimed."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for run in contenders.values():
        run()
    for _ in range(rounds):
        for name, run in contenders.items():
            tidy()
            gc.collect()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def report(work: str, peer: str, ratio: float, *, at_least: float = 0, at_most: float = 0) -> None:
    """Print one row: a measured ratio and, where there is one, its target."""
    verdict = ""
    if at_least:
        verdict = f">= {at_least:g}  {'met' if ratio >= at_least else 'MISSED'}"
    elif at_most:
        verdict = f"<= {at_most:g}  {'met' if ratio <= at_most else 'MISSED'}"
    print(f"{work:<34} {peer:<44} {ratio:8.2f}  {verdict}".rstrip(), flush=True)
