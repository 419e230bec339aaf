"""Peak memory of a piece of work, on Linux."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path


def _status(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def extra_memory(work: Callable[[], object]) -> int:
    """The bytes by which the resident set, mapped files included, rises above where it starts."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    work()
    return _status("VmHWM") - before
