"""A module's graph as a Layer."""

from __future__ import annotations

from collections.abc import Iterable

import hubdesc.model  # noqa: F401  # says so if Paddle is missing
from hubdesc.errors import UnsupportedError, UsageError
from hubdesc.formats.contents import Contents
from hubdesc.graph.cutting import cut
from hubdesc.graph.reading import read_graph
from hubdesc.run.layer import GraphLayer
from hubdesc.store.files import naming
from hubdesc.values.registry import Registry


def to_layer(
    contents: Contents,
    *,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    structured: bool = False,
    registry: Registry | None = None,
) -> GraphLayer:
    if not isinstance(structured, bool):
        raise UsageError(f"structured must be True or False, not {structured!r}")
    stored, desc = contents.graph(), contents.desc
    with naming(contents.label):
        if stored is None:
            raise UnsupportedError(
                "the module has no graph",
                hint="Use restore(model) with your own class, or save it with input_spec=.",
            )
        graph = read_graph(stored, desc)
        if outputs is not None or inputs is not None:
            (graph, desc), stored = cut(graph, desc, outputs, inputs), None
        layer = GraphLayer(desc, contents.weights, graph, stored, registry, structured)
        files, layer.left_behind = contents.carried()
        layer.origin_assets = {name: file.read_bytes() for name, file in files.items()}
    return layer
