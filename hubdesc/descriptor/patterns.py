"""Which parameters a pattern means, and which are batch-norm statistics, from names alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Protocol, TypeAlias

from hubdesc.errors import MissingKeyError, UsageError, bullets, suggest

Pattern: TypeAlias = "str | re.Pattern[str] | Sequence[Pattern]"
_Single: TypeAlias = "str | re.Pattern[str]"

_INDEX = re.compile(r"""\[(?:(-?[0-9*?]+)|"([^"]*)"|'([^']*)')\]""")
_NUMBERED_BATCH_NORM = re.compile(r"(.*)\.w_([0-9]{1,9})(?:_deepcopy_[0-9]+)*")
# Each search for near names reads every name.
_MOST_SUGGESTIONS = 10


class _Shaped(Protocol):
    @property
    def shape(self) -> Sequence[int] | None: ...


def match_names(
    names: Iterable[str],
    patterns: Sequence[Pattern],
    *,
    exclude: Pattern | None = None,
    ties: Mapping[str, str] = MappingProxyType({}),
) -> list[str]:
    """The names that a pattern matches and `exclude` does not; with no patterns, all of them.

    `names` includes the aliases in `ties`. A parameter is matched, or excluded, by any of its names,
    and is returned once, under its first.
    """
    names = list(names)
    wanted = _flatten(patterns)
    if patterns and not wanted:
        raise UsageError("an empty list of patterns matches nothing", hint="Give no pattern to select all.")
    unwanted = [] if exclude is None else _flatten(exclude)
    matches = _matches([*wanted, *unwanted], names)
    _require_matches(matches, names)

    def first_names(chosen: list[_Single]) -> set[str]:
        return {ties.get(name, name) for pattern in chosen for name in matches[pattern]}

    in_order = dict.fromkeys(ties.get(name, name) for name in names)
    kept = (first_names(wanted) if wanted else set(in_order)) - first_names(unwanted)
    return [name for name in in_order if name in kept]


def matching(names: Iterable[str], pattern: Pattern) -> set[str]:
    """All the names that the pattern matches. An empty list matches none."""
    names = list(names)
    matches = _matches(_flatten(pattern), names)
    _require_matches(matches, names)
    return {name for found in matches.values() for name in found}


def statistics(params: Mapping[str, _Shaped]) -> set[str]:
    """The names that look like a batch norm's moving mean and variance.

    They count only as a pair of vectors of one length, so a lone `z_mean` is an ordinary parameter.
    """
    pairs: list[Sequence[str]] = []
    numbered: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in params:
        if name.endswith(("_mean", ".mean")):
            stem = name.removesuffix("mean")
            pairs += [(name, stem + ending) for ending in ("variance", "var") if stem + ending in params]
        elif (found := _NUMBERED_BATCH_NORM.fullmatch(name)) and "batch_norm" in found[1].rpartition(".")[2]:
            numbered[found[1]].append((int(found[2]), name))
    # The statistics are made last: w_1 and w_2, or w_0 and w_1 where the scale has a name of its own.
    pairs += [[name for _, name in sorted(own)[-2:]] for own in numbered.values() if len(own) >= 2]
    return {name for pair in pairs if _are_like_vectors(*(params[name] for name in pair)) for name in pair}


def _are_like_vectors(mean: _Shaped, variance: _Shaped) -> bool:
    # A PaddleHub descriptor knows no shape for a parameter that was pruned.
    return mean.shape == variance.shape and len(mean.shape or ()) <= 1


def _flatten(pattern: object) -> list[_Single]:
    if isinstance(pattern, str) or (isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str)):
        return [pattern]
    if isinstance(pattern, list | tuple | set | frozenset):
        return [single for item in pattern for single in _flatten(item)]
    raise UsageError(
        f"a pattern is a str, a compiled str regex or a list of these, not {type(pattern).__name__}"
    )


def _matches(patterns: Sequence[_Single], names: Sequence[str]) -> dict[_Single, list[str]]:
    matches: dict[_Single, list[str]] = {pattern: [] for pattern in patterns}
    # Plain names are looked up, so that a long list of them costs no more than one pass.
    literals: dict[str, list[str]] = defaultdict(list)
    for pattern in matches:
        if isinstance(pattern, str):
            for spelling in {pattern, _dotted(pattern)}:
                literals[spelling].append(pattern)
    if literals:
        longest = max(map(len, literals))
        tops = {spelling.partition(".")[0] for spelling in literals}
        for name in names:
            for owner in owners(name, longest) if name.partition(".")[0] in tops else ():
                for pattern in literals.get(owner, ()):
                    matches[pattern].append(name)
    for pattern, found in matches.items():
        if not isinstance(pattern, str):
            found.extend(filter(pattern.search, names))
        elif not found and ("*" in pattern or "?" in pattern):
            found.extend(filter(_glob(_dotted(pattern)), names))
    return matches


def _dotted(pattern: str) -> str:
    """`layers[2]` as `layers.2`, and `heads["en"]` as `heads.en`."""
    dotted = _INDEX.sub(lambda index: "." + (index[1] or index[2] or index[3] or ""), pattern)
    return dotted.removeprefix(".") if pattern.startswith("[") else dotted


def owners(name: str, longest: int) -> Iterator[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`, as far as they are at most `longest` long."""
    dot = name.find(".")
    while 0 <= dot <= longest:
        yield name[:dot]
        dot = name.find(".", dot + 1)
    yield name


def layer_of(name: str) -> str:
    """`a.b` for `a.b.c`."""
    return name.rpartition(".")[0]


def _glob(pattern: str) -> Callable[[str], bool]:
    """A test for names that match, or lie under a sublayer that matches.

    Taking the leftmost place for each piece between stars is enough, so nothing is tried twice.
    For a pattern such as `*norm*`, fnmatch takes twice as long.
    """
    sources = [".".join(map(re.escape, piece.split("?"))) for piece in pattern.split("*")]
    sources[-1] += r"(?=\.|\Z)"
    head, *rest = (re.compile(source, re.DOTALL) for source in sources)

    def is_match(name: str) -> bool:
        found = head.match(name)
        for piece in rest:
            if found is None:
                break
            found = piece.search(name, found.end())
        return found is not None

    return is_match


def _require_matches(matches: Mapping[_Single, list[str]], names: Sequence[str]) -> None:
    unmatched = [pattern for pattern, found in matches.items() if not found]
    if not unmatched:
        return
    hints = [hint_for(pattern, names) for pattern in unmatched[:_MOST_SUGGESTIONS]]
    if len(unmatched) == 1:
        raise MissingKeyError(f"no parameter matches {unmatched[0]!r}", hint=hints[0])
    hints += [""] * (len(unmatched) - len(hints))
    lines = [f"{pattern!r}  {hint}".rstrip() for pattern, hint in zip(unmatched, hints, strict=True)]
    raise MissingKeyError(f"no parameter matches these patterns:{bullets(lines)}")


def hint_for(pattern: _Single, names: Iterable[str]) -> str:
    """What to try instead of a pattern that matches none of the names."""
    known = dict.fromkeys(owner for name in names for owner in owners(name, 200))
    text = _dotted(pattern) if isinstance(pattern, str) else pattern.pattern
    if re.search(r"\.-[0-9]", text):
        return "Names do not show how long a list is: count from its start."
    endings = dict.fromkeys("*." + name.rpartition(".")[2] for name in known if "." in name)
    if near := suggest(text, [*known, *endings]):
        return near
    tops = [name for name in known if "." not in name]
    return f"Names start with {', '.join(map(repr, tops[:8]))}." if tops else "There are no parameters."
