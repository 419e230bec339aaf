"""The attributes of a dataset and its transforms that the loop has assigned, such as a size or a flag."""

from __future__ import annotations

import dis
import functools
import inspect
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from types import CodeType, FunctionType
from typing import Any

import paddle

from hubdesc.errors import EncodeError, bullets, warn
from hubdesc.train.loader import ResumableLoader
from hubdesc.train.loading import pipeline_parts
from hubdesc.values.codec import dumps, loads

_MAX_BYTES = 2**22  # every step holds them three times
_ABSENT = object()
# A dataset may refer to these, but they have a state of their own.
_APART = (paddle.nn.Layer, paddle.optimizer.lr.LRScheduler, ResumableLoader)


class Assignments:
    def __init__(self, dataset: Any, collate: Any) -> None:
        parts = {f"collate{path}": part for path, part in pipeline_parts(collate)}
        parts |= pipeline_parts(dataset)
        parts = {path: part for path, part in parts.items() if not issubclass(type(part), _APART)}
        self._owners = {path: vars(part) for path, part in parts.items()}
        self._classes = frozenset(map(type, parts.values()))
        self._first: dict[str, Any] = {}
        self._large: set[str] = set()  # not kept alive, and so not followed
        self._restored: set[str] = set()
        self._unstorable: dict[str, int] = {}
        self._is_settled = False

    def settle(self, *, for_good: bool = True) -> None:
        """What the program assigns before the loop begins is a setting, and stays the program's."""
        for path, _, value in () if self._is_settled else self._present():
            if _is_large(value):
                self._large.add(path)
            elif path not in self._restored:
                self._first[path] = value
        self._is_settled |= for_good

    def state(self, apart_from: Collection[str]) -> dict[str, bytes]:
        """The bytes are empty for a value that cannot be stored."""
        self.settle(for_good=False)
        return {
            path: self._encoded(path, value)
            for path, name, value in self._present()
            if value is not self._first.get(path, _ABSENT)
            and not (path in apart_from or path in self._large or name in _set_by_loading(self._classes))
        }

    def set_state(self, state: Mapping[str, bytes], apart_from: Collection[str]) -> None:
        present = self.state(apart_from)
        for path in {**present, **state}:
            place, _, name = path.rpartition(".")
            if (own := self._owners.get(place)) is None or name.startswith("__"):
                continue
            if state.get(path):
                if state[path] != present.get(path) and not callable(own.get(name)):
                    own[name] = loads(state[path])
                    self._restored.add(path)
            elif path not in state and present[path] and path in self._first:
                own[name] = self._first[path]

    def warn_of_missing(self, state: Mapping[str, bytes]) -> None:
        """Of the transforms that the saved run had replaced, which only the program can replace again."""
        present = self.state(())
        if lost := [p for p in state if not state[p] and p not in present and callable(self._first.get(p))]:
            warn(
                "the saved run had replaced these parts of the dataset, and this one has not. Replace them "
                "before each epoch, or else the run is not exact:"
                + bullets([p.rpartition(".")[2] for p in lost])
            )

    def _present(self) -> list[tuple[str, str, Any]]:
        return [(f"{path}.{n}", n, value) for path, own in self._owners.items() for n, value in own.items()]

    def _encoded(self, path: str, value: Any) -> bytes:
        if self._unstorable.get(path) != id(value) and not _is_large(value):
            try:
                return dumps(value, max_bytes=_MAX_BYTES)
            except EncodeError:
                self._unstorable[path] = id(value)  # a long list is not tried at every save
        return b""


def _is_large(value: Any) -> bool:
    shape = getattr(value, "shape", None) if hasattr(type(value), "shape") else None
    return isinstance(shape, tuple | list) and math.prod(shape) > _MAX_BYTES // 4


@functools.lru_cache(8)
def _set_by_loading(classes: frozenset[type]) -> set[str]:
    """Such as the number of the open file, which would be wrong without that file."""
    methods = defaultdict(list)
    for base in {base for cls in classes for base in cls.__mro__}:
        for name, member in vars(base).items():
            inner = member.fget if isinstance(member, property) else member
            if type(inner) is FunctionType:
                methods[name].append(getattr(inspect.unwrap(inner), "__code__", inner.__code__))
    names, codes = set(), [*methods.pop("__getitem__", ()), *methods.pop("__call__", ())]
    while codes:
        code = codes.pop()
        names |= {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        codes += [each for name in code.co_names if name != "__init__" for each in methods.pop(name, ())]
    return names
