"""A module's graph as a Layer, whatever its kind."""

from __future__ import annotations

from collections.abc import Iterable

import hubdesc.live  # noqa: F401  # says so if Paddle is missing
from hubdesc.errors import UnsupportedError, UsageError
from hubdesc.formats.contents import Contents
from hubdesc.graphs.fluid.layer import FluidLayer
from hubdesc.graphs.layer import GraphLayer
from hubdesc.graphs.pir.layer import PirLayer
from hubdesc.programs import kinds
from hubdesc.store.files import naming
from hubdesc.values.registry import Registry

_LAYERS: dict[str, type[GraphLayer]] = {"fluid": FluidLayer, "pir": PirLayer}


def to_layer(
    contents: Contents,
    *,
    outputs: str | Iterable[str] | None = None,
    structured: bool = False,
    registry: Registry | None = None,
) -> GraphLayer:
    if not isinstance(structured, bool):
        raise UsageError(f"structured must be True or False, not {structured!r}")
    graph, desc = contents.graph(), contents.desc
    with naming(contents.label):
        if graph is None:
            raise UnsupportedError(
                "the module has no graph",
                hint="Use restore(model) with your own class, or save it with input_spec=.",
            )
        kinds.require_known(graph)
        if outputs is not None:
            graph, desc = kinds.cut(graph, desc, outputs)
        files, left = contents.carried()
        assets = {name: file.read_bytes() for name, file in files.items()}
        layer = _LAYERS[graph.format](desc, contents.weights, graph, assets, registry)
    layer.left_behind = left
    layer.start(structured)
    return layer
