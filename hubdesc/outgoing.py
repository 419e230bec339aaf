"""A live model as the draft of another tool's format: its graph in eval mode, or its weights alone."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import paddle
from paddle.static import InputSpec

from hubdesc.capturing import captured
from hubdesc.descriptor.patterns import Pattern
from hubdesc.descriptor.specs import Signature
from hubdesc.errors import UnsupportedError, UsageError, bullets
from hubdesc.formats.native.assets import Assets
from hubdesc.formats.native.writing import Draft
from hubdesc.graph.reading import default_signature
from hubdesc.model.checks import codes_by_layer
from hubdesc.model.handing_out import adapted, selected
from hubdesc.model.models import ModelView, open_model
from hubdesc.model.naming import Adaptation
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.ranks.team import Team
from hubdesc.run.binding import label
from hubdesc.run.internals import has_changed_call
from hubdesc.trace.export import TRACING


@contextlib.contextmanager
def with_graph(
    model: Any, team: Team | None, input_spec: object, assets: Assets | None
) -> Iterator[Draft | None]:
    """A loaded layer gives its own graph, unless a call of it would compute something else."""
    layer = open_model(model, added=False).model
    if isinstance(input_spec, Mapping) and len(input_spec) > 1:
        raise UsageError(
            f"input_spec names the methods {list(input_spec)}, and an exported graph has one",
            hint="Export each to a file of its own.",
        )
    first = _first_signature(layer)
    own = None if first is None else [InputSpec(each.shape, each.dtype, label(each)) for each in first.inputs]
    input_spec = own if input_spec is None else _named_like(input_spec, own or [])
    is_loaded = isinstance(layer, StoredLayer)
    if is_loaded and input_spec == own and not has_changed_call(layer):
        input_spec = None
    elif input_spec is None:
        raise UsageError(
            f"a graph of {type(layer).__name__} needs input_spec",
            hint="Pass a list with a paddle.static.InputSpec for each input, with None for a dynamic size.",
        )
    with TRACING, captured(model, team, input_spec=input_spec, assets=assets, purpose="graph") as draft:
        if draft and first and is_loaded and input_spec is not None:
            draft = _with_output_names(draft, first)
        yield draft


def _first_signature(layer: Any) -> Signature | None:
    """Of the loaded layer that is known to get the model's inputs."""
    while getattr(type(layer), "forward", None) is paddle.nn.Sequential.forward and len(layer):
        layer = layer[0]
    is_loaded = isinstance(layer, StoredLayer)
    return layer.origin.signatures.get(default_signature(layer.origin)) if is_loaded else None


def _named_like(given: object, own: list[InputSpec]) -> object:
    if not isinstance(given, list | tuple) or len(given) != len(own):
        return given
    return [
        InputSpec(item.shape, item.dtype, item.name or known.name) if isinstance(item, InputSpec) else item
        for item, known in zip(given, own, strict=True)
    ]


def _with_output_names(draft: Draft, original: Signature) -> Draft:
    ((method, traced),) = draft.desc.signatures.items()
    if len(traced.outputs) != len(original.outputs):  # a hook returns something else
        return draft
    outputs = tuple(
        dataclasses.replace(spec, name=known.name, alias=known.alias)
        for spec, known in zip(traced.outputs, original.outputs, strict=True)
    )
    signatures = {method: dataclasses.replace(traced, outputs=outputs)}
    return dataclasses.replace(draft, desc=dataclasses.replace(draft.desc, signatures=signatures))


@contextlib.contextmanager
def weights_alone(model: Any, team: Team | None, **changes: Any) -> Iterator[Draft | None]:
    """What `state_dict()` holds. The rest was not asked for, so no writer is to warn of it."""
    select: Pattern | None = changes.pop("select")
    view, adaptation = open_model(model), Adaptation(**changes)
    if select is None:  # on every rank, as the first does not have the layers of the other stages
        _refuse_codes(view, view.names_with_values())
    with captured(model, team, purpose="weights") as draft, contextlib.ExitStack() as stack:
        if draft:
            _refuse_codes(view, names := selected(view, draft, select))
            draft = adapted(view, draft, names, adaptation, stack)
        yield draft


def _refuse_codes(view: ModelView, names: list[str]) -> None:
    if coded := sorted(name for _, codes in codes_by_layer(view) for name in codes.intersection(names)):
        raise UnsupportedError(
            "these weights are quantized, and without the graph their integer codes would pass for weights:"
            + bullets(coded),
            features=["quantized weights"],
            hint="Export the float model that was quantized, or this one with its graph.",
        )
