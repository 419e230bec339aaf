"""Statistics, which a forward pass moves and no optimizer may, and how a norm is made to hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import paddle

from hubdesc.descriptor import patterns
from hubdesc.descriptor.patterns import layer_of
from hubdesc.model import internals
from hubdesc.model.internals import Layer
from hubdesc.model.models import GraphFlags, ModelView


def statistics(view: ModelView) -> frozenset[int]:
    """The ids of the parameters that are statistics."""
    if not view.is_program:
        return frozenset(id(tensor) for layer in view.layers for tensor in _layer_statistics(layer))
    is_pir = isinstance(view.model, paddle.pir.Program)
    names = _pir_statistics(view.model.global_block()) if is_pir else _old_ir_statistics(view.model)
    return frozenset(id(view.parameters[name]) for name in names if name in view.parameters)


def read_holds(view: ModelView) -> dict[int, bool]:
    """`use_global_stats` by the id of each parameter that records it."""
    holds: dict[int, bool] = {}
    for layer in internals.with_flag(view.layers):
        if (held := internals.holds_statistics(layer)) is not None:
            holds |= dict.fromkeys(map(id, _recording(layer)), held)
    for _, graph in view.graph_layers():
        own = internals.slots(graph)[0]
        holds |= {id(own[key]): held for key, held in graph.use_global_stats.items() if key in own}
    return holds


def set_holds(view: ModelView, holds: Mapping[int, bool], *, selected: bool = False) -> None:
    """Hold or release the norms that these parameters, given by id, record it for.

    `selected` parameters, unlike a descriptor's, may be any, and leave no mark on a norm that never held.
    """
    for layer in view.layers:
        if isinstance(layer, GraphFlags):
            keys = _recording_in_graph(layer) if selected else internals.slots(layer)[0]
            _set_graph_holds(layer, keys, holds)
            continue
        wanted = [holds[id(param)] for param in _recording(layer) if id(param) in holds]
        if wanted and (any(wanted) or internals.holds_statistics(layer) or not selected):
            internals.hold_statistics(layer, any(wanted))


def _own_statistics(parameters: Mapping[str, Any]) -> list[Any]:
    return [
        parameters[key] for keys in internals.STATISTIC_SLOTS if parameters.keys() >= {*keys} for key in keys
    ]


def _recording(layer: Layer) -> list[Any]:
    """A norm's statistics or, where those are buffers, its parameters."""
    parameters, buffers, non_persistable, _ = internals.slots(layer)
    if found := _own_statistics(parameters):
        return found
    kept = {
        key: tensor for key, tensor in buffers.items() if tensor is not None and key not in non_persistable
    }
    if kept and (
        patterns.statistics(kept) or any(map(internals.is_spectral, internals.deriving_hooks(layer)))
    ):
        return [param for param in parameters.values() if param is not None]
    return []


def _recording_in_graph(layer: GraphFlags) -> list[str]:
    parameters = internals.slots(layer)[0]
    owners = {layer_of(key) for key in layer.statistic_names if key not in parameters}
    return [key for key in parameters if key in layer.statistic_names or layer_of(key) in owners]


def _set_graph_holds(layer: GraphFlags, keys: Iterable[str], holds: Mapping[int, bool]) -> None:
    parameters, buffers, _, _ = internals.slots(layer)
    flags = {key: holds[id(parameters[key])] for key in keys if id(parameters[key]) in holds}
    by_owner = {layer_of(key): held for key, held in flags.items()}
    flags |= {key: by_owner[layer_of(key)] for key in buffers if layer_of(key) in by_owner}
    if flags:
        layer.use_global_stats = {**layer.use_global_stats, **flags}


def _layer_statistics(layer: Layer) -> list[Any]:
    own = internals.slots(layer)[0]
    names = list(layer.statistic_names) if isinstance(layer, GraphFlags) else []
    if isinstance(layer, paddle.nn.SpectralNorm):
        names += ["weight_u", "weight_v"]
    return [*_own_statistics(own), *(own[name] for name in names if name in own)]


def _pir_statistics(block: Any) -> Iterator[str]:
    for op in block.ops:
        if "batch_norm" in op.name() or "_bn_" in op.name():
            for slot, value in zip(op.get_input_names(), op.operands_source(), strict=False):
                if slot in ("mean", "variance") and value.initialized() and value.has_name:
                    yield value.name
        for inner in op.blocks():
            yield from _pir_statistics(inner)


def _old_ir_statistics(program: Any) -> Iterator[str]:
    for block in program.blocks:
        for op in block.ops:
            if {"Mean", "Variance"} <= {*op.input_names}:
                yield from (*op.input("Mean"), *op.input("Variance"))
