"""A model in files that other tools read. The suffix of the name chooses one of the `_WRITERS`."""

from __future__ import annotations

from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from hubdesc.descriptor.fused import stored_fused
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.merged import MERGED, merge_flags
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec
from hubdesc.errors import UnsupportedError, UsageError, bullets, warn
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.assets import Assets, collect_assets
from hubdesc.formats.native.drafting import assets_along
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.pickled.writing import write_state_dict
from hubdesc.formats.tensor_files.file_formats import FORMAT, NUMPY, TORCH
from hubdesc.graph.quantized import coded_weights
from hubdesc.store import progress
from hubdesc.store.files import naming
from hubdesc.store.locations import Place

_PDPARAMS, _SAFETENSORS = ".pdparams", ".safetensors"
# `paddle.load` would take the first for bfloat16, and cannot make tensors of the others.
_NOT_IN_PDPARAMS = ("uint16", "uint32", "uint64", "float8")

# It refuses what its files would misstate, writes them, and warns of what they cannot hold.
# The draft has a tied weight under each of its names.
Writer = Callable[[Draft, Place, bool], None]


def export(contents: Contents, place: Place, overwrite: bool, assets: Assets | None = None) -> None:
    write = writer_for(place)
    contents.require_whole()
    contents.require_undamaged()
    if writes_a_graph(place):
        files = assets_along(contents, contents.carried(), place.parent(), assets)
    else:
        files = collect_assets(assets, {n: contents.tree.fetch(path) for n, path in contents.assets.items()})
    draft = Draft(
        desc=contents.desc,
        tensors={WEIGHTS: contents.weights.sources()},
        assets=files,
        graph=contents.graph(),
        division=contents.manifest.division if contents.manifest else None,
    )
    with naming(contents.label):
        write(draft, place, overwrite)


def writes_a_graph(place: Place) -> bool:
    return writer_for(place) in _GRAPH_WRITERS.values()


def writer_for(place: Place) -> Writer:
    for suffix, write in _WRITERS.items():
        if place.label.lower().endswith(suffix):
            return write
    raise UsageError(
        f"the name must end in {' or '.join(_WRITERS)}",
        file=place.label,
        hint="To write hubdesc's own format, use Module.save or hubdesc convert.",
    )


def _write_pdparams(draft: Draft, place: Place, overwrite: bool) -> None:
    desc, tensors = draft.desc, draft.tensors[WEIGHTS]
    _require_self_sufficient(draft)
    if desc.layout == "torch":
        raise UnsupportedError(
            f"these weights are in PyTorch's layout, which a {_PDPARAMS} file cannot record, so Paddle would "
            "take the matrix of each Linear untransposed",
            features=["PyTorch's layout"],
            hint='Restore them into the model\'s class with layout="torch", and paddle.save its '
            f"state_dict(). A {_SAFETENSORS} file keeps the layout.",
        )
    if refused := {name: t.dtype for name, t in tensors.items() if t.dtype.startswith(_NOT_IN_PDPARAMS)}:
        raise UnsupportedError(
            f"Paddle would not read these dtypes back from a {_PDPARAMS} file:" + bullets(refused),
            features=dict.fromkeys(refused.values()),
            hint=f"Export to {_SAFETENSORS}.",
        )
    firsts = {name: desc.ties.get(name, name) for name in tensors}
    names = {name: desc.internal_names.get(first, first) for name, first in firsts.items()}
    plain = {name: value for name, value in _plain_state(desc).items() if _is_built_in(value)}

    def fill(path: Path) -> None:
        progress.begin("Writing", draft.size)
        with path.open("xb") as file:
            write_state_dict(file, tensors, names, plain)

    place.write_file(fill, overwrite)
    _warn_of_the_rest(draft, place, _PDPARAMS, plain_kept=plain, keeps_ties=True)


def _write_safetensors(draft: Draft, place: Place, overwrite: bool) -> None:
    """PaddleNLP reads only the format "np", in which uint16 stands for bfloat16."""
    _require_self_sufficient(draft)
    tensors, is_torch = draft.tensors[WEIGHTS], draft.desc.layout == "torch"
    is_misleading = not is_torch and any(tensor.dtype == "uint16" for tensor in tensors.values())

    def fill(path: Path) -> None:
        progress.begin("Writing", draft.size)
        shards.write_shard(path, tensors, None if is_misleading else {FORMAT: TORCH if is_torch else NUMPY})

    place.write_file(fill, overwrite)
    _warn_of_the_rest(draft, place, _SAFETENSORS, plain_kept=(), keeps_ties=False)


def _write_pdmodel(draft: Draft, place: Place, overwrite: bool) -> None:
    from hubdesc.formats.pdmodel import write_pdmodel

    write_pdmodel(draft, place, overwrite)


def _write_onnx(draft: Draft, place: Place, overwrite: bool) -> None:
    from hubdesc.formats.onnx_files import write_onnx

    write_onnx(draft, place, overwrite)


_GRAPH_WRITERS: dict[str, Writer] = {".pdmodel": _write_pdmodel, ".onnx": _write_onnx}
_WRITERS: dict[str, Writer] = {**_GRAPH_WRITERS, _PDPARAMS: _write_pdparams, _SAFETENSORS: _write_safetensors}


def _plain_state(desc: ModuleDesc) -> dict[str, Any]:
    """LoRA's flags are no keys of a state dict."""
    flags = {prefix + MERGED for prefix in merge_flags(desc)}
    return {name: value for name, value in desc.plain_state.items() if name not in flags}


def _is_built_in(value: Any) -> bool:
    """Whether a pickle holds it without naming a class."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_built_in, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _warn_of_the_rest(
    draft: Draft, place: Place, suffix: str, plain_kept: Container[str], keeps_ties: bool
) -> None:
    desc = draft.desc
    plain = [name for name in _plain_state(desc) if name not in plain_kept]
    parts = {
        f"the plain values of state_dict(): {', '.join(plain)}": plain,
        "the training attributes: what is frozen, learning rates, regularizers and clips": any(
            map(_has_settings, set(desc.params.values()))
        ),
        "the graph and its entry points": desc.signatures,
        "the optimizer": desc.optimizer or desc.optimizers,
        "the training state": desc.state,
        "the assets": draft.assets,
        "info and extra_info": desc.info or desc.extra_info,
        "the ties: each tied name has a copy of its own": desc.ties and not keeps_ties,
    }
    if lost := [part for part, is_there in parts.items() if is_there]:
        warn(f"a {suffix} file holds the weights alone, so {place.label!r} lacks:" + bullets(lost))


def _has_settings(spec: ParamSpec) -> bool:
    is_usual = spec.trainable and spec.need_clip and spec.learning_rate == 1
    return not is_usual or bool(spec.regularizer or spec.clip or spec.optimize_attr or spec.use_global_stats)


def _require_self_sufficient(draft: Draft) -> None:
    """Some weights mean something else without what their module records of them."""
    if coded := coded_weights(draft.graph, draft.desc):
        raise UnsupportedError(
            "these weights are quantized, and without the graph their integer codes would pass for weights:"
            + bullets(sorted(coded)),
            features=["quantized weights"],
            hint="Export the float model that was quantized. Module.save and hubdesc convert keep the graph.",
        )
    if fused := stored_fused(draft.desc, draft.division):
        raise UnsupportedError(
            "these look like fused weights, and the file could not say that they are joined rank by rank:"
            + bullets(fused),
            features=["fused slices"],
            hint="Put the arrays of module.weights into the plain model's order, unless they are laid out "
            "head by head, give them to hubdesc.pack, and export that.",
        )
    if merged := [prefix + "*" for prefix, is_merged in merge_flags(draft.desc).items() if is_merged]:
        raise UnsupportedError(
            "these LoRA layers were saved merged, so a reader of the file would add their adapters twice:"
            + bullets(merged),
            features=["merged LoRA weights"],
            hint="Restore the module into the unmerged model, or into the base class with exclude= for the "
            "adapters, and save that.",
        )
