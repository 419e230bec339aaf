"""What the loop has changed in a dataset and its transforms, such as a size, a flag or the labels."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any
from weakref import WeakSet

import paddle

from hubdesc.errors import MismatchError, UsageError, bullets
from hubdesc.train.attributes import refilled
from hubdesc.train.loader import ResumableLoader
from hubdesc.train.loading import is_pipeline, pipeline_parts
from hubdesc.train.reach import is_generator
from hubdesc.train.seen import MAX_BYTES, Seen, dumped, is_data, is_large
from hubdesc.values.codec import dumps, loads
from hubdesc.values.instances import assigned_by, edited_by

# A dataset may refer to these, but they have a state of their own.
_APART = (paddle.nn.Layer, paddle.optimizer.lr.LRScheduler, ResumableLoader)
_LOADING = ("__getitem__", "__call__", "__len__")
# The first byte of a stored change. A dict's edit is its new items and its removed keys, as the other items
# may be settings. A list of objects may be a choice of its first items. What cannot be stored is a part,
# such as a transform, or data with a checksum.
_VALUE, _EDIT, _KEYS, _CHOICE = _STORED = b"v", b"e", b"k", b"c"
_PART, _DATA = b"p", b"d"


class Assignments:
    """`orders` are the paths of the rows that are only shuffled, which are stored otherwise."""

    def __init__(self, dataset: Any, collate: Any) -> None:
        parts = {f"collate{path}": part for path, part in pipeline_parts(collate)}
        parts |= pipeline_parts(dataset)
        parts = {path: part for path, part in parts.items() if not issubclass(type(part), _APART)}
        self._owners = {path: vars(part) for path, part in parts.items()}
        self._classes = frozenset(base for part in parts.values() for base in type(part).__mro__)
        self._first: dict[str, Seen] = {}
        self._restored: set[str] = set()
        self._unstorable: dict[str, tuple[Seen, bytes]] = {}
        self._marked: WeakSet[Seen] = WeakSet()  # those of them from before the epoch's own code ran
        self._renewed: WeakSet[Seen] = WeakSet()  # and those that this code made, and will make again
        self._is_settled = False

    def settle(self, *, for_good: bool = True) -> None:
        """What the program assigns before the loop begins is a setting, and stays the program's."""
        for path, value in () if self._is_settled else self._present().items():
            if path not in self._restored and not self._is_first(path, value):
                self._first[path] = Seen(value)
        self._is_settled |= for_good

    def state(self, orders: Collection[str]) -> dict[str, bytes]:
        self.settle(for_good=False)
        shuffled = _with_holders(orders)
        changed = {p: v for p, v in self._present().items() if not (p in shuffled or self._is_first(p, v))}
        self._unstorable = {path: known for path, known in self._unstorable.items() if path in changed}
        return {path: code for path, value in changed.items() if (code := self._encoded(path, value))}

    def set_state(self, state: Mapping[str, bytes], orders: Collection[str]) -> None:
        self._restored.update(state, _with_holders(orders))
        present = self.state(orders)
        for path in {**present, **state}:
            place, _, name = path.rpartition(".")
            own, code, first = self._owners.get(place), state.get(path, b""), self._first.get(path)
            if own is None or name.startswith("__") or code == present.get(path):
                continue
            kind = code[:1]
            value: Any = loads(code[1:]) if kind in _STORED else None
            if first and (kind in (_EDIT, _KEYS) or (not code and present[path][:1] in _STORED)):
                first.put_back(own, name)
            if kind == _KEYS and isinstance(table := own.get(name), dict):
                table.update(value[0])
                for key in value[1]:
                    table.pop(key, None)
            elif kind == _CHOICE and first:
                is_edit, checksum, places = value
                if checksum != first.checksum():
                    problem = f"the saved run began with other items in the dataset's {name}"
                    raise MismatchError(problem, hint="Give the dataset its first items before the resume.")
                items = first.items_at(places)
                own[name] = refilled(first.value(), items) if is_edit else items
            elif kind == _EDIT:
                own[name] = refilled(own.get(name), value)
            elif kind == _VALUE and (value is None or not callable(own.get(name))):
                own[name] = value

    def mark(self) -> None:
        """Call it after `state`, when the code that comes before an epoch's batches is about to run."""
        self._marked = WeakSet(seen for seen, _ in self._unstorable.values())

    def note_renewed(self) -> None:
        """Call it after `state`, when that code has run."""
        self._renewed = WeakSet(seen for seen, _ in self._unstorable.values() if seen not in self._marked)

    def require_made_again(
        self, saved: Mapping[str, bytes], present: Mapping[str, bytes], *, is_same_epoch: bool
    ) -> None:
        """What could not be stored, only the program can make. For a new epoch it may make something else."""
        owed = [path for path, code in saved.items() if code[:1] not in _STORED]
        if lost := [p for p in owed if p not in present or (is_same_epoch and present[p] != saved[p])]:
            raise MismatchError(
                f"the saved run had changed these in the dataset, and this one has not:{_names(lost)}",
                mismatched=lost,
                hint="A step cannot hold them. Make the same change before every later epoch too, with "
                "`if epoch >= 90` and not `if epoch == 90`, or else once after the resume.",
            )
        self._renewed.update(self._unstorable[path][0] for path in owed if path in self._unstorable)

    def require_held(self, state: Mapping[str, bytes], held: Collection[int]) -> dict[str, bytes]:
        """`state` less what other entries hold, whose ids are `held`. Data must be theirs, or made anew."""
        unstorable = {path: seen for path, (seen, _) in self._unstorable.items()}
        own = {
            p: code
            for p, code in state.items()
            if p not in unstorable or id(unstorable[p].value()) not in held
        }
        if lost := [p for p in own if own[p][:1] == _DATA and unstorable[p] not in self._renewed]:
            raise UsageError(
                "the loop has changed these in the dataset, and a resumed run would lack the change, as they "
                f"are larger than {MAX_BYTES >> 20} MiB, or hold tensors or other objects:{_names(lost)}",
                hint=f'Pass hubdesc.StateOf(dataset, "{lost[0].rpartition(".")[2]}") in state=, or make them '
                "anew before the batches of every epoch.",
            )
        return own

    def _is_first(self, path: str, value: Any) -> bool:
        return path in self._first and self._first[path].shows(value)

    def _present(self) -> dict[str, Any]:
        assigned, edited = _changed_by_loading(self._classes)
        return {
            f"{path}.{name}": value
            for path, own in self._owners.items()
            for name, value in own.items()
            if name not in assigned and not (name in edited and is_data(value)) and not is_generator(value)
        }

    def _encoded(self, path: str, value: Any) -> bytes:
        """Empty for what is no business of the data's, such as a logger."""
        if path in self._unstorable and self._unstorable[path][0].shows(value):
            return self._unstorable[path][1]  # a long list is not tried at every save
        self._unstorable.pop(path, None)
        first, kind, stored = self._first.get(path), _VALUE, value
        if first and value is first.value():
            kind, stored = (_KEYS, first.edit_of(value)) if isinstance(value, dict) else (_EDIT, value)
        if encoded := b"" if is_large(value) else dumped(stored):
            return kind + encoded
        if first and (places := first.places_of(value)) is not None:
            return _CHOICE + dumps((kind == _EDIT, first.checksum(), places))
        seen = Seen(value)
        parts = [type(each).__name__ for each in (value, *seen.sample()) if _is_part(each)]
        if is_data(value) and not parts:
            code = _DATA + seen.checksum()
        else:
            code = _PART + " ".join(parts).encode() if parts or (first and first.value() is not None) else b""
        self._unstorable[path] = seen, code
        return code


def _is_part(value: Any) -> bool:
    return not is_data(value) and (callable(value) or is_pipeline(type(value)))


def _with_holders(orders: Collection[str]) -> set[str]:
    """The rows may be a column in a tuple or a dict."""
    return {*orders, *(path.rpartition(".")[0] for path in orders)}


def _names(paths: Collection[str]) -> str:
    return bullets([path.rpartition(".")[2] for path in paths])


@functools.lru_cache(8)
def _changed_by_loading(classes: frozenset[type]) -> tuple[set[str], set[str]]:
    """Such as a cache, or the number of the open file, which would be wrong without that file."""
    cached = {
        n for cls in classes for n, each in vars(cls).items() if type(each) is functools.cached_property
    }
    return cached | assigned_by(classes, *_LOADING), edited_by(classes, *_LOADING)
