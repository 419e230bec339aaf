"""A module from a descriptor and arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.editing import check_clip_groups, check_ties
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import EncodeError, MismatchError, UsageError, bullets, warn
from hubdesc.formats.native.assets import Assets, collect_assets
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.weights import Array, TensorSource, Weights
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import same


def draft_of(
    desc: ModuleDesc,
    weights: Mapping[str, Array],
    assets: Assets | None,
    registry: Registry | None,
    max_shard_size: int,
) -> Draft:
    if not isinstance(desc, ModuleDesc) or not isinstance(weights, Mapping):
        raise UsageError("pack takes a ModuleDesc, a mapping from name to array, and a path")
    if desc.optimizer or desc.optimizers or desc.state:
        hint = "Drop it with dataclasses.replace(desc, optimizer=None, optimizers={}, state={})."
        raise UsageError("the descriptor has a run's state, whose tensors pack cannot store", hint=hint)
    check_ties(desc)
    check_clip_groups({name: spec.clip for name, spec in desc.params.items()})
    sources = weights.sources() if isinstance(weights, Weights) else {n: _source(weights, n) for n in weights}
    layouts = {name: layout for name, layout in stored_tensors(desc).items() if name not in desc.ties}
    _check_fit(sources, layouts, desc.ties)
    if desc.signatures:
        warn("the descriptor has signatures, but pack stores no graph; Module.save(desc=) keeps a module's")
    return Draft(
        desc=desc,
        tensors={WEIGHTS: {name: sources[name] for name in layouts}},
        assets=collect_assets(assets),
        registry=registry,
        max_shard_size=max_shard_size,
    )


def _source(weights: Mapping[str, Array], name: str) -> TensorSource:
    array: object = weights[name]
    if not isinstance(array, np.ndarray | np.generic) or isinstance(array, np.ma.MaskedArray):
        raise UsageError(f"the weight {name!r} must be a NumPy array, not {type(array).__name__}")
    if array.dtype.name not in SAFETENSORS_CODES:
        raise EncodeError(f"the weight {name!r} cannot be stored: safetensors has no dtype {array.dtype}")
    return TensorSource(array.shape, array.dtype.name, functools.partial(_stored_form, weights, name))


def _stored_form(weights: Mapping[str, Array], name: str) -> Array:
    array = weights[name]
    return np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C")


def _check_fit(
    sources: Mapping[str, TensorSource],
    layouts: Mapping[str, tuple[tuple[int, ...], str]],
    ties: Mapping[str, str],
) -> None:
    unexpected, reasons = [], {}
    for name, source in sources.items():
        first = ties.get(name, name)
        if first not in layouts:
            unexpected.append(str(name))
        elif (source.shape, source.dtype) != layouts[first]:
            shape, dtype = layouts[first]
            reasons[name] = f"{source.dtype} {list(source.shape)} given, described as {dtype} {list(shape)}"
        elif first != name and first in sources and not same(source.read(), sources[first].read()):
            reasons[name] = f"tied to {first}, whose values differ"
    missing = [name for name in layouts if name not in sources]
    problems = dict.fromkeys(missing, "not given") | dict.fromkeys(unexpected, "not described") | reasons
    if problems:
        problem = "the weights do not fit the descriptor:" + bullets(problems)
        raise MismatchError(problem, missing=missing, unexpected=unexpected, mismatched=reasons)
