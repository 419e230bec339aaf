"""The limits that hold for reading and writing alike, and how an error finds its place in a value."""

from __future__ import annotations

import json
import reprlib
from collections import Counter
from collections.abc import Collection

from hubdesc.errors import HubDescError, UsageError

MAX_DEPTH = 64
MAX_BYTES = 100_000_000
PROTOBUF_MAX_BYTES = 2**31 - 1

TOO_DEEP = f"values nest more than {MAX_DEPTH} deep"
CROWDED = "thousands of keys or set members have the same hash"
RAISE_THE_LIMIT = "Store large data as weights or assets, or pass a larger max_bytes= to write and to read."


def byte_limit(max_bytes: int) -> int:
    if type(max_bytes) is not int or max_bytes < 0:
        raise UsageError(f"max_bytes must be a whole number of bytes, not {max_bytes!r}")
    return max_bytes if max_bytes < PROTOBUF_MAX_BYTES else PROTOBUF_MAX_BYTES


def too_large(limit: int) -> str:
    return f"the message is larger than the limit of {limit:,} bytes"


def are_crowded(keys: Collection[object]) -> bool:
    """Ints can be chosen to share one hash, and a dict of them takes quadratic time to build."""
    if len(keys) < 1000:
        return False
    return sum(count * count for count in Counter(map(hash, keys)).values()) > 10**7 + 64 * len(keys)


def key_step(key: object) -> str:
    """A dict key or list index as it appears in a path."""
    if type(key) is str:
        return f"[{json.dumps(key[:200], ensure_ascii=False)}]"
    try:
        return f"[{reprlib.repr(key)}]"
    except ValueError:  # Python refuses to print an int of thousands of digits
        return "[...]"


def locate(error: HubDescError, step: str) -> None:
    """Prefix the error's path as it leaves a container, so that no path is built for a good value."""
    error.path = step + (error.path or "")
