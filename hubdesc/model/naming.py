"""The arguments that adapt a module to another model, and the names that they give its entries there."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypeVar

from hubdesc.descriptor.dtypes import Shape
from hubdesc.descriptor.manifest import Change
from hubdesc.descriptor.merged import MERGED, merge_flags
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import Pattern, hint_for, matching, owners
from hubdesc.descriptor.report import grouped
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import HubDescError, MismatchError, MissingKeyError, UsageError, bullets
from hubdesc.model import torch_layout
from hubdesc.model.converting import Convert, Converted, Derived
from hubdesc.model.internal_names import Entry, pair_by_internal_names
from hubdesc.model.models import ModelView
from hubdesc.model.torch_layout import Rule

S = TypeVar("S")
Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]
Layout: TypeAlias = Literal["paddle", "torch"]
Match: TypeAlias = Literal["structured", "internal"]

_CHOICES = {
    "cast": (False, True),
    "attributes": (True, False),
    "layout": (None, "paddle", "torch"),
    "match": ("structured", "internal"),
}
_OTHER_AXES = (
    "stored as {} and not as {}, so PyTorch's layer took other axes; "
    "for a Linear, weight_norm(dim=0) there is weight_norm(dim=1) in Paddle"
)


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """The arguments of `Module.restore` that go by these names."""

    convert: Convert | None = None
    rename: Rename | None = None
    exclude: Pattern | None = None
    resize: Pattern | None = None
    cast: bool = False
    layout: Layout | None = None
    match: Match = "structured"
    attributes: bool = True

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
                raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
        if not (self.convert is None or callable(self.convert)):
            raise UsageError(
                f"convert must be a function, not this {type(self.convert).__name__}",
                hint="For example convert=lambda name, array: {name: array.T} if name == 'head' else None.",
            )
        if not (self.rename is None or isinstance(self.rename, Mapping) or callable(self.rename)):
            raise UsageError(
                f"rename must be a dict or a function, not this {type(self.rename).__name__}",
                hint="For example rename={'stored.prefix': 'model.prefix'}.",
            )


class Naming:
    """Renames, then translates PyTorch's names, then pairs by internal names, then excludes.

    What `convert` has made has its name already, and can only be excluded or resized.
    Every name here is the model's, or what it would be if the model had it, but for `sources`' values.
    """

    def __init__(
        self, desc: ModuleDesc, view: ModelView, adaptation: Adaptation, converted: Converted
    ) -> None:
        self._view, self._desc = view, desc
        self._params = _with_aliases(desc.params, desc.ties)
        self._variables = _with_aliases(desc.variables, desc.ties)
        tensors = self._params | self._variables
        self._plain = {n: value for n, value in self._plain_values(desc).items() if n not in tensors}
        self._stored = [*tensors, *self._plain]
        self.transposed: set[str] = set()
        self.derived = dict(converted.results)  # those that are not simply a stored tensor
        self.refusals: dict[str, str] = {}  # why the layout cannot give a tensor its values
        # A Program has variables without values too, which only another Program's descriptor lists.
        self.compares_graphs = (
            view.is_program
            and adaptation.attributes
            and adaptation.match != "internal"
            and desc.has_attributes
        )

        targets = apply_rename(adaptation.rename, self._stored, converted.taken, self.is_needed)
        if view.additions.other_names:
            targets = _under_slot_names(targets, view.additions.other_names, desc.ties)
        if adaptation.layout == "torch":
            targets = self._from_torch(targets)
        if adaptation.match == "internal":
            targets = self._by_internal_names(desc, targets, adaptation)
        left_out, excluded = self._chosen("exclude", adaptation.exclude, targets)
        resized, own = self._chosen("resize", adaptation.resize, targets)
        own |= {targets[name] for name in resized if name in targets} | self._derived_from(resized)
        self.resizable = view.with_tied(own)

        kept = {old: new for old, new in targets.items() if old not in left_out} if left_out else targets
        dropped = self._derived_from(left_out) | (excluded & self.derived.keys())
        self.derived = {name: each for name, each in self.derived.items() if name not in dropped}
        self.sources = self._inverted(kept)
        excluded |= (dropped | {targets[name] for name in left_out if name in targets}) - self.sources.keys()
        self.excluded = view.with_tied(excluded)
        for name in self.excluded:
            self.sources.pop(name, None)
            self.derived.pop(name, None)
        self.leaves_out = (len(self.sources) < len(self._stored) or bool(self.derived)) and any(
            map(self.is_needed, set(self._stored).difference(self.sources.values()))
        )

        keeps_names = list(self.sources) == list(self.sources.values()) == self._stored
        self.params = self._params if keeps_names else _renamed(self._params, self.sources)
        self.variables = self._variables if keeps_names else _renamed(self._variables, self.sources)
        if self.derived:
            self.params, self.variables = self._reshaped(self.params), self._reshaped(self.variables)
        self.plain = _renamed(self._plain, self.sources) if self._plain else {}
        self.ties = _renamed_ties(desc.ties, self.sources)

    @functools.cached_property
    def is_foreign(self) -> bool:
        """Another tool's file may hold anything beside the weights."""
        return any(spec.unrecorded for spec in self._desc.params.values())

    def _plain_values(self, desc: ModuleDesc) -> dict[str, Any]:
        """A LoRA layer's flag goes with its weights. A flat .pdparams has its values in `extra_info`."""
        own = self._view.additions.plain
        flags = {prefix + MERGED for prefix in merge_flags(desc)} - own.keys()
        values = {name: value for name, value in desc.plain_state.items() if name not in flags}
        if own and not values and self.is_foreign:
            return {key: value for key, value in desc.extra_info.items() if type(key) is str}
        return values

    def is_needed(self, stored: str) -> bool:
        """Whether the model must have it. A Layer's `forward` may add or drop any other variable."""
        if stored in self._plain:
            return False
        if stored in self._params or self.compares_graphs:
            return True
        return self._variables[stored].persistable and self._variables[stored].shape is not None

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """Under which name each one's values lie, among the stored and the derived ones."""
        ties = dict(self._desc.ties.items())
        firsts = {name: ties.get(old, old) for name, old in self.sources.items()} if ties else self.sources
        return firsts | {name: each.key for name, each in self.derived.items()}

    def _derived_from(self, stored: Container[str]) -> set[str]:
        return {name for name, each in self.derived.items() if each.source in stored}

    def _reshaped(self, specs: Mapping[str, Any]) -> dict[str, Any]:
        """A derived tensor has the attributes of its source."""
        return dict(specs) | {
            name: replace(specs[name], shape=each.shape, dtype=each.dtype)
            for name, each in self.derived.items()
            if name in specs and specs[name].shape is not None
        }

    def _from_torch(self, targets: dict[str, str]) -> dict[str, str]:
        torch_layout.require_layer_types(self._view, targets.values())
        rules, converted = torch_layout.rules_for(self._view), set(self.derived)
        self.transposed = {rule.name for rule in rules if rule.transposed} - converted
        self.refusals = {r.name: r.refusal for r in rules if r.refusal and r.name not in converted}
        present, second_names = set(targets.values()), {rule.name for rule in rules if rule.theirs is None}
        by_theirs: dict[str, dict[str, Rule]] = defaultdict(dict)
        for rule in rules:
            theirs = f"{rule.prefix}{rule.theirs}"
            # The model may have PyTorch's name itself, and the file may have Paddle's.
            is_settled = (self._has(theirs) and theirs not in second_names) or rule.name in present
            if rule.theirs and (theirs == rule.name or not is_settled):
                by_theirs[theirs].setdefault(rule.name, rule)
        result, layouts = {}, stored_tensors(self._desc)
        for old, new in targets.items():
            layout = layouts.get(self._desc.ties.get(old, old))
            if new not in by_theirs or layout is None:
                result[old] = new
                continue
            for rule in by_theirs[new].values():
                if rule.ours and not self._derive(rule, old, *layout):
                    result[old] = rule.name if rule.block is None else new
        return result

    def _derive(self, rule: Rule, source: str, shape: Shape, dtype: str) -> bool:
        """Whether the model's tensor is a part of the stored one, or has its values in another shape."""
        change, own = Change(), self._view.layout(rule.name)[0]
        if rule.block is not None and (change := Change(rule.block, len(torch_layout.QKV))).suits(shape):
            shape = (shape[0] // change.blocks, *shape[1:])
        elif shape == rule.shape != own:
            shape = own
        else:
            if rule.shape and shape != own and sorted(shape) == sorted(rule.shape):
                self.refusals[rule.name] = _OTHER_AXES.format(list(shape), list(rule.shape))
            return False
        if rule.name in self.derived:
            raise _clash({rule.name: [self.derived[rule.name].source, source]})
        key = f"\0{self._desc.ties.get(source, source)}\0{rule.block}"
        self.derived[rule.name] = Derived(source, key, shape, dtype, change)
        return True

    def _by_internal_names(
        self, desc: ModuleDesc, targets: dict[str, str], adaptation: Adaptation
    ) -> dict[str, str]:
        view, layouts = self._view, stored_tensors(desc)
        # What `rename` has put in its place needs no pairing.
        placed = {old: new for old, new in targets.items() if new != old and self._has(new)}
        taken = view.with_tied([*placed.values(), *self.derived])
        free: set[str] = set()  # of any shape
        for argument, pattern in (("exclude", adaptation.exclude), ("resize", adaptation.resize)):
            free.update(*self._chosen(argument, pattern, targets))
        free = view.with_tied(free)
        stored = [
            Entry(name, desc.internal_names.get(name, name), layouts[name][0], name in free)
            for name in targets
            if name in layouts and name not in placed and name not in desc.ties
        ]
        needed = set(view.names_with_values())
        live = [
            Entry(name, tensor.name, tuple(tensor.shape), name in free, name in needed)
            for name, tensor in (view.parameters | view.variables).items()
            if name not in view.ties and name not in taken and (name in needed or not view.is_program)
        ]
        pairs = pair_by_internal_names(stored, live)
        if not pairs and not placed and not desc.internal_names and any(map(self._has, layouts)):
            raise MismatchError("the module has no internal names to pair by", hint="Leave out match=.")
        # An unpaired tensor must not land anywhere by its structured name.
        unpaired = {e.name: f"{e.internal} (unpaired)" for e in stored if e.name not in pairs}
        return {old: new for old, new in pairs.items() if new is not None} | unpaired | placed

    def _has(self, name: str) -> bool:
        view = self._view
        return name in view.parameters or name in view.variables or name in view.additions.plain

    def _chosen(
        self, argument: str, pattern: Pattern | None, targets: Mapping[str, str]
    ) -> tuple[set[str], set[str]]:
        """The stored names that a pattern matches, before or after renaming, and the model's."""
        if pattern is None:
            return set(), set()
        view = self._view
        sides = (view.parameters, view.variables, view.additions.plain, self._stored, targets.values())
        try:
            found = matching(dict.fromkeys(name for side in (*sides, self.derived) for name in side), pattern)
        except HubDescError as error:
            error.path = argument
            raise
        stored = {name for name in self._stored if name in found or targets.get(name) in found}
        return stored, {name for name in found if self._has(name) or name in self.derived}

    def _inverted(self, targets: Mapping[str, str]) -> dict[str, str]:
        derived = {name: each.source for name, each in self.derived.items()}
        sources = dict(zip(targets.values(), targets, strict=True)) | derived
        if len(sources) == len(targets) + len(derived):
            return sources
        rivals = defaultdict(list, {new: [old] for new, old in derived.items()})
        for old, new in targets.items():
            if self.is_needed(old):
                rivals[new].append(old)
        if clashes := {new: olds for new, olds in rivals.items() if len(olds) > 1}:
            raise _clash(clashes)
        return sources | {new: old for new, (old,) in rivals.items()}


def _clash(rivals: Mapping[str, list[str]]) -> UsageError:
    return UsageError(
        "several stored names land on one:"
        + bullets(grouped({new: f"from {' and '.join(olds)}" for new, olds in rivals.items()})),
        hint="Give each its own name, or drop one with a rename rule to None.",
    )


def apply_rename(
    rename: Rename | None, names: list[str], skipped: Collection[str], is_needed: Callable[[str], bool]
) -> dict[str, str]:
    """The new name of each one that is neither skipped nor dropped."""
    if isinstance(rename, Mapping):
        return {
            old: new for old, new in _by_rules(names, _checked_rules(rename)).items() if old not in skipped
        }
    names = [name for name in names if name not in skipped] if skipped else names
    if rename is None:
        return dict(zip(names, names, strict=True))
    targets = {}
    for name in names:
        try:
            new = rename(name)
        except LookupError:  # a function that looks names up in a table of the weights knows no others
            if is_needed(name):
                raise
            continue
        if isinstance(new, str):
            targets[name] = new
        elif new is not None:
            raise UsageError(f"rename must return a name or None, but gave {new!r} for {name!r}")
    return targets


def _checked_rules(rename: Mapping[str, str | None]) -> dict[str, str | None]:
    rules: dict[str, str | None] = {}
    for old, new in rename.items():
        if not isinstance(old, str) or not isinstance(new, str | None):
            raise UsageError(f"rename maps text to text, or to None, not {old!r} to {new!r}")
        new = new and new.removesuffix(".")  # a prefix is often typed with its dot
        if rules.setdefault(old.removesuffix("."), new) != new:
            raise UsageError(f"rename has two rules for {old.removesuffix('.')!r}")
    return rules


def _by_rules(names: Collection[str], rules: Mapping[str, str | None]) -> dict[str, str]:
    """The longest rule that fits a name is the one that applies to it."""
    longest = max(map(len, rules), default=0)
    results, used = {}, set()
    for name in names:
        fitting = [owner for owner in ("", *owners(name, longest)) if owner in rules]
        used.update(fitting)
        if not fitting:
            results[name] = name
        elif (new := rules[fitting[-1]]) is not None:
            rest = name[len(fitting[-1]) + 1 :] if fitting[-1] else name
            results[name] = f"{new}.{rest}" if new and rest else new or rest
    for old in rules:
        if old not in used:
            raise MissingKeyError(
                f"rename has a rule for {old!r}, but no stored name starts with that, up to a dot or its end",
                hint=hint_for(old, names),
            )
    return results


def _with_aliases(specs: Mapping[str, S], ties: Mapping[str, str]) -> dict[str, S]:
    return dict(specs.items()) | {alias: specs[first] for alias, first in ties.items() if first in specs}


def _renamed(specs: Mapping[str, S], sources: Mapping[str, str]) -> dict[str, S]:
    return {new: specs[old] for new, old in sources.items() if old in specs}


def _under_slot_names(
    targets: Mapping[str, str], other_names: Mapping[str, str], ties: Mapping[str, str]
) -> dict[str, str]:
    """A file of the model's own `state_dict()` has the names that its override gave."""
    holders = {new: old for old, new in targets.items()}
    result = {}
    for old, new in targets.items():
        holder = holders.setdefault(other_names[new], old) if new in other_names else old
        if holder == old:
            result[old] = other_names.get(new, new)
        elif ties.get(holder, holder) != ties.get(old, old):  # else the same values twice
            result[old] = new
    return result


def _renamed_ties(ties: Mapping[str, str], sources: Mapping[str, str]) -> dict[str, str]:
    if not ties:
        return {}
    uses = Counter(sources.values())
    targets = {old: new for new, old in sources.items() if uses[old] == 1}
    firsts = {first: targets[first] for first in ties.values() if first in targets}
    pairs = [(targets[a], firsts.setdefault(first, targets[a])) for a, first in ties.items() if a in targets]
    return {alias: first for alias, first in pairs if alias != first}
