"""The graph formats. Only `layer_class` needs Paddle."""

from __future__ import annotations

from typing import Any

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.errors import UnsupportedError


def unsupported_features(graph: StoredGraph) -> list[str]:
    if graph.format == "fluid":
        from hubdesc.programs.fluid import support as fluid

        return fluid.unsupported_features(graph)
    if graph.format == "pir":
        from hubdesc.programs.pir import support as pir

        return pir.unsupported_features(graph)
    return [f"the graph format {graph.format!r}"]


def layer_class(graph: StoredGraph) -> Any:
    import hubdesc.live  # noqa: F401  # says so if Paddle is missing

    if graph.format == "fluid":
        from hubdesc.graphs.fluid.layer import FluidLayer

        return FluidLayer
    if graph.format == "pir":
        from hubdesc.graphs.pir.layer import PirLayer

        return PirLayer
    raise UnsupportedError(
        f"the graph format {graph.format!r} is unknown",
        features=unsupported_features(graph),
        hint="To run it, upgrade hubdesc.",
    )
