"""`make_optimizer`: one of Paddle's optimizers, built so that every attribute takes effect."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import paddle

from hubdesc.descriptor.optimizers.fields import NUMBER
from hubdesc.descriptor.patterns import match_names
from hubdesc.errors import HubDescError, UsageError, bullets, suggest
from hubdesc.model import clips
from hubdesc.model.clips import clip_to_build_in, watch_steps
from hubdesc.model.clips.internals import CLIP_BASE, clip_of
from hubdesc.train import internals
from hubdesc.train.optimizers.construction import Names, attributes_kept, is_paddles_own, nearest_kind

_GROUP_KEYS = ("params", "learning_rate", "weight_decay", "grad_clip", "name")


def build(cls: Any, model: Any, parameters: Any, grad_clip: Any, settings: Mapping[str, Any]) -> Any:
    if not isinstance(cls, type) or not issubclass(cls, paddle.optimizer.Optimizer):
        raise UsageError(f"make_optimizer takes an optimizer class and then a model, not {cls!r}")
    names = Names(model)
    _check_clip(grad_clip, "grad_clip")
    given = list(names.parameters.values()) if parameters is None else _as_list(parameters)
    groups = []
    if any(isinstance(item, dict) and "params" in item for item in given):
        groups = [_group(cls, group, names, f"parameters[{at}]") for at, group in enumerate(given)]
    held = [param for group in groups for param in group["params"]] or _resolve(given, names, "parameters")
    names.of(held)
    arguments = {**settings, "grad_clip": clip_to_build_in(grad_clip, bool(groups))}
    try:
        with attributes_kept(held):
            # Copies, because Momentum rewrites the dicts that it is given.
            optimizer = cls(parameters=[dict(group) for group in groups] or held, **arguments)
    except HubDescError:
        raise
    except (AssertionError, NotImplementedError, TypeError, ValueError) as error:
        raise UsageError(f"{cls.__name__} refuses these settings: {error}") from error
    if clip_of(optimizer) is not arguments["grad_clip"]:
        raise UsageError(f"{cls.__name__} does not pass grad_clip on, so no clip would act")
    clips.join_groups(optimizer)
    if any(map(clips.has_clip, held)):
        watch_steps()
    clips.check_clips(optimizer, names.by_id)
    _refuse_ignored_attributes(cls, groups or [{"params": held}], {**settings, "grad_clip": grad_clip}, names)
    for group in groups:
        _impose(cls, group)
    return optimizer


def _is_selection(value: Any) -> bool:
    """A selection maps names to parameters, and a group is a dict."""
    return isinstance(value, Mapping) and not isinstance(value, dict)


def _as_list(value: Any) -> list[Any]:
    if _is_selection(value):
        return list(value.values())
    # A set has no order, and the order decides the last bits of a global norm.
    is_single = isinstance(value, str | Mapping | set | frozenset | paddle.Tensor)
    return [value] if is_single or not isinstance(value, Iterable) else list(value)


def _resolve(given: Any, names: Names, path: str) -> list[Any]:
    """Parameters, each once, from a mixture of parameters, selections and patterns."""
    found: dict[int, Any] = {}
    # Neighbouring patterns are matched in one pass over the names.
    for are_patterns, items in itertools.groupby(_as_list(given), lambda x: isinstance(x, str | re.Pattern)):
        if are_patterns:
            matched = match_names([*names.parameters, *names.ties], list(items), ties=names.ties)
            items = (names.parameters[name] for name in matched)
        for item in items:
            if not _is_selection(item) and not isinstance(item, paddle.Tensor):
                raise UsageError(f"{type(item).__name__} is no parameter, selection or pattern", path=path)
            found.update((id(param), param) for param in _as_list(item))
    if not found:
        raise UsageError("there are no parameters to optimize", path=path)
    return list(found.values())


def _group(cls: Any, given: Any, names: Names, path: str) -> dict[str, Any]:
    if not isinstance(given, dict) or "params" not in given:
        raise UsageError('a parameter group is a dict with the key "params"', path=path)
    kind = nearest_kind(cls)
    known = (*_GROUP_KEYS, *kind.per_group)
    # A subclass may read keys of its own.
    if is_paddles_own(cls) and (unknown := [key for key in given if key not in known]):
        hint = suggest(unknown[0], known) or f"It reads {', '.join(dict.fromkeys(known))}."
        raise UsageError(f"{cls.__name__} would ignore {unknown} in a group", path=path, hint=hint)
    group = {**given, "params": _resolve(given["params"], names, path)}
    _check_clip(group.get("grad_clip"), f"{path}['grad_clip']")
    if "learning_rate" in group:
        rate = group["learning_rate"]
        if not NUMBER.admits(rate) or not 0 <= rate < math.inf:
            raise UsageError("a group's learning_rate is a multiplier: a finite number, 0 or more", path=path)
        group["learning_rate"] = float(rate)
    if "weight_decay" in group:
        # Paddle would take None to mean the optimizer's decay, and fails on an int.
        decay = 0.0 if group["weight_decay"] is None else group["weight_decay"]
        if NUMBER.admits(decay):
            group["weight_decay"] = float(decay)
        elif _decouples_decay(cls) or not isinstance(decay, internals.REGULARIZER_BASE):
            raise UsageError(f"{cls.__name__} takes no {type(decay).__name__} as weight_decay", path=path)
    return group


def _check_clip(clip: Any, path: str) -> None:
    if clip is not None and not isinstance(clip, CLIP_BASE):
        raise UsageError(f"{type(clip).__name__} is not a gradient clip", path=path)


def _decouples_decay(cls: Any) -> bool:
    return issubclass(cls, paddle.optimizer.AdamW)


def _impose(cls: Any, group: Mapping[str, Any]) -> None:
    """Put what a group sets for itself on its parameters, which is where Paddle reads it."""
    decay = None if _decouples_decay(cls) else group.get("weight_decay")
    regularizer = paddle.regularizer.L2Decay(decay) if isinstance(decay, float) else decay
    for param in group["params"]:
        if "learning_rate" in group:
            param.optimize_attr = {**(param.optimize_attr or {}), "learning_rate": group["learning_rate"]}
        if regularizer is not None:
            param.regularizer = regularizer


def _refuse_ignored_attributes(
    cls: Any, groups: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any], names: Names
) -> None:
    """Rprop never reads a multiplier, and LBFGS reads no attribute at all."""
    is_lbfgs = issubclass(cls, paddle.optimizer.LBFGS)
    if not is_lbfgs and not issubclass(cls, paddle.optimizer.Rprop):
        return
    if is_lbfgs and len(groups) > 1:
        raise UsageError(f"{cls.__name__} would train only the last of several groups")
    ignored = []
    for group in groups:
        for param in filter(lambda param: param.trainable, group["params"]):
            multiplier = group.get("learning_rate", (param.optimize_attr or {}).get("learning_rate", 1.0))
            decay = group.get("weight_decay") or param.regularizer or arguments.get("weight_decay")
            clip = clips.acting_clip(param, group.get("grad_clip", arguments["grad_clip"]))
            found = {"multiplier": multiplier != 1, "decay": is_lbfgs and decay, "clip": is_lbfgs and clip}
            ignored += [f"the {what} of {names.by_id[id(param)]}" for what, has in found.items() if has]
    if ignored:
        raise UsageError(
            f"{cls.__name__} would ignore:{bullets(ignored)}", hint="Remove them, or use another optimizer."
        )
