"""A module's weights alone, in a file that other tools read."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hubdesc.descriptor.merged import MERGED, merge_flags
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec
from hubdesc.errors import UnsupportedError, UsageError, bullets, warn
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents
from hubdesc.formats.meaning import require_self_sufficient
from hubdesc.formats.pickled.writing import write_state_dict
from hubdesc.formats.tensor_files.file_formats import FORMAT, NUMPY, TORCH
from hubdesc.formats.weights import TensorSource
from hubdesc.graph.quantized import coded_weights
from hubdesc.store import progress
from hubdesc.store.locations import Location, Place, StorageOptions

_PDPARAMS, _SAFETENSORS = ".pdparams", ".safetensors"
# `paddle.load` would take the first for bfloat16, and cannot make tensors of the others.
_NOT_IN_PDPARAMS = ("uint16", "uint32", "uint64", "float8")


def export(
    contents: Contents, path: Location, overwrite: bool, storage_options: StorageOptions = None
) -> None:
    """The suffix chooses the format. A warning lists what the module has and the file cannot hold."""
    place = Place.of(path, storage_options)
    suffix = next((each for each in (_PDPARAMS, _SAFETENSORS) if place.label.lower().endswith(each)), None)
    if suffix is None:
        raise UsageError(
            f"the name must end in {_PDPARAMS} or {_SAFETENSORS}",
            file=place.label,
            hint="To write hubdesc's own format, use Module.save or hubdesc convert.",
        )
    contents.require_whole()
    # These formats have no digests, so damage that got into one would never show again.
    contents.insist_on_digests()
    contents.require_intact()
    _require_true_weights(contents)
    require_self_sufficient(contents)
    tensors = contents.weights.sources()
    if suffix == _PDPARAMS:
        _require_paddles_layout(contents)
        _require_paddles_dtypes(tensors)
    lost = _lost(contents, suffix)

    def fill(file: Path) -> None:
        progress.begin("Writing", sum(tensor.size for tensor in tensors.values()))
        (_write_pdparams if suffix == _PDPARAMS else _write_safetensors)(file, contents.desc, tensors)

    place.write_file(fill, overwrite)
    if lost:
        warn(f"a {suffix} file holds the weights alone, so {place.label!r} lacks:" + bullets(lost))


def _require_true_weights(contents: Contents) -> None:
    if coded := coded_weights(contents.graph(), contents.desc):
        raise UnsupportedError(
            "these weights are quantized, and without the graph their integer codes would pass for weights:"
            + bullets(sorted(coded)),
            file=contents.label,
            features=["quantized weights"],
            hint="Export the float model that was quantized. Module.save and hubdesc convert keep the graph.",
        )


def _require_paddles_layout(contents: Contents) -> None:
    if contents.desc.layout == "torch":
        raise UnsupportedError(
            f"these weights are in PyTorch's layout, which a {_PDPARAMS} file cannot record, so Paddle would "
            "take the matrix of each Linear untransposed",
            file=contents.label,
            features=["PyTorch's layout"],
            hint='Restore them into the model\'s class with layout="torch", and paddle.save its '
            f"state_dict(). A {_SAFETENSORS} file keeps the layout.",
        )


def _require_paddles_dtypes(tensors: Mapping[str, TensorSource]) -> None:
    refused = {name: t.dtype for name, t in tensors.items() if t.dtype.startswith(_NOT_IN_PDPARAMS)}
    if refused:
        raise UnsupportedError(
            f"Paddle would not read these dtypes back from a {_PDPARAMS} file:" + bullets(refused),
            features=dict.fromkeys(refused.values()),
            hint=f"Export to {_SAFETENSORS}.",
        )


def _write_pdparams(path: Path, desc: ModuleDesc, tensors: Mapping[str, TensorSource]) -> None:
    firsts = {name: desc.ties.get(name, name) for name in tensors}
    names = {name: desc.internal_names.get(first, first) for name, first in firsts.items()}
    plain = {name: value for name, value in _plain_state(desc).items() if _is_built_in(value)}
    with path.open("xb") as file:
        write_state_dict(file, tensors, names, plain)


def _plain_state(desc: ModuleDesc) -> dict[str, Any]:
    """LoRA's flags are no keys of a state dict."""
    flags = {prefix + MERGED for prefix in merge_flags(desc)}
    return {name: value for name, value in desc.plain_state.items() if name not in flags}


def _is_built_in(value: Any) -> bool:
    """Whether a pickle holds it without naming a class."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_built_in, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _write_safetensors(path: Path, desc: ModuleDesc, tensors: Mapping[str, TensorSource]) -> None:
    """PaddleNLP reads only the format "np", in which uint16 stands for bfloat16."""
    metadata = {FORMAT: TORCH if desc.layout == "torch" else NUMPY}
    is_misleading = desc.layout != "torch" and any(tensor.dtype == "uint16" for tensor in tensors.values())
    shards.write_shard(path, tensors, None if is_misleading else metadata)


def _lost(contents: Contents, suffix: str) -> list[str]:
    desc = contents.desc
    plain = [n for n, value in _plain_state(desc).items() if suffix != _PDPARAMS or not _is_built_in(value)]
    parts = {
        f"the plain values of state_dict(): {', '.join(plain)}": plain,
        "the training attributes: what is frozen, learning rates, regularizers and clips": any(
            map(_has_settings, set(desc.params.values()))
        ),
        "the graph and its signatures": desc.signatures,
        "the optimizer": desc.optimizer or desc.optimizers,
        "the training state": desc.state,
        "the assets": contents.assets,
        "info and extra_info": desc.info or desc.extra_info,
        "the ties: each tied name has a copy of its own": desc.ties and suffix == _SAFETENSORS,
    }
    return [part for part, is_there in parts.items() if is_there]


def _has_settings(spec: ParamSpec) -> bool:
    is_usual = spec.trainable and spec.need_clip and spec.learning_rate == 1
    return not is_usual or bool(spec.regularizer or spec.clip or spec.optimize_attr or spec.use_global_stats)
