"""A read-only mapping that, unlike MappingProxyType, can be copied and sent to another process."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar

from hubdesc.errors import MissingKeyError, suggest

V = TypeVar("V")


class FrozenMap(Mapping[str, V]):
    __slots__ = ("_entries",)

    def __init__(self, entries: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        self._entries: dict[str, V] = entries._entries if type(entries) is FrozenMap else dict(entries)

    def __getitem__(self, name: str) -> V:
        try:
            return self._entries[name]
        except KeyError:
            raise missing_name(name, self._entries) from None

    def get(self, name: str, default: Any = None) -> Any:
        return self._entries.get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def keys(self) -> KeysView[str]:
        return self._entries.keys()

    def values(self) -> ValuesView[V]:
        return self._entries.values()

    def items(self) -> ItemsView[str, V]:
        return self._entries.items()

    def __repr__(self) -> str:
        return repr(self._entries)


def missing_name(name: object, known: Iterable[str]) -> MissingKeyError:
    return MissingKeyError(f"there is no entry {name!r}", hint=suggest(name, known))
