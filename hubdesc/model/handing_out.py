"""A model's weights in another's names and layout: `select`, `convert`, `rename` and `layout` of `export`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from hubdesc.descriptor.fused import stored_fused
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.merged import MERGED, merge_flags
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import Pattern, matching
from hubdesc.descriptor.specs import ParamSpec, stored_tensors
from hubdesc.errors import UnsupportedError, UsageError, bullets
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.weights import TensorSource
from hubdesc.model import lora, torch_layout
from hubdesc.model.converting import Converted, run_convert
from hubdesc.model.models import ModelView
from hubdesc.model.naming import Adaptation, apply_rename
from hubdesc.model.torch_layout import COUNTER, MEAN, QKV, Rule

_Entry = tuple[str, str, TensorSource]  # the name in the file, the name in the model, and the values


def selected(view: ModelView, draft: Draft, select: Pattern | None) -> list[str]:
    """The tensors and plain values of `state_dict()`, with a LoRA layer's flag only where it matters.

    A merged weight without its adapter is a plain one, and an adapter alone is the same either way.
    """
    desc = draft.desc
    kept = [name for name in stored_tensors(desc) if name in desc.params or desc.variables[name].persistable]
    everything = [*kept, *desc.plain_state]
    if select is None:
        return everything
    if not (names := matching(everything, select)):
        raise UsageError("an empty list of patterns matches nothing", hint="Leave out select= to export all.")
    layers = lora.merging_layers(view)
    for prefix in merge_flags(desc):
        names.discard(prefix + MERGED)
        parts = lora.tensors_of(prefix, layers[prefix].layer) if prefix in layers else ()
        if not any(names.isdisjoint(part) for part in parts):
            names.add(prefix + MERGED)
    return [name for name in everything if name in names]


def adapted(
    view: ModelView, draft: Draft, names: list[str], adaptation: Adaptation, stack: contextlib.ExitStack
) -> Draft:
    """A draft of just these names, tied ones included, which lasts as long as `stack`."""
    whole, ties, converted = draft.tensors[WEIGHTS], draft.desc.ties, Converted()
    tensors = {name: whole[first] for name in names if (first := ties.get(name, name)) in whole}
    if adaptation.convert:  # a tensor's array may be the model's own memory
        converted = run_convert(adaptation.convert, tensors, lambda n: tensors[n].read().copy(), {}, stack)
    fused = set(stored_fused(draft.desc, draft.division)).intersection(tensors) - converted.taken
    _refuse(
        dict.fromkeys(
            sorted(fused), "it looks fused, and the file could not say that it is joined rank by rank"
        )
    )
    flags = {prefix + MERGED for prefix in merge_flags(draft.desc)}.intersection(names)
    targets = apply_rename(adaptation.rename, names, converted.taken | flags, tensors.__contains__)
    if renamed := view.additions.renamed:  # the names that the model's set_state_dict expects
        targets = {old: renamed.get(old, old) if new == old else new for old, new in targets.items()}
    entries = [(new, old, tensors[old]) for old, new in targets.items() if old in tensors]
    if adaptation.layout == "torch":
        entries = _to_torch(view, entries)
    values = tensors | (converted.weights.sources() if converted.weights else {})
    entries += [(new, result.source, values[result.key]) for new, result in converted.results.items()]
    return _redrafted(draft, entries, targets | {flag: flag for flag in flags}, adaptation.layout or "paddle")


def _redrafted(draft: Draft, entries: Sequence[_Entry], names: Mapping[str, str], layout: str) -> Draft:
    """`names` has the new name of each plain value that stays."""
    origins = defaultdict(list)
    for new, old, _ in entries:
        origins[new].append(old)
    if clashes := {new: f"from {' and '.join(olds)}" for new, olds in origins.items() if len(olds) > 1}:
        raise UsageError(
            "several of the model's names land on one:" + bullets(clashes),
            hint="Give each its own name in rename= or convert=.",
        )
    desc, tensors = draft.desc, {new: tensor for new, _, tensor in entries}
    firsts = {id(tensor): new for new, _, tensor in reversed(entries)}
    ties = {new: firsts[id(tensor)] for new, tensor in tensors.items() if firsts[id(tensor)] != new}
    changed = ModuleDesc(
        params={
            new: ParamSpec(shape=t.shape, dtype=t.dtype) for new, t in tensors.items() if new not in ties
        },
        ties=ties,
        plain_state={names[old]: value for old, value in desc.plain_state.items() if old in names},
        internal_names={new: desc.internal_names[new] for new in tensors if new in desc.internal_names},
        layout=layout,
    )
    return dataclasses.replace(draft, desc=changed, tensors={WEIGHTS: tensors}, graph=None, division=None)


def _to_torch(view: ModelView, entries: Sequence[_Entry]) -> list[_Entry]:
    """Where `rename` has changed how a tensor's name ends, that name stands, and only the values change."""
    rules = defaultdict(list)
    for each in torch_layout.rules_for(view):
        rules[each.name].append(each)
    _require_convertible(view, rules, [old for _, old, _ in entries])
    # A second name that only Paddle has is left out, unless it alone was selected.
    first_names = {view.ties.get(old, old) for _, old, _ in entries if all(r.theirs for r in rules[old])}
    result, blocks = [], defaultdict(list)
    for new, old, tensor in entries:
        rule = next((rule for rule in rules[old] if f".{new}".endswith(f".{rule.ours}")), None)
        if rule and rule.theirs is None and view.ties.get(old, old) in first_names:
            continue
        tensor = _in_their_shape(tensor, rules[old][0] if rules[old] else Rule(old, old))
        if rule and rule.theirs:
            new = new.removesuffix(rule.ours or "") + rule.theirs
        if rule and rule.block is not None:
            blocks[new].append((rule.block, old, tensor))
        else:
            result.append((new, old, tensor))
    result += [_joined(new, sorted(parts, key=lambda part: part[0])) for new, parts in blocks.items()]
    return [*result, *_counters(result, rules)]


def _counters(entries: Sequence[_Entry], rules: Mapping[str, list[Rule]]) -> Iterator[_Entry]:
    """PyTorch's batch norms count their batches."""
    present = {new for new, _, _ in entries}
    for new, old, _ in entries:
        is_mean = new.endswith(MEAN) and any(rule.theirs == MEAN for rule in rules[old])
        if is_mean and (counter := new.removesuffix(MEAN) + COUNTER) not in present:
            yield counter, old, TensorSource((), "int64", lambda: np.zeros((), "int64"))


def _require_convertible(view: ModelView, rules: Mapping[str, list[Rule]], names: Collection[str]) -> None:
    torch_layout.require_layer_types(view, names)
    _refuse({name: rule.refusal for name in names for rule in rules.get(name, ()) if rule.refusal})
    unknown = [name for name in names if name.startswith(view.share.elsewhere)]
    _refuse(dict.fromkeys(unknown, "the layout goes by its layer, which is in another stage of the pipeline"))


def _refuse(reasons: Mapping[str, str]) -> None:
    if reasons:
        raise UnsupportedError(
            "these tensors would not come out right:" + bullets(reasons),
            features=reasons,
            hint="Leave them out with select=, or give your own rule for them as convert=.",
        )


def _in_their_shape(tensor: TensorSource, rule: Rule) -> TensorSource:
    """Always a new source: PyTorch wants each tied name, so no writer is to warn of the copies."""
    if rule.transposed:
        return TensorSource(tensor.shape[::-1], tensor.dtype, lambda: np.ascontiguousarray(tensor.read().T))
    shape = tensor.shape if rule.shape is None else rule.shape
    return TensorSource(shape, tensor.dtype, lambda: tensor.read().reshape(shape))


def _joined(new: str, parts: Sequence[tuple[int, str, TensorSource]]) -> _Entry:
    blocks, names, tensors = zip(*parts, strict=True)
    if blocks != tuple(range(len(QKV))) or len({(tensor.shape, tensor.dtype) for tensor in tensors}) > 1:
        raise UsageError(
            f"PyTorch's {new!r} joins a query's, a key's and a value's tensor of one shape and dtype, "
            "and these would make it:" + bullets(names),
            hint="Select and rename the three alike, or give your own rule for them as convert=.",
        )
    rows, *rest = tensors[0].shape
    joined = TensorSource(
        (rows * len(QKV), *rest), tensors[0].dtype, lambda: np.concatenate([each.read() for each in tensors])
    )
    return new, names[0], joined
