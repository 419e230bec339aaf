"""Works out which arguments of `restore` would make a model fit. They are only ever printed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hubdesc.descriptor.patterns import matching, owners
from hubdesc.descriptor.report import Report
from hubdesc.errors import HubDescError, bullets
from hubdesc.live.filling import layout_of
from hubdesc.live.fitting import Fit, is_floating

_MOST_ITEMS = 8  # rules or patterns in one argument
_MOST_RIVALS = 16  # model's names that are considered for one stored name
_LONGEST_PREFIX = 200

# An argument's value, and what it would do.
_Proposal = tuple[Any, str]
_Rule = tuple[str, str]


class _Pair(NamedTuple):
    stored: str
    own: str
    has_shape: bool


def advise(fit: Fit) -> str:
    """Lines to follow the list of misfits. Each argument was tried, on top of those before it."""
    lines = []
    for argument, propose in _ADVISERS.items():
        for value, effect in propose(fit, fit.report()):
            try:
                trial = Fit(fit.desc, fit.view, replace(fit.adaptation, **{argument: value}))
            except HubDescError:
                continue
            if _distance(trial) < _distance(fit):
                lines.append(f"{argument}={value!r}  {effect}")
                fit = trial
                break
    if not lines:
        return ""
    outcome = "it would fit" if fit.report() == Report() else "more of it would fit"
    return f"\nWith {'these arguments' if lines[1:] else 'this argument'} {outcome}:" + bullets(lines)


def _distance(fit: Fit) -> tuple[int, int, int]:
    """The names without a partner, the other shapes, and all that has one and differs from it."""
    report = fit.report()
    return len(report.missing) + len(report.unexpected), len(_other_shapes(fit)), len(report.mismatched)


def _other_shapes(fit: Fit) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    """The model's shape and the stored one, where they differ and are not to be resized."""
    shapes = {name: (layout_of(fit.view.tensor(name))[0], s) for name, (s, _) in fit.other_layouts.items()}
    return {n: pair for n, pair in shapes.items() if pair[0] != pair[1] and n not in fit.naming.resizable}


def _match(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if report.missing and not fit.values and not fit.other_layouts:
        names = fit.desc.internal_names
        if all(names.get(name, name) == name for name in report.unexpected):
            yield "internal", "pairs by Paddle's internal names"


def _rename(fit: Fit, report: Report) -> Iterator[_Proposal]:
    given = fit.adaptation.rename
    if fit.adaptation.match == "internal" or not (given is None or isinstance(given, Mapping)):
        return
    votes = _prefix_votes(fit, report)
    rivals = _elected(votes)
    chosen = list(rivals)
    # Any two models have some layer in common, which is no reason to pair it.
    if 2 * sum(len(votes[rule]) for rule in chosen) < min(len(report.missing), len(report.unexpected)):
        chosen = [rule for rule in chosen if _spans_layers(votes[rule])]
    if not any(pair.has_shape for rule in chosen for pair in votes[rule]):
        chosen = [rule for rule in chosen if len(votes[rule]) == len(report.unexpected)]
    if not chosen:
        return
    placed = [pair.stored for rule in chosen for pair in votes[rule]]
    effect = f"pairs {len(placed)} more name{'s' * (len(placed) > 1)}"
    if others := [f"{old!r}: {new!r}" for rule in chosen for old, new in rivals[rule]]:
        effect += f"; {' or '.join(others[:3])} would fit as well, so choose"
    rules = {**(given or {}), **dict(chosen)}
    # A rule for a short prefix must pass over the names that are in place already.
    settled = (name for name in fit.values if fit.naming.sources[name] == name)
    moved = [name for name in settled if not rules.keys().isdisjoint(("", *owners(name, _LONGEST_PREFIX)))]
    yield {**{name: name for name in _prefixes(moved, placed)}, **rules}, effect


def _elected(votes: Mapping[_Rule, list[_Pair]]) -> dict[_Rule, list[_Rule]]:
    """The best rules that do not get in each other's way, and for each those that would do as well."""
    scores = {rule: len(pairs) + sum(pair.has_shape for pair in pairs) for rule, pairs in votes.items()}
    rivals: dict[_Rule, list[_Rule]] = {}
    by_stored: dict[str, _Rule] = {}
    by_own: dict[str, _Rule] = {}
    for rule in sorted(votes, key=lambda rule: (-scores[rule], len(rule[0]))):
        winners = {by_stored.get(pair.stored) or by_own.get(pair.own) for pair in votes[rule]}
        if winners == {None}:
            if len(rivals) < _MOST_ITEMS and rule[0] not in dict(rivals.keys()):
                rivals[rule] = []
                by_stored |= {pair.stored: rule for pair in votes[rule]}
                by_own |= {pair.own: rule for pair in votes[rule]}
        elif (winner := winners.pop()) and not winners and scores[winner] == scores[rule]:
            rivals[winner].append(rule)
    return rivals


def _spans_layers(pairs: Sequence[_Pair]) -> bool:
    return len({pair.stored.rpartition(".")[0] for pair in pairs if pair.has_shape}) > 2


def _prefix_votes(fit: Fit, report: Report) -> dict[_Rule, list[_Pair]]:
    """For each change of prefix, the stray names that it would pair."""
    by_ending: dict[object, list[tuple[str, str]]] = defaultdict(list)
    for name in report.missing:
        if name in fit.view.parameters or name in fit.view.stored:
            sizes = tuple(sorted(layout_of(fit.view.tensor(name))[0]))  # alike when transposed
            for prefix, ending in _cuts(name):
                by_ending[ending, len(sizes)].append((prefix, name))
                by_ending[ending, sizes].append((prefix, name))
    votes = defaultdict(list)
    for name in report.unexpected:
        first = fit.desc.ties.get(name, name)
        sizes = tuple(sorted((fit.desc.params.get(first) or fit.desc.variables[first]).shape or ()))
        for old, ending in _cuts(name):
            alike, of_rank = by_ending.get((ending, sizes)), by_ending.get((ending, len(sizes)), [])
            # A bare `weight` of another shape says little.
            is_telling = "." in ending or not old or (len(of_rank) == 1 and not fit.values)
            for new, own in (alike or (of_rank if is_telling else []))[:_MOST_RIVALS]:
                is_shortest = not (old and new) or old.rpartition(".")[2] != new.rpartition(".")[2]
                if is_shortest:
                    votes[old, new].append(_Pair(name, own, bool(alike)))
    return votes


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    for prefix in owners(name, _LONGEST_PREFIX):
        if prefix != name:
            yield prefix, name[len(prefix) + 1 :]


def _layout(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if any(own == stored[::-1] for own, stored in _other_shapes(fit).values()):
        if fit.adaptation.layout == "torch":
            yield "paddle", "transposes nothing"
        else:
            yield "torch", "transposes the weight of each Linear, as a file from PyTorch needs"


def _cast(fit: Fit, report: Report) -> Iterator[_Proposal]:
    pairs = {(dtype, layout_of(fit.view.tensor(name))[1]) for name, (_, dtype) in fit.other_layouts.items()}
    casts = [f"{a} to {b}" for a, b in sorted(pairs) if a != b and is_floating(a) and is_floating(b)]
    if casts and not fit.adaptation.cast:
        yield True, f"converts {' and '.join(casts)}"


def _resize(fit: Fit, report: Report) -> Iterator[_Proposal]:
    shapes = _other_shapes(fit)
    names = [
        name for name, (own, stored) in shapes.items() if len(own) == len(stored) and own != stored[::-1]
    ]
    others = set(fit.view.names_with_values()).difference(names)
    patterns = _patterns(names, [*others, *report.unexpected])
    if names and not patterns and not report.missing and not report.unexpected:
        patterns = ["*"]
    if value := _extended(fit.adaptation.resize, patterns):
        yield value, "copies the block that overlaps; a new head goes to exclude instead"


def _attributes(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if report.mismatched and fit.adaptation.attributes:
        yield False, "restores the values only"


def _exclude(fit: Fit, report: Report) -> Iterator[_Proposal]:
    names = [*report.missing, *report.unexpected, *report.mismatched]
    kept = [*fit.values, *(fit.naming.sources[name] for name in fit.values)]
    if fit.values and (value := _extended(fit.adaptation.exclude, _patterns(names, kept))):
        yield value, "leaves these out, on either side"


def _patterns(names: Collection[str], others: Collection[str]) -> list[str]:
    """A few patterns that match the names and none of the others, if there are such."""
    patterns = _prefixes(names, others)
    if len(patterns) > 2:
        shared = {ending for name in others for _, ending in _cuts(name)}
        endings = {name: [e for prefix, e in _cuts(name) if prefix and e not in shared] for name in names}
        globs = list(dict.fromkeys(f"*.{own[-1]}" for own in endings.values() if own))
        shorter = [*globs, *_prefixes([name for name, own in endings.items() if not own], others)]
        is_shorter = len(shorter) < len(patterns) and len(shorter) <= _MOST_ITEMS
        if is_shorter and matching([*names, *others], globs).isdisjoint(others):
            patterns = shorter
    return patterns if len(patterns) <= _MOST_ITEMS else []


def _prefixes(names: Collection[str], others: Collection[str]) -> list[str]:
    """The shortest prefix of each name that none of the others has."""
    shared = {owner for name in others for owner in owners(name, _LONGEST_PREFIX)}
    own = (itertools.filterfalse(shared.__contains__, owners(name, _LONGEST_PREFIX)) for name in names)
    return list(dict.fromkeys(first for prefixes in own for first in itertools.islice(prefixes, 1)))


def _extended(given: Any, patterns: list[str]) -> Any:
    if not patterns:
        return None
    earlier = [] if given is None else list(given) if isinstance(given, list | tuple | set) else [given]
    return [*earlier, *patterns] if earlier or patterns[1:] else patterns[0]


_ADVISERS: dict[str, Callable[[Fit, Report], Iterator[_Proposal]]] = {
    "match": _match,
    "rename": _rename,
    "layout": _layout,
    "cast": _cast,
    "resize": _resize,
    "attributes": _attributes,
    "exclude": _exclude,
}
