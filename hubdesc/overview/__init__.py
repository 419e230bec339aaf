"""What `hubdesc inspect`, its page and a notebook show of a module, as plain text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hubdesc.descriptor.differences import spell
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import printable
from hubdesc.formats.contents import Contents
from hubdesc.formats.measuring import Statistics
from hubdesc.overview.outline import Outline as Outline
from hubdesc.overview.outline import Row

COLUMNS = ("Layer", "Shape", "Size", "Trainable", "Attrs")
FIGURES = ("Min", "Max", "Mean", "Std", "Zeros")

_BAR_WIDTH = 6
_MOST_LINES = 20

Facts = list[tuple[str, list[str]]]  # a label, and its lines


@dataclass(frozen=True)
class Overview:
    """For a terminal. Every string is printable."""

    facts: list[tuple[str, str]]
    layers: list[tuple[int, tuple[str, ...]]]  # a depth, and a cell per column
    legend: list[tuple[str, str]]  # the attributes behind the letters in the last column


def overview_of(contents: Contents, names: Sequence[str] | None = None) -> Overview:
    outline = Outline(contents.desc, names)
    rows = outline.rows()
    settings = list(dict.fromkeys(text for row in rows for text in row.attributes if text))
    letters = dict(zip(settings, "ABCDEFGHIJKLMNOPQRSTUVWXYZ", strict=False))
    legend = [(letter, text) for text, letter in letters.items()]
    if len(settings) > len(letters):
        legend.append(("+", f"{len(settings) - len(letters):,} more; see them with --select or --json"))
    return Overview(
        facts=[
            ("" if index else label, printable(line))
            for label, lines in facts_of(contents, outline, is_whole=False)
            for index, line in enumerate(shortened(lines))
        ],
        layers=[(row.depth, tuple(map(printable, (*cells_of(row), _marks(row, letters))))) for row in rows],
        legend=[(letter, printable(text)) for letter, text in legend],
    )


def facts_of(contents: Contents, outline: Outline, is_whole: bool) -> Facts:
    """`is_whole` gives long values the room of a page."""
    desc, total = contents.desc, outline.total()
    entry_points = [
        f"{name}{' (default)' * (name == desc.default_signature)}: {spell(signature)}"
        for name, signature in desc.signatures.items()
    ]
    size = f"{total.size:,} values in {len(outline.names):,} tensors"
    facts = [
        *((key, [text]) for key, text in desc.info.items()),
        ("format", [contents.format]),
        ("parameters", [size + (f", {total.trainable_size:,} trainable" if total.is_known else "")]),
        ("attributes", _unrecorded(desc)),
        ("layout", ['PyTorch\'s; restore it with layout="torch"'] * (desc.layout == "torch")),
        ("base", [contents.base.digest] if contents.base else []),
        ("entry points", entry_points),
        ("assets", [f"{name} ({size:,} bytes)" for name, size in contents.asset_sizes().items()]),
        ("ties", [f"{alias} is {first}" for alias, first in desc.ties.items()]),
        ("optimizer", [desc.optimizer.name] if desc.optimizer else []),
        ("optimizers", [f"{name}: {spec.name}" for name, spec in desc.optimizers.items()]),
        ("state", list(desc.state)),
        ("plain_state", [f"{name}: {spell(value, is_whole)}" for name, value in desc.plain_state.items()]),
        ("extra_info", [f"{spell(key)}: {spell(value, is_whole)}" for key, value in desc.extra_info.items()]),
    ]
    return [(label, lines) for label, lines in facts if lines]


def _unrecorded(desc: ModuleDesc) -> list[str]:
    if not desc.has_attributes:
        return ["none recorded; restore leaves the model's alone"]
    is_partial = any(spec.unrecorded for spec in desc.params.values())
    return ["only some recorded; restore leaves the model's others alone"] * is_partial


def shortened(lines: list[str]) -> list[str]:
    hidden = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {hidden:,} more"] if hidden > 0 else lines


def cells_of(row: Row) -> tuple[str, str, str, str]:
    return row.label, row.shape, _count(row.size), _bar(row)


def figures_of(found: Statistics) -> list[str]:
    """A cell for each of `FIGURES`."""
    numbers = found.min, found.max, found.mean, found.std
    cells = [
        "-" if number is None else f"{number:{'d' if type(number) is int else '.4g'}}" for number in numbers
    ]
    share = found.zero_share
    if share is None or share in (0, 1):
        return [*cells, "-" if share is None else f"{share:.0%}"]
    return [*cells, "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"]


def _marks(row: Row, letters: dict[str, str]) -> str:
    marks = sorted({letters.get(text, "+") if text else "-" for text in row.attributes})
    return "" if marks == ["-"] else "".join(marks if len(marks) <= 8 else [*marks[:7], "+"])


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
