"""The first half of saving: a live model as inert data and tensor sources."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import paddle

from hubdesc.descriptor.editing import check_clip_groups
from hubdesc.descriptor.manifest import OPTIMIZER_STATE, STATE_TENSORS, WEIGHTS, StoredGraph
from hubdesc.descriptor.specs import checked_info
from hubdesc.errors import EncodeError, bullets
from hubdesc.formats.native.assets import Assets, collect_assets
from hubdesc.formats.native.writing import Draft
from hubdesc.model import lora, sources
from hubdesc.model.describing import describe_view
from hubdesc.model.internals import Tensor
from hubdesc.model.models import open_model
from hubdesc.model.parts import find_share
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.ranks.team import Team
from hubdesc.train.describing import capture_optimizers
from hubdesc.train.entries import capture_state
from hubdesc.train.gradients import with_gradients
from hubdesc.values.registry import Registry

_MERGES_IN_EVAL = (
    "A graph has one set of weights for both modes, and a LoRA layer that merges in eval() has two. "
    "Turn that off, as merge_weights=False does, or save without input_spec."
)
_MERGE_FIRST = (
    "Its LoRA layers change their weights in eval(), so call the model's eval() before you export it."
)


@contextlib.contextmanager
def captured(model: Any, team: Team | None, **arguments: Any) -> Iterator[Draft | None]:
    """The whole model's draft, to be written inside the block. The arguments are those of `capture`.

    Of a team, only the first rank gets it. The others serve that one until its block ends, and get None.
    """
    arguments = with_gradients(model, arguments)
    if team is None:
        yield capture(model, **arguments)
        return
    from hubdesc.ranks.saving import joined, own_arguments

    view = open_model(model, added=False)
    with joined(team, capture(model, **own_arguments(team, view, arguments)), view.share) as draft:
        yield draft


def capture(
    model: Any,
    *,
    optimizer: Any = None,
    state: Mapping[str, Any] | None = None,
    input_spec: object = None,
    info: Mapping[str, str] | None = None,
    extra_info: Mapping[Any, Any] | None = None,
    assets: Assets | None = None,
    registry: Registry | None = None,
    purpose: Literal["module", "graph", "weights"] = "module",
    **limits: Any,
) -> Draft:
    """The tensors' values are not copied: they are read when the draft is written.

    An export, of a graph or of weights, has no use for train mode, regularizers and clips.
    """
    view = open_model(model)
    has_peers = view.is_program and paddle.distributed.get_world_size() > 1
    (find_share([], view.parameters) if has_peers else view.share).refuse_unknown()
    loaded = view.model if isinstance(view.model, StoredLayer) else None
    if loaded is not None and registry is None:
        registry = loaded.origin_registry
    desc = describe_view(view, registry, with_objects=purpose == "module")
    if view.additions.unread:
        raise EncodeError(
            "what these calls add to the parameters and buffers cannot be stored:"
            + bullets(view.additions.unread),
            hint="Make each state_dict() work without arguments.",
        )
    check_clip_groups({name: spec.clip for name, spec in desc.params.items()})
    changes: dict[str, Any] = {"info": {**desc.info, **checked_info({} if info is None else info)}}
    if extra_info is not None:
        changes["extra_info"] = extra_info
    files = (
        collect_assets(assets)
        if loaded is None or purpose == "weights"
        else collect_assets(assets, loaded.origin_assets, loaded.left_behind)
    )

    graph: StoredGraph | None = None
    graph_tensors: Mapping[str, Tensor] = {}
    if input_spec is not None:
        from hubdesc.trace.export import export_graph

        try:
            desc, graph, graph_tensors = export_graph(view.model, input_spec, desc, purpose == "graph")
        except EncodeError as error:
            if any("eval" in each.methods(True) for each in lora.merging_layers(view).values()):
                error.hint = _MERGE_FIRST if purpose == "graph" else _MERGES_IN_EVAL
            raise
    elif loaded is not None:
        graph, graph_tensors = loaded.current_graph(), loaded.graph_tensors()
    optimizers, moments = capture_optimizers(model, optimizer, registry)
    changes["state"], state_tensors = capture_state(state, registry)
    return Draft(
        desc=dataclasses.replace(desc, **changes, **optimizers),
        tensors={
            WEIGHTS: sources.weight_sources(view, desc, graph_tensors),
            OPTIMIZER_STATE: sources.optimizer_sources(view, moments, isinstance(optimizer, Mapping)),
            STATE_TENSORS: sources.tensor_sources(state_tensors, {}),
        },
        assets=files,
        graph=graph,
        registry=registry,
        **limits,
    ).checked()
