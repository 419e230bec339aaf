"""The kinds of stored graph, and what can be done with each without Paddle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import MissingKeyError, UnsupportedError, UsageError, suggest


class _Kind(NamedTuple):
    unsupported_features: Callable[[StoredGraph], list[str]]
    cut_points: Callable[[StoredGraph, ModuleDesc], dict[str, TensorSpec]]
    cut: Callable[[StoredGraph, ModuleDesc, Sequence[str]], tuple[StoredGraph, ModuleDesc]]


def _fluid() -> _Kind:
    from hubdesc.programs.fluid import cutting, support

    return _Kind(support.unsupported_features, cutting.cut_points, cutting.cut)


def _pir() -> _Kind:
    from hubdesc.programs.pir import cutting, support

    return _Kind(support.unsupported_features, cutting.cut_points, cutting.cut)


_KINDS: Mapping[str, Callable[[], _Kind]] = {"fluid": _fluid, "pir": _pir}


def unsupported_features(graph: StoredGraph) -> list[str]:
    """What the graph needs that hubdesc cannot run. A malformed graph is a `DecodeError`."""
    if graph.format not in _KINDS:
        return [f"the graph format {graph.format!r}"]
    return _kind(graph).unsupported_features(graph)


def cut_points(graph: StoredGraph, desc: ModuleDesc) -> dict[str, TensorSpec]:
    """The inner values that a layer can return, in running order."""
    return _kind(graph).cut_points(graph, desc)


def cut(graph: StoredGraph, desc: ModuleDesc, outputs: str | Iterable[str]) -> tuple[StoredGraph, ModuleDesc]:
    """A graph that returns these cut points, and a descriptor with only the inputs and tensors for it."""
    is_listed = isinstance(outputs, Iterable) and not isinstance(outputs, str | set | frozenset)
    names = tuple(outputs) if is_listed else (outputs,)
    listed = [name for name in names if isinstance(name, str)]
    if not names or len(listed) < len(names):
        raise UsageError(f"outputs must be the name of a cut point, or a list of them, not {outputs!r}")
    points = cut_points(graph, desc)
    for name in listed:
        if name not in points:
            raise MissingKeyError(f"the graph has no cut point {name!r}", hint=_other_points(name, points))
    return _kind(graph).cut(graph, desc, listed)


def require_known(graph: StoredGraph) -> None:
    if graph.format not in _KINDS:
        raise UnsupportedError(
            f"the graph format {graph.format!r} is unknown",
            features=unsupported_features(graph),
            hint="To run it, upgrade hubdesc.",
        )


def _kind(graph: StoredGraph) -> _Kind:
    require_known(graph)
    return _KINDS[graph.format]()


def _other_points(name: str, points: Mapping[str, TensorSpec]) -> str:
    if not points:
        return "It records none. To get them, save the model again from its class, with input_spec=."
    if parts := [point for point in points if point.startswith(f"{name}:")]:
        return f"That sublayer returns several tensors: {parts}."
    return f"{suggest(name, points) or ''} Module.cut_points and `hubdesc inspect --graph` list them.".strip()
