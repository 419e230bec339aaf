"""Ties in a restore: those that the model has must get one value, and the stored ones are made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from hubdesc.errors import MismatchError, bullets
from hubdesc.formats.weights import Reader
from hubdesc.model.filling import Target, read_block
from hubdesc.model.fitting import Fit
from hubdesc.model.internals import Tensor
from hubdesc.values.sameness import same


def check_model_ties(fit: Fit, targets: Mapping[str, Target], reader: Reader) -> None:
    """One tensor cannot take two values, nor two sets of attributes."""
    specs: dict[str, object] = {**fit.variables, **fit.params}
    for group in fit.tied_groups(fit.view.ties):
        ways = {(t.source, t.conversion): t for t in map(targets.get, group) if t is not None}
        distinct = list(ways.values())
        tied = f"{' and '.join(group)} are tied in the model"
        if any(specs.get(name) != specs.get(group[0]) for name in group):
            fit.reject(group, f"{tied}, but their stored attributes differ")
        elif not all(same(read_block(distinct[0], reader), read_block(t, reader)) for t in distinct[1:]):
            fit.reject(group, f"{tied}, but their stored values differ")


def plan_ties(fit: Fit, held: Iterable[Tensor]) -> dict[int, Tensor]:
    """From the id of each tensor that tying replaces to the tensor that takes its place.

    `held` are the optimizers' parameters.
    """
    view = fit.view
    replacements: dict[int, Tensor] = {}

    def survivor(tensor: Tensor) -> Tensor:
        while id(tensor) in replacements:
            tensor = replacements[id(tensor)]
        return tensor

    for first, *aliases in _groups_to_tie(fit):
        for alias in aliases:
            if survivor(view.tensor(alias)) is not survivor(view.tensor(first)):
                replacements[id(survivor(view.tensor(alias)))] = survivor(view.tensor(first))
    if replacements and (lost := replacements.keys() & map(id, held)):
        stranded = [name for name, tensor in view.parameters.items() if id(tensor) in lost]
        raise MismatchError(
            "tying would replace parameters that the optimizer holds:" + bullets(stranded),
            mismatched=stranded,
            hint="Tie them, or restore the model, before you build the optimizer.",
        )
    return {key: survivor(tensor) for key, tensor in replacements.items()}


def _groups_to_tie(fit: Fit) -> list[list[str]]:
    """Only names that end with the same values can be one tensor: not an embedding and its transpose.

    A weight file's ties are not made: there a student that began as a copy of its teacher looks tied to it.
    """
    groups = defaultdict(list)
    if fit.adaptation.attributes and fit.desc.has_attributes:
        for index, group in enumerate(fit.tied_groups(fit.naming.ties)):
            for name in group:
                groups[index, fit.values[name], name in fit.view.parameters].append(name)
    return list(groups.values())
