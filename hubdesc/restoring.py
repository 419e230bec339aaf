"""Restoring a model, its optimizers and its state: a plan, which makes every check, and then the change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import paddle

from hubdesc.descriptor.report import Report
from hubdesc.errors import bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.model.clips.internals import parameters_of
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.models import open_model
from hubdesc.model.naming import Adaptation
from hubdesc.model.plan import Plan
from hubdesc.ranks.team import find_team, held_elsewhere
from hubdesc.train import rerun
from hubdesc.train.entries import Seat, plan_state
from hubdesc.train.filling import may_have_masters, plan_optimizers, refresh_master_weights
from hubdesc.train.gradients import plan_gradients
from hubdesc.train.held import each_optimizer
from hubdesc.values.registry import Registry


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
        held = [param for each in each_optimizer(optimizer) for param in parameters_of(each)]
        view = open_model(model)
        plan = Plan(contents, view, adaptation, strict=strict, registry=registry, held=held, files=stack)
        pairing = plan.pairing()
        elsewhere = held_elsewhere(view, optimizer, team) if team else {}
        set_optimizers = plan_optimizers(contents, model, optimizer, registry, pairing, elsewhere)
        world = paddle.distributed.get_rank(), paddle.distributed.get_world_size()
        rank, size = (team.rank, team.size) if team else world
        seat = Seat(rank, size, plan.is_cut_alike)
        set_state = plan_state(contents, state, registry, seat)
        is_a_run = optimizer is not None or state is not None
        set_gradients = plan_gradients(contents, model, pairing, seat) if is_a_run else lambda: None
        plan.warn_of_surprises()

        agree: Callable[[], object] = team.exchange if team else lambda: None
        with uninterrupted():
            agree()  # no rank changes anything unless the checks of all have passed
            set_state(lambda: plan.hand_over(agree))  # first, as a user's setter may fail
            parted = plan.carry_out(set_optimizers)
            set_gradients()
            if not view.is_program and may_have_masters(contents, pairing):
                loaded = (view.parameters[name] for name in plan.report.loaded if name in view.parameters)
                refresh_master_weights(loaded, optimizer)
        rerun.guard(state or {}, optimizer, lambda: plan_gradients(contents, model, pairing, seat))
        if parted:
            warn("these no longer share their memory, as the stored values disagree:" + bullets(parted))
    return plan.report
