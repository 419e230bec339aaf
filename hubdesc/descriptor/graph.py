"""A module's graph as inert bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StoredGraph:
    format: str  # "fluid" or "pir"
    parts: Mapping[str, bytes]  # by file name
    version: int = 1  # the first format version whose readers run it correctly
