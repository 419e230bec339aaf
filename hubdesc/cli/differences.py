"""The lines of `diff` and `edit`: layer by layer, with what many tensors share said once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

from hubdesc.comparing import TensorChange
from hubdesc.descriptor.differences import Difference, spell_change
from hubdesc.descriptor.folding import NameFolder

_MANY = 4  # tensors that share a change
_MOST_LISTED = 12  # tensors whose values differ, each with its own figures
_SECTIONS = {"signatures": "entry point", "default_signature": "default entry point"}

_Line = tuple[str, str]  # the first tensor that it is about, and the text


def lines_of(
    changes: Sequence[Difference],
    tensors: Mapping[str, Sequence[TensorChange]],
    names: Mapping[str, Sequence[str]],
) -> list[str]:
    """`names` has all the names, changed or not, of each section that lists tensors."""
    shared: dict[str, dict[str, list[str]]] = {section: {} for section in names}
    others = []
    for change in changes:
        if change.section in names and change.name is not None:
            shared[change.section].setdefault(spell_change(change), []).append(change.name)
        else:
            section = _SECTIONS.get(change.section, change.section)
            others.append(str(dataclasses.replace(change, section=section)))
    lines: list[_Line] = []
    for section, every_name in names.items():
        if shared[section] or tensors.get(section):
            folder = NameFolder(every_name)
            lines += _of_fields(section, shared[section], folder)
            lines += _of_values(section, tensors.get(section, ()), folder)
    layers = dict.fromkeys(_layer(name) for every_name in names.values() for name in every_name)
    places = {layer: place for place, layer in enumerate(layers)}
    return [text for _, text in sorted(lines, key=lambda line: places[_layer(line[0])])] + others


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _of_fields(section: str, shared: Mapping[str, list[str]], folder: NameFolder) -> Iterator[_Line]:
    for text, names in shared.items():
        if len(names) < _MANY:
            yield from ((name, f"{section} {name}: {text}") for name in names)
        else:
            yield names[0], f"{section} {folder.spell(names)} ({len(names):,} tensors): {text}"


def _of_values(section: str, changes: Sequence[TensorChange], folder: NameFolder) -> Iterator[_Line]:
    """A tensor that differs by NaN or infinity never shares a line with one that does not."""
    for is_finite in (True, False):
        by_name = {change.name: change for change in changes if math.isfinite(change.max_abs) == is_finite}
        is_few = len(by_name) <= _MOST_LISTED
        for pattern, names in ({n: [n] for n in by_name} if is_few else folder.by_layer(by_name)).items():
            yield names[0], f"{section} {pattern}{_figures([by_name[name] for name in names])}"


def _figures(group: Sequence[TensorChange]) -> str:
    worst = max(group, key=lambda change: change.max_abs)
    differing, size = sum(change.differing for change in group), sum(change.size for change in group)
    text = f": {differing:,} of {size:,} values differ, by up to {worst.max_abs:.3g}"
    if len(group) == 1:
        return f"{text}, relative {worst.relative:.3g}"
    relative = max(change.relative for change in group)
    return f" ({len(group):,} tensors){text} in {worst.name}, relative up to {relative:.3g}"
