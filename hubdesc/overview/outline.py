"""A descriptor's parameters as a tree of layers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hubdesc.descriptor.differences import spell
from hubdesc.descriptor.editing import is_frozen
from hubdesc.descriptor.folding import ranges
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec

_NUMBER = re.compile(r"([0-9]+)")
_DEEPEST = 12
_MOST_CHILDREN = 48
# Layers of one name are shown apart only while that takes no more rows than this.
_MOST_SHAPES = 24
_MOST_SETTINGS = 4
# Where every parameter has a row, more layers than these get one above the alike, or above each run.
_FEW_LAYERS, _RUN = 12, 100

# What is left of a parameter's name below the current layer, and the whole name.
_Entry = tuple[tuple[str, ...], str]
_Children = dict[str, list[_Entry]]


@dataclass(frozen=True)
class Row:
    """The sizes count values, over all the layers that the row stands for."""

    depth: int
    label: str
    size: int
    trainable_size: int
    is_known: bool  # false where the file does not say of any of them whether it trains
    shape: str = ""
    attributes: tuple[str, ...] = ()  # the distinct settings, on a parameter's row


def spell_layout(shape: Sequence[int], dtype: str) -> str:
    return ("×".join(map(str, shape)) or "scalar") + ("" if dtype == "float32" else f" {dtype}")


def spell_attributes(spec: ParamSpec) -> str:
    """What sets a parameter apart from Paddle's defaults, but for being frozen."""
    parts = [f"learning_rate={spec.learning_rate!r}"] if spec.learning_rate != 1 else []
    parts += [spell(item) for item in (spec.regularizer, spec.clip) if item]
    parts += [f"{name}=False" for name in ("need_clip", "do_model_average") if getattr(spec, name) is False]
    parts += [f"optimize_attr={spell(spec.optimize_attr)}"] if spec.optimize_attr else []
    parts += ["statistics held"] if spec.use_global_stats else []
    return ", ".join(parts)


class Outline:
    """Rows come in reading order: each is followed by the deeper ones that it sums up."""

    def __init__(self, desc: ModuleDesc, names: Iterable[str] | None = None) -> None:
        """`names` are first names, so that a tied parameter counts once."""
        self._desc = desc
        self.names = [name for name in desc.params if name not in desc.ties] if names is None else list(names)
        self._entries: list[_Entry] = [(tuple(name.split(".", _DEEPEST)), name) for name in self.names]
        self._frozen = {name for name in self.names if is_frozen(desc, name)}
        distinct = {desc.params[name] for name in self.names}
        self._settings = {spec: spell_attributes(spec) for spec in distinct}

    def total(self) -> Row:
        return self._row(0, "all", self._entries, is_leaf=False)

    def rows(self) -> list[Row]:
        """With alike layers folded into one row."""
        return list(self._rows(self._entries, 0))

    def every_row(self) -> list[Row]:
        """With a row for each parameter, under its whole name."""
        return list(self._layer(self._entries, "", 0))

    def _layer(self, entries: Sequence[_Entry], prefix: str, depth: int) -> Iterator[Row]:
        if len(entries) == 1 or not any(parts for parts, _ in entries):
            yield from (self._row(depth, entry[1], [entry], is_leaf=True) for entry in entries)
            return
        children = _children(entries)
        if prefix and len(children) > 1:
            yield self._row(depth, prefix[:-1], entries, is_leaf=False)
            depth += 1
        groups = self._fold(children) if len(children) > _FEW_LAYERS else [[key] for key in children]
        yield from self._runs(children, groups, prefix, depth)

    def _runs(self, children: _Children, groups: list[list[str]], prefix: str, depth: int) -> Iterator[Row]:
        groups, step = [[key] for key in groups[0]] if len(groups) == 1 else groups, 1
        while len(groups) > step * _RUN:
            step *= _RUN
        for start in range(0, len(groups), step):
            run = groups[start : start + step]
            keys = [key for group in run for key in group]
            below = [entry for key in keys for entry in children[key]]
            if len(keys) == 1:
                yield from self._layer(below, f"{prefix}{keys[0]}.", depth)
                continue
            label = f"{_label(keys)} ×{len(keys)}" if len(run) == 1 else f"{keys[0]} … {prefix}{keys[-1]}"
            yield self._row(depth, prefix + label, below, is_leaf=False)
            yield from self._runs(children, run, prefix, depth + 1)

    def _rows(self, entries: Sequence[_Entry], depth: int) -> Iterator[Row]:
        children = _children(entries)
        groups = self._fold(children)
        for keys in groups[:_MOST_CHILDREN]:
            label, below = _label(keys), [entry for key in keys for entry in children[key]]
            while len(firsts := {parts[:1] for parts, _ in below}) == 1 and firsts != {()}:
                label += f".{below[0][0][0]}"
                below = [(parts[1:], name) for parts, name in below]
            is_leaf = not any(parts for parts, _ in below)
            yield self._row(depth, label + (f" ×{len(keys)}" if len(keys) > 1 else ""), below, is_leaf)
            if not is_leaf:
                yield from self._rows(below, depth + 1)
        rest = [key for keys in groups[_MOST_CHILDREN:] for key in keys]
        if rest:
            yield self._row(depth, f"and {len(rest)} more", [e for key in rest for e in children[key]], False)

    def _fold(self, children: _Children) -> list[list[str]]:
        params = self._desc.params

        def shapes(key: str) -> Hashable:
            return tuple((parts, params[name].shape, params[name].dtype) for parts, name in children[key])

        def settings(key: str) -> Hashable:
            return tuple((name in self._frozen, self._settings[params[name]]) for _, name in children[key])

        groups = []
        for namesakes in _split(list(children), lambda key: _NUMBER.sub("0", key), len(children)):
            for alike in _split(namesakes, shapes, _MOST_SHAPES):
                groups += _split(alike, settings, _MOST_SETTINGS)
        places = {key: place for place, key in enumerate(children)}
        return sorted(groups, key=lambda keys: places[keys[0]])

    def _row(self, depth: int, label: str, entries: Sequence[_Entry], is_leaf: bool) -> Row:
        specs = {name: self._desc.params[name] for _, name in entries}
        sizes = {name: abs(math.prod(spec.shape[:32])) for name, spec in specs.items()}
        size, trainable = sum(sizes.values()), sum(n for name, n in sizes.items() if name not in self._frozen)
        is_known = not specs or any("trainable" not in spec.unrecorded for spec in specs.values())
        if not is_leaf:
            return Row(depth, label, size, trainable, is_known)
        (shape, dtype), *others = dict.fromkeys((spec.shape, spec.dtype) for spec in specs.values())
        settings = tuple(dict.fromkeys(self._settings[spec] for spec in specs.values()))
        layout = "various" if others else spell_layout(shape, dtype)
        return Row(depth, label, size, trainable, is_known, layout, settings)


def _children(entries: Iterable[_Entry]) -> _Children:
    children: _Children = {}
    for parts, name in entries:
        children.setdefault(parts[0] if parts else "", []).append((parts[1:], name))
    return children


def _split(keys: list[str], trait: Callable[[str], Hashable], most: int) -> list[list[str]]:
    if len(keys) == 1:
        return [keys]
    groups: dict[Hashable, list[str]] = {}
    for key in keys:
        groups.setdefault(trait(key), []).append(key)
    return list(groups.values()) if len(groups) <= most else [keys]


def _label(keys: list[str]) -> str:
    """`block_{0-3,7}` for names that differ only in their numbers."""
    pieces = zip(*map(_NUMBER.split, keys), strict=True)
    return "".join(piece[0] if len(set(piece)) == 1 else _ranges(piece) for piece in pieces)


def _ranges(numbers: Sequence[str]) -> str:
    runs = ranges(int(text[:18]) for text in numbers)
    return "{" + ",".join(runs if len(runs) <= 4 else [*runs[:2], "…", runs[-1]]) + "}"
