"""What `hubdesc inspect` and a notebook show of a module, as rows of plain text."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hubdesc.descriptor.differences import spell
from hubdesc.descriptor.editing import is_frozen
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec
from hubdesc.errors import printable
from hubdesc.formats.contents import Contents

COLUMNS = ("Layer", "Shape", "Size", "Trainable", "Attrs")

_BAR_WIDTH = 6
_MOST_LINES = 20

_NUMBER = re.compile(r"([0-9]+)")
_DEEPEST = 12
_MOST_CHILDREN = 48
# Layers of one name are shown apart only while that takes no more rows than this.
_MOST_SHAPES = 24
_MOST_SETTINGS = 4

# What is left of a parameter's name below the current layer, and the whole name.
_Entry = tuple[tuple[str, ...], str]


@dataclass(frozen=True)
class Overview:
    """Every string is printable, but is not yet escaped for a page."""

    facts: list[tuple[str, str]]
    layers: list[tuple[int, tuple[str, ...]]]  # a depth, and a cell per column
    legend: list[tuple[str, str]]  # the attributes behind the letters in the last column


def overview_of(contents: Contents, names: Sequence[str] | None = None) -> Overview:
    desc = contents.desc
    if names is None:
        names = [name for name in desc.params if name not in desc.ties]
    outline = Outline(desc, names)
    total, rows = outline.total(), outline.rows()
    signatures = [
        f"{name}{' (default)' * (name == desc.default_signature)}: {spell(signature)}"
        for name, signature in desc.signatures.items()
    ]
    size = f"{total.size:,} values in {len(names):,} tensors"
    facts = [
        *desc.info.items(),
        ("format", contents.format),
        ("parameters", size + (f", {total.trainable_size:,} trainable" if total.is_known else "")),
        *_listed("attributes", _unrecorded(desc)),
        *_listed("layout", ['PyTorch\'s; restore it with layout="torch"'] * (desc.layout == "torch")),
        *_listed("base", [contents.base.digest] if contents.base else []),
        *_listed("signatures", signatures),
        *_listed("assets", [f"{name} ({size:,} bytes)" for name, size in contents.asset_sizes().items()]),
        *_listed("ties", [f"{alias} is {first}" for alias, first in desc.ties.items()]),
        *_listed("optimizer", [desc.optimizer.name] if desc.optimizer else []),
        *_listed("optimizers", [f"{name}: {spec.name}" for name, spec in desc.optimizers.items()]),
        *_listed("state", list(desc.state)),
        *_listed("plain_state", [f"{name}: {spell(value)}" for name, value in desc.plain_state.items()]),
        *_listed("extra_info", [f"{spell(key)}: {spell(value)}" for key, value in desc.extra_info.items()]),
    ]
    settings = list(dict.fromkeys(text for row in rows for text in row.attributes if text))
    letters = dict(zip(settings, "ABCDEFGHIJKLMNOPQRSTUVWXYZ", strict=False))
    legend = [(letter, text) for text, letter in letters.items()]
    if len(settings) > len(letters):
        legend.append(("+", f"{len(settings) - len(letters):,} more; see them with --select or --json"))
    return Overview(
        facts=[(label, printable(text)) for label, text in facts],
        layers=[(row.depth, tuple(map(printable, _cells(row, letters)))) for row in rows],
        legend=[(letter, printable(text)) for letter, text in legend],
    )


def _unrecorded(desc: ModuleDesc) -> list[str]:
    if not desc.has_attributes:
        return ["none recorded; restore leaves the model's alone"]
    is_partial = any(spec.unrecorded for spec in desc.params.values())
    return ["only some recorded; restore leaves the model's others alone"] * is_partial


def _listed(label: str, lines: list[str]) -> list[tuple[str, str]]:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES:,} more"]
    return [("" if index else label, line) for index, line in enumerate(lines)]


def _cells(row: Row, letters: dict[str, str]) -> tuple[str, ...]:
    marks = sorted({letters.get(text, "+") if text else "-" for text in row.attributes})
    shown = "" if marks == ["-"] else "".join(marks if len(marks) <= 8 else [*marks[:7], "+"])
    return row.label, row.shape, _count(row.size), _bar(row), shown


def _count(size: int) -> str:
    for unit, scale in (("T", 10**12), ("B", 10**9), ("M", 10**6), ("K", 10**3)):
        if size >= scale:
            return f"{size // scale}.{size % scale * 10 // scale}{unit}"
    return str(size)


def _bar(row: Row) -> str:
    if not row.size:
        return ""
    if not row.is_known:
        return "?"
    if not row.trainable_size:
        return "░" * _BAR_WIDTH + " frozen"

    def share(whole: int) -> int:  # rounding must not make a part look like all or nothing
        part = min(whole - 1, max(1, round(row.trainable_size / row.size * whole)))
        return whole if row.trainable_size == row.size else part

    return f"{('█' * share(_BAR_WIDTH)).ljust(_BAR_WIDTH, '░')} {share(100)}%"


def as_html(overview: Overview) -> str:
    def row(cells: Sequence[str], tag: str = "td", depth: int = 0) -> str:
        indents = [depth] + [0] * (len(cells) - 1)
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align:left;padding-left:{indent + 0.5}em">{html.escape(cell)}</{tag}>'
                for cell, indent in zip(cells, indents, strict=True)
            )
        )

    tables = (
        map(row, overview.facts),
        [row(COLUMNS, "th"), *(row(cells, depth=depth) for depth, cells in overview.layers)],
        map(row, overview.legend),
    )
    # The classes keep a notebook from typesetting text between dollar signs.
    body = "".join(f"<table>{''.join(rows)}</table>" for rows in tables)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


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


def spell_attributes(spec: ParamSpec) -> str:
    """What sets a parameter apart from Paddle's defaults, but for being frozen."""
    parts = [f"learning_rate={spec.learning_rate!r}"] if spec.learning_rate != 1 else []
    parts += [spell(item) for item in (spec.regularizer, spec.clip) if item]
    parts += [f"{name}=False" for name in ("need_clip", "do_model_average") if getattr(spec, name) is False]
    parts += [f"optimize_attr={spell(spec.optimize_attr)}"] if spec.optimize_attr else []
    parts += ["statistics held"] if spec.use_global_stats else []
    return ", ".join(parts)


class Outline:
    """A descriptor's parameters as a tree of layers, with alike layers folded into one row."""

    def __init__(self, desc: ModuleDesc, names: Iterable[str]) -> None:
        """`names` are first names, so that a tied parameter counts once."""
        self._desc = desc
        self._entries: list[_Entry] = [(tuple(name.split(".", _DEEPEST)), name) for name in names]
        self._frozen = {name for _, name in self._entries if is_frozen(desc, name)}
        distinct = {desc.params[name] for _, name in self._entries}
        self._settings = {spec: spell_attributes(spec) for spec in distinct}

    def total(self) -> Row:
        return self._row(0, "all", self._entries, is_leaf=False)

    def rows(self) -> list[Row]:
        return list(self._rows(self._entries, 0))

    def _rows(self, entries: Sequence[_Entry], depth: int) -> Iterator[Row]:
        children: dict[str, list[_Entry]] = {}
        for parts, name in entries:
            children.setdefault(parts[0] if parts else "", []).append((parts[1:], name))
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

    def _fold(self, children: dict[str, list[_Entry]]) -> list[list[str]]:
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
        layout = ("×".join(map(str, shape)) or "scalar") + ("" if dtype == "float32" else f" {dtype}")
        settings = tuple(dict.fromkeys(self._settings[spec] for spec in specs.values()))
        return Row(depth, label, size, trainable, is_known, "various" if others else layout, settings)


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
    runs: list[list[int]] = []
    for number in sorted({int(text[:18]) for text in numbers}):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    spelled = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return "{" + ",".join(spelled if len(runs) <= 4 else [*spelled[:2], "…", spelled[-1]]) + "}"
