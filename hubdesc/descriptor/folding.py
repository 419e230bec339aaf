"""Many tensors' names in a few words that stand for exactly those names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from hubdesc.descriptor.patterns import layer_of, owners

_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,17})(?![0-9])")  # "07" is not folded with "7"
_LONGEST_LAYER = 200
_MOST_NUMBERS = 8


class NameFolder:
    """Writes `head.*` for all that is in a layer, `*.bias` for all biases, and `blocks.{0-3,7}.fc`."""

    def __init__(self, every_name: Iterable[str]) -> None:
        self._names = dict.fromkeys(every_name)
        self._sizes = Counter(pattern for name in self._names for pattern in _patterns(name))

    def spell(self, names: Collection[str]) -> str:
        chosen = set(names)
        if len(chosen) > 1 and self._names.keys() == chosen:
            return "*"
        spellings = [", ".join(self._fold(names, by_layer=False))]
        if len(chosen) > max(1, len(self._names) / 2):
            others = [name for name in self._names if name not in chosen]
            spellings.append(f"* except {', '.join(self._fold(others, by_layer=False))}")
        return min(spellings, key=len)

    def by_layer(self, names: Collection[str]) -> dict[str, list[str]]:
        """The names under one pattern for each innermost layer, or for layers that differ in a number."""
        return self._fold(names, by_layer=True)

    def _fold(self, names: Collection[str], by_layer: bool) -> dict[str, list[str]]:
        patterns = {name: [f"{layer_of(name)}.*"] if by_layer else [*_patterns(name)] for name in names}
        sizes = Counter(pattern for each in patterns.values() for pattern in each)
        groups: dict[str, list[str]] = {}
        for name in names:
            whole = (pattern for pattern in patterns[name] if sizes[pattern] == self._sizes[pattern] > 1)
            groups.setdefault(next(whole, name), []).append(name)
        return _with_ranges(groups)


def _patterns(name: str) -> Iterator[str]:
    """Those that cover it, the outermost layer first."""
    *layers, _ = owners(name, _LONGEST_LAYER)
    yield from (f"{layer}.*" for layer in layers)
    if layers:
        yield f"*.{name.rpartition('.')[2]}"


def _with_ranges(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Only patterns that agree in all else are joined, so every combination of two ranges is a name."""
    split = {tuple(_NUMBER.split(pattern, _MOST_NUMBERS)): names for pattern, names in groups.items()}
    for at in reversed(range(1, max(map(len, split), default=0), 2)):
        alike: dict[tuple[tuple[str, ...], ...], list[tuple[str, ...]]] = {}
        for parts in split:
            alike.setdefault((parts[:at], parts[at + 1 :]), []).append(parts)
        before, split = split, {}
        for (head, tail), members in alike.items():
            parts = members[0]
            if len(members) > 1:
                parts = (*head, "{" + ",".join(ranges(int(each[at]) for each in members)) + "}", *tail)
            split[parts] = [name for each in members for name in before[each]]
    folded: dict[str, list[str]] = {}
    for parts, names in split.items():  # a name may itself be spelled as a range
        folded.setdefault("".join(parts), []).extend(names)
    return folded


def ranges(numbers: Iterable[int]) -> list[str]:
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return [str(first) if first == last else f"{first}-{last}" for first, last in runs]
