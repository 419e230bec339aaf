"""Weights that fit a model by name, shape and dtype, and would still make it compute something else."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from paddle.nn.quant.format import ConvertibleQuantedLayer, LinearDequanter, LinearQuanter

from hubdesc.descriptor.dtypes import Shape, is_floating, item_size, numpy_dtype
from hubdesc.descriptor.fused import fused_names, stored_fused
from hubdesc.descriptor.manifest import Division
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import MismatchError
from hubdesc.formats.contents import Contents
from hubdesc.formats.weights import Reader, Weights
from hubdesc.graph.quantized import coded_weights
from hubdesc.model.filling import Target, read_block
from hubdesc.model.fitting import Fit, refuse
from hubdesc.model.internals import Layer, is_from_jit_load
from hubdesc.model.models import ModelView
from hubdesc.model.naming import Adaptation
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.model.tensors import Array, in_runs
from hubdesc.model.torch_layout import linear_weights
from hubdesc.values.sameness import same

_SCALE = re.compile(r"(?P<weight>.*weight)(_scale(_inv)?|(?P<decoder>_quanter\._dequanter\._scales))")
_NAME_THE_LAYOUT = 'Pass layout="torch" to convert them, or layout="paddle" to take them as they are.'


def require_known_layout(contents: Contents, adaptation: Adaptation) -> None:
    if contents.desc.layout == "torch" and adaptation.layout is None:
        raise MismatchError(
            "these weights are PyTorch's, which stores the matrix of a Linear the other way round",
            file=contents.label,
            hint=_NAME_THE_LAYOUT,
        )


def require_shown_layout(fit: Fit, label: str) -> None:
    """A file need not say that it is PyTorch's. Leaving out what shows it would let the square ones pass."""
    naming = fit.naming
    if fit.adaptation.layout or not (fit.other_layouts or naming.excluded or naming.resizable):
        return
    turned, squares = [], []
    for name in linear_weights(fit.view) if naming.is_foreign else ():
        spec, own = fit.desc.params.get(naming.sources.get(name, name)), fit.view.layout(name)[0]
        if name in naming.derived or not spec or len(stored := spec.shape or ()) != 2:
            continue
        if stored[0] == stored[1]:
            squares += [name] * (name in fit.values)
        elif stored[0] == own[0]:  # Paddle's layout has the inputs first
            return
        elif stored[1] == own[0]:
            turned.append(name)
    if turned and squares:
        raise MismatchError(
            f"{turned[0]!r} is stored as PyTorch stores the matrix of a Linear, the other way round, "
            f"and a square one such as {squares[0]!r} would fit either way",
            file=label,
            hint=_NAME_THE_LAYOUT,
        )


def reject_disagreeing_ties(fit: Fit, targets: Mapping[str, Target], reader: Reader) -> None:
    """One tensor cannot take two values, nor two sets of attributes."""
    specs: dict[str, object] = {**fit.variables, **fit.params}
    for group in fit.tied_groups(fit.view.ties):
        ways = {(t.source, t.conversion): t for t in map(targets.get, group) if t is not None}
        distinct = list(ways.values())
        tied = f"{' and '.join(group)} are tied in the model"
        if any(specs.get(name) != specs.get(group[0]) for name in group):
            fit.reject(group, f"{tied}, but their stored attributes differ")
        elif not all(same(read_block(distinct[0], reader), read_block(t, reader)) for t in distinct[1:]):
            fit.reject(group, f"{tied}, but their stored values differ")
            fit.disagreeing.append(group)


def require_finite_casts(targets: Mapping[str, Target], weights: Weights, reader: Reader) -> None:
    reasons = {}
    for name, target in targets.items():
        if not target.conversion.dtype:
            continue
        dtype, stored = map(numpy_dtype, (target.conversion.dtype, weights.locations[target.source].dtype))
        may_overflow = dtype.itemsize < max(4, stored.itemsize)
        if may_overflow and (value := _first(target, reader, functools.partial(_overflow, dtype))):
            reasons[name] = f"{value:g} overflows {target.conversion.dtype}"
    hint = "Give these a wider type in the model, or pass them to exclude."
    refuse(reasons, "the cast would make finite values infinite", hint)


def _overflow(dtype: np.dtype[Any], values: Array) -> Any:
    return np.isfinite(values) & ~np.isfinite(values.astype(dtype))


def _first(target: Target, reader: Reader, are_wrong: Callable[[Array], Any]) -> float | None:
    """The first stored value that is wrong. They are judged in small runs, which takes no further memory."""
    with np.errstate(all="ignore"):
        for chunk in in_runs(read_block(target, reader), "K"):
            if (wrong := are_wrong(chunk)).any():
                return float(chunk[wrong][0])
    return None


def require_codes_in_place(
    contents: Contents, fit: Fit, targets: Mapping[str, Target], reader: Reader
) -> None:
    """A quantizer's integer codes go only into a model that decodes them, and nothing else goes there."""
    view, graph = fit.view, contents.graph()
    coded = coded_weights(graph, contents.desc) | _parted_from_scales(fit)
    refuse(
        dict.fromkeys(
            _undecoded(fit, coded), "stored as integer codes, which the model would take for weights"
        ),
        "these weights are quantized",
        "Restore the float model that was quantized, or "
        + ("run this one's own graph with to_layer()." if graph else "apply the scales with convert=."),
        contents.label,
    )
    reasons = {}
    for prefix, codes in codes_by_layer(view):
        names = [n for n in targets if n in codes and fit.naming.sources[n] not in coded]
        # Only a graph marks codes. Without one, they are trusted if they come with their scales.
        if names and graph is None:
            own = (name for name in view.names_with_values() if name.startswith(prefix))
            names = [] if view.with_tied(targets).issuperset(own) else names
        for name in names:
            if _first(targets[name], reader, lambda values: values != np.rint(values)) is not None:
                reasons[name] = "stored as float weights, which the model would take for integer codes"
    hint = "Restore into the float model and quantize that again, or pass them to exclude."
    refuse(reasons, "the model has these weights quantized", hint, contents.label)


def _parted_from_scales(fit: Fit) -> set[str]:
    """Without a graph, codes show by the scales that are stored beside them, and that the model lacks."""
    naming = fit.naming
    if not (naming.leaves_out or fit.report().unexpected):
        return set()
    stored, found = stored_tensors(fit.desc), set()
    names = {old: n for n in fit.view.names_with_values() if (old := naming.sources.get(n, "")) in stored}
    remade = {each.source for each in fit.converted.results.values() if each.is_new}
    for scale in stored.keys() - names.keys():
        match = _SCALE.fullmatch(scale)
        if match and (weight := match["weight"]) in names and weight not in remade:
            dtype = stored[weight][1]
            if match["decoder"]:  # `convert` takes the quantizer away once it has applied it
                is_coded = f"{weight}_quanter._quanter._scales" not in stored
            else:
                is_coded = item_size(dtype) == 1 and dtype != fit.view.layout(names[weight])[1]
            found.update([weight] * is_coded)
    return found


def _undecoded(fit: Fit, coded: set[str]) -> list[str]:
    """Also where a code's dtype keeps it out, since the model would then lack that weight."""
    if not coded:
        return []
    view = fit.view
    paired = [name for name in view.names_with_values() if fit.naming.sources.get(name) in coded]
    decoded = view.with_tied(_decoded(view))
    if not (paired or decoded or fit.values):  # no advice on names would help
        return sorted(coded)
    return [name for name in paired if name not in decoded and is_floating(view.layout(name)[1])]


def codes_by_layer(view: ModelView) -> Iterator[tuple[str, set[str]]]:
    """The prefix of each layer that is known to hold codes, and their names in the model."""
    for prefix, layer in view.layers_of(StoredLayer, ConvertibleQuantedLayer):
        if isinstance(layer, StoredLayer):
            keys = coded_weights(layer.current_graph(), layer.origin)
        else:  # `convert` takes the quantizer away once it has applied it
            quanters = {key: getattr(layer, name, None) for key, name in layer.weights_to_quanters()}
            decoders = {key: each for key, each in quanters.items() if _holds(each, LinearDequanter)}
            keys = {key for key, each in decoders.items() if not _holds(each, LinearQuanter)}
        yield prefix, view.with_tied(prefix + key for key in keys)


def _decoded(view: ModelView) -> set[str]:
    """The names of the model's tensors that it may take for codes."""
    if view.is_program:
        return set(view.names_with_values()) if "dequant" in str(view.model) else set()
    names = {name for _, codes in codes_by_layer(view) for name in codes}
    for prefix, layer in view.named_layers():
        if "dequant" in str(layer.program()) if is_from_jit_load(layer) else _holds(layer, LinearDequanter):
            names.update(prefix + key for key in layer.state_dict(include_sublayers=False))
    return names


def _holds(layer: Layer | None, cls: type) -> bool:
    return layer is not None and any(isinstance(inner, cls) for inner in layer.sublayers())


def require_same_order(saved: Division | None, fit: Fit) -> None:
    """A layer that splits its slice of the columns, as into query, key and value, gives them an order."""
    changed = cut_otherwise(saved, fit)
    # For PyTorch's weights that argument speaks of the transposition.
    if not changed or fit.adaptation.layout == fit.desc.layout == "paddle":
        return
    parts, stored = fit.view.share.parts, set(stored_fused(fit.desc, saved))
    own = set(fused_names({n: p.cut for n, p in parts.items()}, {n: p.shape for n, p in parts.items()}))
    degrees = {
        name: f"{max(then)} when saved, {max(now)} here"
        for name, (then, now) in changed.items()
        if name in own or fit.naming.sources[name] in stored
    }
    as_they_are = 'If they are laid out head by head, layout="paddle" takes them as they are. Otherwise '
    refuse(
        degrees,
        "these look like fused weights, such as query, key and value in one, which another "
        "tensor-parallel degree would take in the wrong order",
        (as_they_are if fit.desc.layout == "paddle" else "You can ")
        + "restore at the saved degree, or pass them to exclude and set them from module.weights.",
    )


def cut_otherwise(saved: Division | None, fit: Fit) -> dict[str, tuple[Shape, Shape]]:
    """The grids, then and now, of the tensors that tensor-parallel layers slice in another way."""
    cuts, parts, found = saved.cuts if saved else {}, fit.view.share.parts, {}
    for name in fit.values if cuts or parts else ():
        source, axes = fit.naming.sources[name], fit.view.tensor(name).ndim
        then, now = (
            cut.grid if cut and cut.by_layer and len(cut.grid) == axes else (1,) * axes
            for cut in (cuts.get(source), parts.get(name))
        )
        if then != now:
            found[name] = then, now
    return found
