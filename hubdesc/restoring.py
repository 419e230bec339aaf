"""Filling a live model from a module: check everything, then change all or nothing."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import paddle

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.pairing import Pairing
from hubdesc.descriptor.report import Report, grouped, mismatch
from hubdesc.descriptor.specs import ParamSpec, stored_tensors
from hubdesc.errors import MismatchError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.formats.weights import Reader, Weights
from hubdesc.model import filling, internals, tying
from hubdesc.model.adaptation import Adaptation
from hubdesc.model.advice import advise
from hubdesc.model.applying import plan_attributes
from hubdesc.model.clips.internals import parameters_of
from hubdesc.model.describing import describe_view
from hubdesc.model.filling import AS_STORED, Target
from hubdesc.model.fitting import Fit
from hubdesc.model.internals import Tensor
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.lora import LoraPlan
from hubdesc.model.models import LayerView, ModelView, open_model
from hubdesc.model.plain_state import Handover
from hubdesc.model.quantized import require_no_codes
from hubdesc.ranks.restoring import allocate_lazy, find_seat, refuse_reordering
from hubdesc.ranks.team import find_team, held_elsewhere
from hubdesc.train.entries import plan_state
from hubdesc.train.filling import plan_optimizers
from hubdesc.train.held import each_optimizer
from hubdesc.values.registry import Registry

_SHOWN = 3
_NOT_STRICT = "With strict=False, what does not fit is skipped and keeps the values that it has now."


def restore(
    contents: Contents,
    model: Any,
    *,
    optimizer: Any,
    state: Mapping[str, Any] | None,
    strict: bool,
    registry: Registry | None,
    adaptation: Adaptation,
) -> Report:
    team = find_team(model, optimizer)
    if team and not team.partial and state is None:  # each rank takes the same, so one may do it alone
        team = None
    with contextlib.ExitStack() as stack:
        if team:
            stack.enter_context(team.together("restore"))
        optimizers = each_optimizer(optimizer)
        division = contents.manifest.division if contents.manifest else None
        view = open_model(model)
        _require_known_layout(contents, adaptation)
        contents.require_intact()
        fit = Fit(contents.desc, view, adaptation)
        require_no_codes(contents, fit)
        targets = _targets(fit, contents.weights)
        reader = stack.enter_context(contents.weights.reader({target.source for target in targets.values()}))
        if view.is_program:
            fit.require_same_ties()
        tying.check_model_ties(fit, targets, reader)
        handover = Handover(fit, registry)
        report = fit.report()
        report = dataclasses.replace(report, unexpected=(*report.unexpected, *handover.unexpected))
        if report != Report() or adaptation.resize is not None or adaptation.exclude is not None:
            contents.require_whole()  # one rank's file may fill only a model that it fits exactly
        if strict and report != Report():
            raise mismatch(report, _NOT_STRICT, advise(fit))
        if targets.keys() - fit.values.keys():  # ties that disagree
            targets = {name: target for name, target in targets.items() if name in fit.values}
        refuse_reordering(division, fit)
        _require_finite_casts(targets, contents.weights, reader)
        held = [param for each in optimizers for param in parameters_of(each)]
        replacements = {} if view.is_program else tying.plan_ties(fit, held)
        filled = view.with_tied(targets)
        loaded = tuple(name for name in view.names_with_values() if name in filled)
        set_attributes = plan_attributes(fit, registry, may_unfreeze=_is_whole(fit, loaded))
        lora = LoraPlan(fit, filled)
        handover.add_copies(view, targets, reader)
        elsewhere = held_elsewhere(view, optimizer, team) if team else {}
        set_optimizers = plan_optimizers(contents, model, optimizer, registry, _pairing(fit), elsewhere)
        set_state = plan_state(contents, state, registry, find_seat(division, fit, team))
        _warn_of_surprises(fit, loaded, handover.lacking)

        agree: Callable[[], object] = team.exchange if team else lambda: None
        notices = []
        with uninterrupted():
            agree()  # no rank changes anything unless the checks of all have passed
            # First, as a user's setter may fail.
            set_state(lambda: handover.carry_out(targets.values(), reader, agree))
            if view.is_program:
                filling.fill_scope(list(targets.values()), reader)
            else:
                with lora.around_filling():
                    notices = _fill_layer(view, targets.values(), replacements, reader)
            set_attributes()
            _derive_again(view, loaded)
            set_optimizers()
            lora.switch_back()
        for notice in notices:
            warn(notice)
    return dataclasses.replace(report, loaded=loaded)


def _require_known_layout(contents: Contents, adaptation: Adaptation) -> None:
    if contents.desc.layout == "torch" and adaptation.layout is None:
        raise MismatchError(
            "these weights are PyTorch's, which stores the matrix of a Linear the other way round",
            file=contents.label,
            hint='Pass layout="torch" to convert them, or layout="paddle" to take them as they are.',
        )


def _is_whole(fit: Fit, loaded: Collection[str]) -> bool:
    """Whether the model is the saved one, and not one that takes a part of it, or has more."""
    fills_all = len(loaded) + len(fit.lacking_additions) >= len(fit.view.names_with_values())
    is_resized = bool(fit.naming.resizable) and any(each.shape for each in fit.values.values())
    return fills_all and not is_resized and not fit.naming.leaves_out and fit.report() == Report()


def _targets(fit: Fit, weights: Weights) -> dict[str, Target]:
    """A PaddleHub descriptor also lists parameters that were pruned, and have no values."""
    ties, sources, stored = dict(fit.desc.ties), fit.naming.sources, weights.locations.keys()
    tensors = fit.view.variables | fit.view.parameters
    return {
        name: Target(name, tensors[name], source, conversion)
        for name, conversion in fit.values.items()
        if (source := ties.get(sources[name], sources[name])) in stored
    }


def _require_finite_casts(targets: Mapping[str, Target], weights: Weights, reader: Reader) -> None:
    problems = {}
    for name, target in targets.items():
        if target.conversion.dtype:
            value = filling.overflowing_value(target, reader, weights.locations[target.source].dtype)
            if value is not None:
                problems[name] = f"{value:g} overflows {target.conversion.dtype}"
    if problems:
        raise MismatchError(
            "the cast would make finite values infinite, so the model was not changed:"
            + bullets(grouped(problems)),
            mismatched=problems,
            hint="Give these a wider type in the model, or pass them to exclude.",
        )


def _pairing(fit: Fit) -> Pairing:
    conversions = [(name, conversion) for name, conversion in fit.values.items() if conversion != AS_STORED]
    return Pairing(
        names={fit.naming.sources[name]: name for name in fit.values},
        skipped=frozenset(fit.view.names_with_values()) - fit.view.with_tied(fit.values),
        resized=frozenset(name for name, conversion in conversions if conversion.shape is not None),
        transposed=frozenset(name for name, conversion in conversions if conversion.transposed),
        cast=frozenset(name for name, conversion in conversions if conversion.dtype),
    )


def _fill_layer(
    view: LayerView, targets: Collection[Target], replacements: Mapping[int, Tensor], reader: Reader
) -> list[str]:
    """Returns the warnings that are due, which must wait until all is done."""
    notices = []
    if replacements:
        view.replace(replacements)
        targets = [target._replace(tensor=view.tensor(target.name)) for target in targets]
    distinct = {id(target.tensor): target for target in targets}
    if view.share.parts:
        allocate_lazy(distinct.values())
    if parted := filling.fill_tensors(list(distinct.values()), reader):
        notices.append("these no longer share their memory, as the stored values disagree:" + bullets(parted))
    if len(targets) < len(view.parameters) + len(view.stored):
        for name in view.names_with_values():
            internals.initialize(view.tensor(name))
    return notices


def _derive_again(view: ModelView, loaded: Collection[str]) -> None:
    """A hook such as weight_norm's runs before each forward pass, but its weight may be read sooner."""
    names = set(loaded)
    for prefix, layer in view.named_layers():
        for hook in internals.deriving_hooks(layer):
            if paddle.in_dynamic_mode() and any(prefix + key in names for key in internals.slots(layer)[0]):
                internals.derive_again(layer, hook)


def _warn_of_surprises(fit: Fit, loaded: Collection[str], lacking: list[str]) -> None:
    """Before the first change, so that a warning that is turned into an error changes nothing."""
    own = fit.view.names_with_values()
    if not loaded and (own or (fit.desc.params and not fit.view.share.elsewhere)):
        stored = list(stored_tensors(fit.desc))
        warn(
            f"restore filled nothing. The module has {_a_few(stored)}, and the model has {_a_few(own)}."
            + advise(fit)
        )
    if lacking := [*fit.lacking_additions, *lacking]:
        warn(
            "the module lacks these entries that state_dict() adds, so they are unchanged:" + bullets(lacking)
        )


def _a_few(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more if names else "no tensors"


def warn_if_not_restored(desc: ModuleDesc, model: Any, registry: Registry | None) -> None:
    """Multipliers, regularizers and clips live on the parameters, even those that a group set."""
    live = describe_view(open_model(model, added=False), registry).params
    names = [name for name, spec in desc.params.items() if name in live and _differs(spec, live[name])]
    if names:
        message = (
            "these parameters' attributes are not the saved ones; to resume exactly, call restore first:"
        )
        warn(message + bullets(names))


def _differs(stored: ParamSpec, live: ParamSpec) -> bool:
    if stored == live:
        return False
    ignored = {*stored.unrecorded, *["use_global_stats"] * (stored.use_global_stats is None)}
    return (
        dataclasses.replace(stored, unrecorded=frozenset(), **{k: getattr(live, k) for k in ignored}) != live
    )
