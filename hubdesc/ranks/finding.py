"""Whether a call is this process's own, or one that every rank makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle

from hubdesc.errors import UnsupportedError
from hubdesc.model.clips.internals import flattening_option, inner_optimizer, parameters_of, sharding_degree
from hubdesc.model.internals import ranks
from hubdesc.model.models import ModelView, open_model
from hubdesc.model.parts import refuse_stage
from hubdesc.ranks.team import Team
from hubdesc.train.internals import is_fleets, sharders_of
from hubdesc.train.optimizers.resume import by_name


def find_team(model: Any, optimizer: Any) -> Team | None:
    """Refuses what no rank could do, without waiting for the others."""
    given = list(optimizer.values()) if isinstance(optimizer, Mapping) else [optimizer]
    given = [each for each in given if each is not None]
    refuse_stage(ranks.sharding_stage(model))
    sharded = [each for each in given if _is_sharded(each)]
    if paddle.distributed.get_world_size() < 2 or not isinstance(model, paddle.nn.Layer):
        return None
    view = open_model(model, added=False)
    view.share.refuse_sharded()
    if sharded or any(_has_been_sharded(each, view) for each in given):
        return Team(None, "a sharded optimizer")
    if view.share.stages > 1:
        return Team(None, "a pipeline's stages")
    if view.share.parts:
        return Team(None, f"tensors that are spread over the ranks, such as {next(iter(view.share.parts))!r}")
    groups = ranks.groups_around(model) or [None for each in given if is_fleets(each)]
    team = Team(groups[0], None) if groups else None
    return team if team and team.size > 1 else None


def held_elsewhere(view: ModelView, optimizer: Any, team: Team) -> dict[str | None, frozenset[str]]:
    """Of each of this rank's optimizers, the parameters that it leaves to those of other ranks."""
    own = {}
    for key, each in by_name(optimizer).items():
        held = set(map(id, parameters_of(each)))
        own[key] = [name for name, param in view.parameters.items() if id(param) in held]
    everyone = [dict(pairs) for pairs in team.exchange([*own.items()])]
    return {key: frozenset(n for rank in everyone for n in rank.get(key, ())) - {*own[key]} for key in own}


def _is_sharded(optimizer: Any) -> bool:
    sharders = sharders_of(optimizer)
    for each in sharders:
        refuse_stage(ranks.sharding_stage(each))
    if option := flattening_option(optimizer, sharders):
        raise UnsupportedError(
            f"sharding stage 1 with {option} is not supported: its state belongs to flat buffers",
            features=[option],
            hint="Turn it off, or leave out optimizer= and keep each rank's state_dict() with paddle.save.",
        )
    return bool(sharders)


def _has_been_sharded(optimizer: Any, view: ModelView) -> bool:
    """Stage 1 leaves the inner optimizer with this rank's parameters alone, even if its wrapper is gone."""
    inner = inner_optimizer(optimizer)
    if sharding_degree() < 2 or not isinstance(inner, paddle.optimizer.Optimizer):
        return False
    held = set(map(id, parameters_of(inner)))
    return any(param.trainable and id(param) not in held for param in view.parameters.values())
