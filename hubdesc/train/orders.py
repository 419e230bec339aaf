"""The lists, arrays and tables in a dataset that a loop or a sampler has shuffled."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle
from xxhash import xxh3_64_intdigest

from hubdesc.errors import MismatchError
from hubdesc.model.tensors import to_array
from hubdesc.train.reach import items_of, reached

_MAX_ROWS = 2**24  # a longer array is a corpus, and no list of samples
_GLANCE_BYTES, _GLANCE_ROWS, _FEW = 2**22, 64, 16
# The first byte of a stored order. The rest is the place that each row had at first.
_IN_PLACE, _REPLACED, _RENUMBERED = b"p", b"r", b"n"


class Orders:
    def __init__(self, dataset: Any) -> None:
        self._all = {path: _Rows(own, keys) for path, own, keys in _spots(dataset)}

    def state(self) -> dict[str, bytes]:
        return {path: order for path, rows in self._all.items() if (order := rows.order())}

    def set_state(self, orders: Mapping[str, bytes], *, must_fit: bool) -> None:
        # All are read before any is written, since one array may be a view of another.
        wanted = [(rows, orders.get(path, b"")) for path, rows in self._all.items()]
        for rows, order, new in [(rows, order, rows.arranged(order, must_fit)) for rows, order in wanted]:
            if new is not None:
                rows.put(new, order)


class _Rows:
    """A list's items are known by their identity. An array is too large to copy, so its rows are hashed."""

    def __init__(self, own: dict[str, Any], keys: tuple[Any, ...]) -> None:
        self._own, self._keys = own, keys
        value = self._value()
        self._original = (lambda: value) if type(value) is list else weakref.ref(value)
        self._items: Any = value.copy() if type(value) is list or _has_objects(value) else None
        self._labels: Any = value.index if _is_table(value) else None
        self._first = None if type(value) is list else _row_keys(value)
        # When it was last looked at. The places are None if it had other rows than at first.
        self._seen = self._items if type(value) is list else glance(value)
        self._places: bytes | None = b""

    def order(self) -> bytes:
        """Empty unless it has the first rows in another order."""
        value = self._value()
        if not has_rows(value) or not (places := self._look(value)):
            return b""
        if _is_table(value):
            return (_RENUMBERED if value.index.equals(self._labels) else _REPLACED) + places
        return (_IN_PLACE if value is self._original() else _REPLACED) + places

    def arranged(self, order: bytes, must_fit: bool) -> Any:
        """A copy in that order, or None if there is nothing to do."""
        count = len(self._items if self._first is None else self._first)
        places = np.frombuffer(order[1:], "<u4") if order else np.arange(count)
        if order and not len(places) == count > places.max():
            if must_fit:
                name = self._keys[0]
                raise MismatchError(f"the saved dataset had {len(places)} items in {name}, not {count}")
            order, places = b"", np.arange(count)
        if order[1:] == (present := self.order())[1:]:
            return None
        if self._first is None:
            return [self._items[at] for at in places.tolist()]
        if not has_rows(value := self._value()) or self._places is None:
            return None
        moves = np.argsort(np.frombuffer(present[1:], "<u4"))[places] if present else places.astype("int64")
        if _is_table(value):
            labels = self._labels if order[:1] == _RENUMBERED else self._labels[places]
            return value.iloc[moves].set_axis(labels)
        return value[moves] if type(value) is np.ndarray else value[paddle.to_tensor(moves)]

    def put(self, new: Any, order: bytes) -> None:
        """As the loop did, since others may hold the first list or array."""
        value, holder = self._value(), self._value(-1)
        is_writable = type(value) is list or (type(value) is np.ndarray and value.flags.writeable)
        is_shared = value is self._original() and order[:1] == _REPLACED
        if is_writable and not is_shared and type(value) is type(new):
            value[:] = new
        elif type(holder) is tuple:
            self._own[self._keys[0]] = (*holder[: self._keys[1]], new, *holder[self._keys[1] + 1 :])
        else:
            holder[self._keys[-1]] = new

    def _value(self, depth: int | None = None) -> Any:
        try:
            return functools.reduce(operator.getitem, self._keys[:depth], self._own)
        except (LookupError, TypeError):
            return None

    def _look(self, value: Any) -> bytes | None:
        if (type(value) is list) != (self._first is None):
            self._seen = self._places = None
        elif type(value) is list:
            seen = self._seen
            if seen is None or len(value) != len(seen) or not all(map(operator.is_, value, seen)):
                known = {_identity(item): at for at, item in enumerate(self._items)}
                places = [known.get(_identity(item)) for item in value]
                is_whole = None not in places and len(places) == len(self._items)
                self._seen, self._places = (
                    value.copy(),
                    np.array(places, "<u4").tobytes() if is_whole else None,
                )
        elif (seen := glance(value)) != self._seen:
            self._seen, self._places = seen, _places(_row_keys(value), self._first)
        return self._places


def _spots(dataset: Any) -> Iterator[tuple[str, dict[str, Any], tuple[Any, ...]]]:
    owners = [("", {"dataset": dataset})] + [
        (path, getattr(part, "__dict__", {}))
        for path, part in reached(dataset)
        if part is dataset or issubclass(type(part), paddle.io.Dataset)
    ]
    for path, own in owners:
        for name, value in own.items():
            if has_rows(value):
                yield f"{path}.{name}", own, (name,)
            if type(value) in (dict, list, tuple) and len(value) <= _FEW:  # columns, such as (x, y)
                for key, part in items_of(value):
                    if has_rows(part) and len(part) > len(value):
                        yield f"{path}.{name}.{key}", own, (name, key)


def has_rows(value: Any) -> bool:
    if type(value) in (np.ndarray, paddle.Tensor) or _is_table(value):
        return len(shape := value.shape) > 0 and 0 not in shape and shape[0] < _MAX_ROWS
    return type(value) is list


def _is_table(value: Any) -> bool:
    return type(value).__name__ in ("DataFrame", "Series") and type(value).__module__.startswith("pandas")


def _has_objects(value: Any) -> bool:
    """Its rows are then addresses, which a copy keeps from being used again."""
    return type(value) is np.ndarray and value.dtype.hasobject


def _identity(item: Any) -> Any:
    return item if isinstance(item, int | str | np.integer) else (id(item),)


def glance(value: Any) -> Any:
    """What a shuffle changes. Of a large array or table only some rows are read, as every save asks."""
    if not has_rows(value) or type(value) is list:
        return None
    count = value.shape[0]
    if _is_table(value):
        return count, _row_keys(value.iloc[:: count // _GLANCE_ROWS or 1]).tobytes()
    size = value.nbytes if type(value) is np.ndarray else int(np.prod(value.shape)) * value.element_size()
    step = max(1, min(size // _GLANCE_BYTES, count // _GLANCE_ROWS)) if size > 8 * count else 1
    return tuple(value.shape), xxh3_64_intdigest(_array(value[::step]).tobytes())


def _array(value: Any) -> Any:
    return value if type(value) is np.ndarray else to_array(value)


def _row_keys(value: Any) -> Any:
    if _is_table(value):
        hashed = sys.modules["pandas"].util.hash_pandas_object
        try:
            return hashed(value, index=False).to_numpy()
        except TypeError:  # a cell holds a list
            return hashed(value.astype(str), index=False).to_numpy()
    array = _array(value)
    if (size := array.nbytes // len(array)) <= 8:
        return np.frombuffer(array.tobytes(), f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    rows = (array[at : at + 1].tobytes() for at in range(len(array)))
    return np.fromiter(map(xxh3_64_intdigest, rows), "uint64", len(array))


def _places(keys: Any, first: Any) -> bytes | None:
    if (keys.shape, keys.dtype) != (first.shape, first.dtype):
        return None
    if np.array_equal(keys, first):
        return b""
    places = np.empty(len(keys), "<u4")
    places[np.argsort(keys, kind="stable")] = np.argsort(first, kind="stable")
    return places.tobytes() if np.array_equal(first[places], keys) else None
