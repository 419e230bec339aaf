"""A quantizer's integer codes go only into a model that decodes them."""

from __future__ import annotations

from paddle.nn.quant.format import LinearDequanter

from hubdesc.descriptor.report import grouped
from hubdesc.errors import MismatchError, bullets
from hubdesc.formats.contents import Contents
from hubdesc.graph.quantized import coded_weights
from hubdesc.model.filling import layout_of
from hubdesc.model.fitting import Fit, is_floating
from hubdesc.model.internals import Layer
from hubdesc.model.internals.compiled import is_from_jit_load
from hubdesc.model.models import ModelView
from hubdesc.model.stored_layer import StoredLayer


def require_no_codes(contents: Contents, fit: Fit) -> None:
    """Also where a code's dtype keeps it out, since the model would then lack that weight."""
    coded, view = coded_weights(contents.graph(), contents.desc), fit.view
    if not coded:
        return
    paired = [name for name in view.names_with_values() if fit.naming.sources.get(name) in coded]
    decoded = view.with_tied(_decoded(view))
    names = [n for n in paired if n not in decoded and is_floating(layout_of(view.tensor(n))[1])]
    if not (paired or decoded or fit.values):  # no advice on names would help
        names = sorted(coded)
    if names:
        reasons = dict.fromkeys(names, "stored as integer codes, which the model would take for weights")
        raise MismatchError(
            "these weights are quantized, so the model was not changed:" + bullets(grouped(reasons)),
            file=contents.label,
            mismatched=reasons,
            hint="Restore the float model that was quantized, or run this one's own graph with to_layer().",
        )


def _decoded(view: ModelView) -> set[str]:
    """The names of the model's tensors that it may take for codes."""
    if view.is_program:
        return set(view.names_with_values()) if "dequant" in str(view.model) else set()
    names: set[str] = set()
    for prefix, layer in view.named_layers():
        if isinstance(layer, StoredLayer):
            names.update(prefix + name for name in coded_weights(layer.current_graph(), layer.origin))
        elif _decodes(layer):
            names.update(prefix + key for key in layer.state_dict(include_sublayers=False))
    return names


def _decodes(layer: Layer) -> bool:
    if is_from_jit_load(layer):
        return "dequant" in str(layer.program())
    return any(isinstance(inner, LinearDequanter) for inner in layer.sublayers())
