"""What `hubdesc inspect` and a notebook show of a module, as rows of plain text."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass

from hubdesc.descriptor.differences import spell
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.outline import Outline, Row
from hubdesc.errors import printable
from hubdesc.formats.contents import Contents

COLUMNS = ("Layer", "Shape", "Size", "Trainable", "Attrs")

_BAR_WIDTH = 6
_MOST_LINES = 20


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
