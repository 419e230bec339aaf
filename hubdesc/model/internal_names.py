"""Pairs tensors by Paddle's internal names, such as `conv2d_3.w_0`, or refuses where that is not certain.

Paddle numbers the layers of each kind as it makes them, so two builds of one class differ by one offset
for each kind. An export lacks the layers that it does not use.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from hubdesc.errors import MismatchError, bullets

_COPIED = re.compile(r"_deepcopy_([0-9]{1,18})")
_NUMBERED = re.compile(r"(.+)_([0-9]{1,18})\.([wb]_[0-9]+)")
# A buffer is numbered among all the tensors of its process, which says nothing of its place.
_ANONYMOUS = re.compile(r"(generated_tensor|generated_var|eager_tmp|dygraph_tmp)_[0-9]+|.*\.tmp_[0-9]+")


class Entry(NamedTuple):
    name: str
    internal: str
    shape: tuple[int, ...]
    is_free: bool  # excluded or to be resized, so of any shape
    is_needed: bool = True  # False for a non-persistable buffer


_Layer: TypeAlias = dict[tuple[str, int], Entry]  # by role, and by rank among deep copies
_Layers: TypeAlias = Mapping[int, _Layer]  # of one kind, by number


class _UncertainError(Exception):
    pass


def pair_by_internal_names(stored: Sequence[Entry], model: Sequence[Entry]) -> dict[str, str | None]:
    """The model's name for each stored one that has a partner, and None for a graph's own constants."""
    pairs: dict[str, str | None] = {}
    doubts = {}
    # Such as an RNN's dropout state, which the model makes for itself.
    unneeded = {_without_numbers(entry) for entry in model if not entry.is_needed}
    model_kinds, model_buffers = _sorted_out(model, "the model")
    stored_kinds, stored_buffers = _sorted_out(stored, "the module")
    for kind, theirs in stored_kinds.items():
        if ours := model_kinds.get(kind):
            try:
                for number, own_number in _pair_layers(theirs, ours).items():
                    pairs |= _pair_tensors(theirs[number], ours[own_number])
            except _UncertainError as error:
                doubts[kind] = str(error)
    for shape, group in stored_buffers.items():
        partners = model_buffers.get(shape, [])
        if not any(entry.is_needed and not entry.is_free for entry in partners):
            pairs |= dict.fromkeys(entry.name for entry in group)
        elif len(group) == len(partners) == 1:
            pairs[group[0].name] = partners[0].name
        else:
            doubts[_listed(group)] = f"only the shape tells buffers apart, and {_listed(partners)} have it"
    pairs |= {e.name: None for e in stored if e.name not in pairs and _without_numbers(e) in unneeded}
    if doubts:
        raise MismatchError(
            "the pairing by internal names is not certain, and the model was not changed:" + bullets(doubts),
            hint="Build the model as it was built for the export, or place those tensors with rename=.",
        )
    return pairs


def _sorted_out(
    entries: Iterable[Entry], side: str
) -> tuple[dict[str, _Layers], dict[tuple[int, ...], list[Entry]]]:
    """The layers by kind, and the buffers by shape. A name that its author chose is a kind of its own."""
    kinds: dict[str, dict[int, _Layer]] = defaultdict(lambda: defaultdict(dict))
    buffers = defaultdict(list)
    ranks: Counter[str] = Counter()
    seen: dict[str, Entry] = {}
    for entry in sorted(entries, key=_copy_order):
        original = _COPIED.sub("", entry.internal)
        if _ANONYMOUS.fullmatch(original) or not entry.is_needed:
            buffers[entry.shape].append(entry)
            continue
        if (other := seen.setdefault(entry.internal, entry)) is not entry:
            raise MismatchError(
                f"the pairing by internal names is not certain: in {side}, {other.name} and {entry.name} "
                f"are both {entry.internal}",
                hint="Build all its layers under one unique_name.guard(), or place them with rename=.",
            )
        found = _NUMBERED.fullmatch(original)
        kind, number, role = (found[1], int(found[2]), found[3]) if found else (original, 0, "")
        kinds[kind][number][role, ranks[original]] = entry
        ranks[original] += 1
    return dict(kinds), buffers


def _without_numbers(entry: Entry) -> str:
    return re.sub("[0-9]+", "", _COPIED.sub("", entry.internal))


def _copy_order(entry: Entry) -> tuple[int, list[int]]:
    numbers = list(map(int, _COPIED.findall(entry.internal)))
    return len(numbers), numbers


def _pair_layers(stored: _Layers, model: _Layers) -> dict[int, int]:
    if _gaps(stored) == _gaps(model):
        pairs = dict(zip(sorted(stored), sorted(model), strict=True))
        _require_same_order([(stored[a], model[b]) for a, b in pairs.items()])
        return pairs
    offsets = _fitting_offsets(stored, model)
    if len(offsets) > 1:
        raise _UncertainError(
            f"the module has {len(stored)} such layers and the model {len(model)}, "
            f"and their shapes line up in {len(offsets)} ways"
        )
    if offsets:
        return {number: number + offsets[0] for number in stored if number + offsets[0] in model}
    return _pair_by_shapes(stored, model)


def _gaps(numbers: Collection[int]) -> list[int]:
    first = min(numbers)
    return sorted(number - first for number in numbers)


def _shapes(layer: _Layer) -> tuple[object, ...]:
    return tuple(sorted((role, entry.shape) for role, entry in layer.items()))


def _is_free(layer: _Layer) -> bool:
    return all(entry.is_free for entry in layer.values())


def _fits(theirs: _Layer, ours: _Layer) -> bool:
    return all(
        entry.is_free or (role in ours and (ours[role].is_free or ours[role].shape == entry.shape))
        for role, entry in theirs.items()
    )


def _require_same_order(pairs: Sequence[tuple[_Layer, _Layer]]) -> None:
    """A layer that would fit another's place shows that even those that fit may be mixed up."""
    misfits = [(theirs, ours) for theirs, ours in pairs if not _fits(theirs, ours)]
    if {_shapes(theirs) for theirs, _ in misfits} & {_shapes(ours) for _, ours in misfits}:
        raise _UncertainError("the shapes show that the model makes these layers in another order")


def _fitting_offsets(stored: _Layers, model: _Layers) -> list[int]:
    """Those under which the model has all the stored layers, or all that it needs are stored."""
    needed = [number for number, layer in model.items() if not _is_free(layer)]
    first = min(stored)
    offsets = [
        offset
        for offset in (number - first for number in model)
        if all(n + offset in model and _fits(layer, model[n + offset]) for n, layer in stored.items())
    ]
    offsets += [
        offset
        for offset in ([needed[0] - number for number in stored] if needed else [])
        if all(n - offset in stored and _fits(stored[n - offset], model[n]) for n in needed)
    ]
    return sorted(set(offsets))


def _pair_by_shapes(stored: _Layers, model: _Layers) -> dict[int, int]:
    """A layer that was replaced, such as a head, is out of line. Those of one shape must still be in line."""
    groups: dict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, layers in enumerate((stored, model)):
        for number in sorted(layers):
            groups[_shapes(layers[number])][side].append(number)
    pairs: dict[int, int] = {}
    for theirs, ours in groups.values():
        if theirs and ours:
            if _gaps(theirs) != _gaps(ours):
                raise _UncertainError(
                    f"the layers of one shape are numbered {_spelled(theirs)} in the module, "
                    f"but {_spelled(ours)} in the model"
                )
            pairs |= zip(theirs, ours, strict=True)
    return pairs


def _pair_tensors(theirs: _Layer, ours: _Layer) -> dict[str, str]:
    copies = [Counter(role for role, _ in layer) for layer in (theirs, ours)]
    for role in copies[0].keys() & copies[1].keys():
        if copies[0][role] != copies[1][role]:
            raise _UncertainError(
                f"a layer has {copies[0][role]} deep copies in the module, and {copies[1][role]} in the model"
            )
    return {entry.name: ours[role].name for role, entry in theirs.items() if role in ours}


def _listed(entries: Sequence[Entry]) -> str:
    return _spelled([entry.name for entry in entries])


def _spelled(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:8])) + (", ..." if items[8:] else "")
