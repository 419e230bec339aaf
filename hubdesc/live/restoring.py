"""Filling a live model from a module: weights, ties and attributes, all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import paddle

from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.errors import MismatchError, UsageError, bullets, warn
from hubdesc.formats.weights import Reader, Weights
from hubdesc.live import compat
from hubdesc.live.applying import Plan
from hubdesc.live.compat import Tensor
from hubdesc.live.describing import describe_view
from hubdesc.live.models import LayerView, open_model
from hubdesc.live.optimizers.clips import honours_clips
from hubdesc.live.tensors import memory_of, to_tensor
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import same

# Checks an optimizer, given the names that are skipped, and returns the step that fills it.
PlanOptimizer = Callable[[Collection[str]], Callable[[], None]]


def restore(
    desc: ModuleDesc,
    weights: Weights,
    model: Any,
    *,
    optimizer: Any,
    plan_optimizer: PlanOptimizer | None,
    strict: bool,
    registry: Registry | None,
) -> Report:
    if optimizer is not None and not isinstance(optimizer, paddle.optimizer.Optimizer):
        raise UsageError(f"optimizer must be a paddle.optimizer.Optimizer, not {type(optimizer).__name__}")
    view = open_model(model)
    plan = Plan(desc, view)
    tensors = {**view.variables, **view.parameters}
    with weights.reader(weights) as reader:
        if view.is_program:
            plan.require_same_ties()
        _check_model_ties(plan, reader)
        report = plan.settle(strict, registry)
        replacements = _replacements(plan, tensors, optimizer)
        skipped = {*report.missing, *report.unexpected, *report.mismatched}
        fill_optimizer = plan_optimizer(skipped) if plan_optimizer else None
        _warn_of_clips(plan, optimizer)

        names = [
            name for name in (*plan.params, *plan.variables) if plan.has_values(name) and name in weights
        ]
        if view.is_program:
            _fill_scope(names, reader)
        else:
            _tie(view, replacements)
            targets = {
                id(t): (name, t)
                for name in names
                for t in [replacements.get(id(tensors[name]), tensors[name])]
            }
            _fill_tensors(dict(targets.values()), reader)
    plan.carry_out()
    if fill_optimizer:
        fill_optimizer()
    return report


def _check_model_ties(plan: Plan, reader: Reader) -> None:
    """One tensor cannot take two values, nor two sets of attributes."""
    specs: dict[str, object] = {**plan.variables, **plan.params}
    for group in plan.tied_groups(plan.view.ties):
        first, *others = dict.fromkeys(plan.desc.ties.get(name, name) for name in group)
        tied = f"{' and '.join(group)} are tied in the model"
        if any(specs[name] != specs[group[0]] for name in group):
            plan.reject(group, f"{tied}, but their stored attributes differ")
        elif not all(same(reader.read(first), reader.read(other)) for other in others):
            plan.reject(group, f"{tied}, but their stored values differ")


def _replacements(plan: Plan, tensors: dict[str, Tensor], optimizer: Any) -> dict[int, Tensor]:
    """For each tensor that must give way to the one that it is tied to, that one, by the first's id."""
    replacements: dict[int, Tensor] = {}

    def survivor(tensor: Tensor) -> Tensor:
        while id(tensor) in replacements:
            tensor = replacements[id(tensor)]
        return tensor

    for first, *aliases in plan.tied_groups(plan.desc.ties):
        for alias in aliases:
            if survivor(tensors[alias]) is not survivor(tensors[first]):
                replacements[id(survivor(tensors[alias]))] = survivor(tensors[first])
    held = set(map(id, compat.parameters_of(optimizer))) if optimizer is not None else set()
    stranded = [name for name, tensor in tensors.items() if id(tensor) in replacements and id(tensor) in held]
    if stranded:
        raise MismatchError(
            "tying would replace parameters that the optimizer holds:" + bullets(stranded),
            mismatched=stranded,
            hint="Tie them, or restore the model, before you build the optimizer.",
        )
    return {key: survivor(tensor) for key, tensor in replacements.items()}


def _warn_of_clips(plan: Plan, optimizer: Any) -> None:
    count = sum(
        spec.clip is not None and spec.clip.name != "ErrorClipByValue" for spec in plan.params.values()
    )
    if count and (optimizer is None or not honours_clips(optimizer)):
        warn(
            f"{count} restored parameters have a clip, which Paddle's optimizers ignore; "
            "get yours from hubdesc.make_optimizer or restore_optimizer"
        )


def warn_if_not_restored(desc: ModuleDesc, model: Any, registry: Registry | None) -> None:
    """Multipliers, regularizers and clips live on the parameters, even those that a group set."""
    live = describe_view(open_model(model), registry).params
    names = [name for name, spec in desc.params.items() if live.get(name, spec) != spec]
    if names:
        message = (
            "these parameters' attributes are not the saved ones; to resume exactly, call restore first:"
        )
        warn(message + bullets(names))


def _tie(view: LayerView, replacements: dict[int, Tensor]) -> None:
    if replacements:
        view.replace(replacements)
        for table in (view.parameters, view.variables):
            table.update({name: replacements[id(t)] for name, t in table.items() if id(t) in replacements})


def _fill_tensors(tensors: dict[str, Tensor], reader: Reader) -> None:
    """Read straight into each tensor's memory where it is the tensor's alone, and else copy."""
    memory = {name: block for name, t in tensors.items() if (block := memory_of(t)) is not None}
    shared = _overlapping({name: (tensors[name].data_ptr(), block.nbytes) for name, block in memory.items()})
    reader.read_into({name: block for name, block in memory.items() if name not in shared})
    for name, tensor in tensors.items():
        if name in memory and name not in shared:
            continue
        array, placed = reader.read(name), compat.has_values(tensor)
        if placed and not tensor.place.is_cpu_place() and tensor.is_contiguous():
            tensor.set_value(to_tensor(array, tensor.place))  # in place: cuDNN's RNN weights are views
        else:
            compat.adopt(tensor, to_tensor(array, tensor.place if placed else None))


def _overlapping(extents: dict[str, tuple[int, int]]) -> set[str]:
    shared, reach = set(), 0
    for name, (start, size) in sorted(extents.items(), key=lambda item: item[1]):
        if start < reach:
            shared.add(name)
        else:
            reach = start + size
    return shared


def _fill_scope(names: list[str], reader: Reader) -> None:
    for name in names:
        with compat.dynamic_mode():
            values = to_tensor(reader.read(name))
        compat.adopt(paddle.static.global_scope().var(name), values)
