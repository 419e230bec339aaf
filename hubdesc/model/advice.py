"""Which arguments of `restore` would make a model fit and keep its function. They are only printed."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hubdesc.descriptor.dtypes import Shape, is_floating
from hubdesc.descriptor.patterns import layer_of, matching, owners
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import HubDescError, bullets
from hubdesc.model.fitting import Fit
from hubdesc.model.misfits import LONGEST_PREFIX, Misfits, indexes, other_shapes

_MOST_ITEMS = 8  # rules or patterns in one argument
_MOST_RIVALS = 16  # model's names that are considered for one stored name

# An argument's value, and what it would do.
_Proposal = tuple[Any, str]
_Rule = tuple[str, str]


class _Pair(NamedTuple):
    stored: str
    own: str
    has_shape: bool


def advise(fit: Fit) -> str:
    """Lines to follow the list of misfits: the arguments that help, and what the rest looks like."""
    lines, advised = _arguments(fit, _ADVISERS)
    if "rename" in lines and Misfits(advised).renamed_blocks():  # what it paired is then in doubt too
        lines, advised = _arguments(fit, [argument for argument in _ADVISERS if argument != "rename"])
    outcome = "it would fit" if advised.report() == Report() else "more of it would fit"
    text = f"\nWith {'these arguments' if len(lines) > 1 else 'this argument'} {outcome}:" if lines else ""
    return text + bullets(list(lines.values())) + "".join(f"\n{line}" for line in Misfits(advised).looks())


def _arguments(fit: Fit, arguments: Collection[str]) -> tuple[dict[str, str], Fit]:
    """Each argument is tried on top of those before it, and must not unsettle what fitted."""
    lines = {}
    for argument in arguments:
        for value, effect in _ADVISERS[argument](fit, fit.report()):
            try:
                trial = Fit(fit.desc, fit.view, replace(fit.adaptation, **{argument: value}), fit.converted)
            except HubDescError:
                continue
            for group in fit.disagreeing:  # a trial reads no values
                trial.reject([name for name in group if name in trial.values], "their values differ")
            trial.disagreeing = fit.disagreeing
            paired = {*fit.values, *fit.other_layouts} - other_shapes(fit).keys()
            if _distance(trial) < _distance(fit) and paired.isdisjoint(other_shapes(trial)):
                lines[argument], fit = f"{argument}={value!r}  {effect}", trial
                break
    return lines, fit


def _distance(fit: Fit) -> tuple[int, int, int]:
    """The names without a partner, the other shapes, and all that has one and differs from it."""
    report = fit.report()
    return len(report.missing) + len(report.unexpected), len(other_shapes(fit)), len(report.mismatched)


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
    # Among whole models the user chooses. Among layers, a guess would put weights in the wrong place.
    chosen = [rule for rule in rivals if not rivals[rule] or _is_a_choice(fit, votes, rule, rivals[rule])]
    chosen = [rule for rule in chosen if not _moves_a_block(fit, rule, votes[rule])]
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
    moved = [name for name in settled if not rules.keys().isdisjoint(("", *owners(name, LONGEST_PREFIX)))]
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
        else:
            for winner in filter(None, winners | {by_own.get(pair.own) for pair in votes[rule]}):
                if scores[winner] == scores[rule] and set(votes[winner]) != set(votes[rule]):
                    rivals[winner].append(rule)
    return rivals


def _is_a_choice(fit: Fit, votes: Mapping[_Rule, list[_Pair]], rule: _Rule, rivals: list[_Rule]) -> bool:
    """Whether each rule fills the same part of the model, and that part is most of it."""
    own = {pair.own for pair in votes[rule]}
    is_most = 2 * len(own) > len(fit.view.names_with_values())
    return is_most and all({pair.own for pair in votes[rival]} == own for rival in rivals)


def _moves_a_block(fit: Fit, rule: _Rule, pairs: Sequence[_Pair]) -> bool:
    """Whether it changes a number, and no shape shows that the layer is the same."""
    old, new = (re.findall(r"\d+", prefix) for prefix in rule)
    if all(a == b for a, b in zip(old, new, strict=False)):
        return False
    shapes = {name: shape for name, (shape, _) in stored_tensors(fit.desc).items()}
    moved = Counter(shapes[pair.stored] for pair in pairs if pair.has_shape)
    everywhere = Counter(shapes.values())
    return not any(everywhere[shape] == count for shape, count in moved.items())


def _spans_layers(pairs: Sequence[_Pair]) -> bool:
    return len({layer_of(pair.stored) for pair in pairs if pair.has_shape}) > 2


def _prefix_votes(fit: Fit, report: Report) -> dict[_Rule, list[_Pair]]:
    """For each change of prefix, the stray names that it would pair."""
    knows_layout = fit.adaptation.layout is not None or fit.desc.has_attributes
    has_same_blocks = {*map(indexes, report.missing), ()} == {*map(indexes, report.unexpected), ()}

    def comparable(shape: Shape) -> Shape:
        return shape if knows_layout else tuple(sorted(shape))

    def block(name: str) -> tuple[str, ...]:
        return indexes(name) if has_same_blocks else ()

    by_ending: dict[object, list[tuple[str, str]]] = defaultdict(list)
    for name in report.missing:
        if name in fit.view.parameters or name in fit.view.stored:
            shape = fit.view.layout(name)[0]
            sizes = comparable(shape[::-1] if len(shape) == 2 and name in fit.naming.transposed else shape)
            for prefix, ending in _cuts(name):
                by_ending[ending, block(name), len(sizes)].append((prefix, name))
                by_ending[ending, block(name), sizes].append((prefix, name))
    votes = defaultdict(list)
    for name in itertools.filterfalse(fit.naming.derived.__contains__, report.unexpected):
        first = fit.desc.ties.get(name, name)
        sizes = comparable((fit.desc.params.get(first) or fit.desc.variables[first]).shape or ())
        for old, ending in _cuts(name):
            alike = by_ending.get((ending, block(name), sizes))
            of_rank = by_ending.get((ending, block(name), len(sizes)), [])
            # A bare `weight` of another shape says little.
            is_telling = "." in ending or not old or (len(of_rank) == 1 and not fit.values)
            for new, own in (alike or (of_rank if is_telling else []))[:_MOST_RIVALS]:
                is_shortest = not (old and new) or old.rpartition(".")[2] != new.rpartition(".")[2]
                if is_shortest:
                    votes[old, new].append(_Pair(name, own, bool(alike)))
    return votes


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    for prefix in owners(name, LONGEST_PREFIX):
        if prefix != name:
            yield prefix, name[len(prefix) + 1 :]


def _layout(fit: Fit, report: Report) -> Iterator[_Proposal]:
    """It turns the square matrices too, so one odd matrix does not outweigh what the file says of itself."""
    turned = sum(own == stored[::-1] for own, stored in other_shapes(fit).values())
    is_marked = fit.desc.layout == "torch"
    if turned and fit.adaptation.layout == "torch":
        if not is_marked or turned > 1 or fit.naming.transposed.isdisjoint(fit.values):
            yield "paddle", "transposes nothing"
    elif turned and (is_marked or not fit.desc.has_attributes):
        yield "torch", "transposes the weight of each Linear, as a file from PyTorch needs"


def _cast(fit: Fit, report: Report) -> Iterator[_Proposal]:
    pairs = {(dtype, fit.view.layout(name)[1]) for name, (_, dtype) in fit.other_layouts.items()}
    casts = [f"{a} to {b}" for a, b in sorted(pairs) if a != b and is_floating(a) and is_floating(b)]
    if casts and not fit.adaptation.cast:
        yield True, f"converts {' and '.join(casts)}"


def _resize(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if not report.mismatched:
        return
    misfits = Misfits(fit)
    names, heads = misfits.resizable(), misfits.new_heads()
    if fit.values or names != heads:  # resizing would give new classes the weights of the old ones
        names = [name for name in names if name not in heads]
    if value := _resize_value(fit, report, names):
        yield value, "copies the block that overlaps, which is right if words or classes were only appended"


def _resize_value(fit: Fit, report: Report, names: list[str]) -> Any:
    others = set(fit.view.names_with_values()).difference(names)
    patterns = _patterns(names, [*others, *report.unexpected])
    if names and not patterns and set(names) == {*report.missing, *report.unexpected, *report.mismatched}:
        patterns = ["*"]
    return _extended(fit.adaptation.resize, patterns)


def _attributes(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if report.mismatched and fit.adaptation.attributes:
        yield False, "restores the values only"


def _exclude(fit: Fit, report: Report) -> Iterator[_Proposal]:
    names = [*report.missing, *report.unexpected, *report.mismatched]
    kept = [*fit.values, *(fit.naming.sources[name] for name in fit.values)]
    if not names or not fit.values or (misfits := Misfits(fit)).looks():
        return
    effect, heads = "leaves these out, on either side", misfits.new_heads()
    if resize := _resize_value(fit, report, heads):
        what = "the new head" if len(heads) == len(names) else "these, with the new head"
        effect = f"leaves out {what}; if classes were only appended, use resize={resize!r} instead"
    if value := _extended(fit.adaptation.exclude, _patterns(names, kept)):
        yield value, effect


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
    shared = {owner for name in others for owner in owners(name, LONGEST_PREFIX)}
    own = (itertools.filterfalse(shared.__contains__, owners(name, LONGEST_PREFIX)) for name in names)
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
