"""What is to be written when no live model is saved: arrays, a loaded module, or an edit's assets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.editing import check_clip_groups, check_ties
from hubdesc.descriptor.manifest import (
    ASSETS,
    OPTIMIZER_STATE,
    ROLES,
    STATE_TENSORS,
    WEIGHTS,
    Manifest,
    Role,
)
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import EncodeError, MismatchError, StorageError, UsageError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.assets import Assets, collect_assets
from hubdesc.formats.native.writing import Draft, ReusedShard, put_group
from hubdesc.formats.shards import MAX_SHARD_SIZE
from hubdesc.formats.weights import Array, TensorSource, Weights
from hubdesc.store import system
from hubdesc.store.layout import is_clutter
from hubdesc.store.locations import Place
from hubdesc.store.trees import Nearby
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import same


def draft_of_arrays(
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
    _check_whole(desc)
    sources = weights.sources() if isinstance(weights, Weights) else {n: _source(weights, n) for n in weights}
    layouts = {name: layout for name, layout in stored_tensors(desc).items() if name not in desc.ties}
    _check_fit(sources, layouts, desc.ties)
    if desc.signatures:
        warn("the descriptor has entry points, but pack stores no graph; Module.save(desc=) keeps a module's")
    return Draft(
        desc=desc,
        tensors={WEIGHTS: {name: sources[name] for name in layouts}},
        assets=collect_assets(assets),
        registry=registry,
        max_shard_size=max_shard_size,
    ).checked()


def _check_whole(desc: ModuleDesc) -> None:
    check_ties(desc)
    check_clip_groups({name: spec.clip for name, spec in desc.params.items()})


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


def draft_of_module(
    contents: Contents,
    place: Place,
    desc: ModuleDesc | None,
    assets: Assets | None,
    max_shard_size: int | None,
) -> Draft:
    """Of a loaded model in any format. One in hubdesc's keeps its shards, and if unchanged all its bytes."""
    contents.require_whole()
    contents.require_readable()
    desc = contents.desc if desc is None else _fitting(desc, contents.desc)
    wire_form.refuse_rewriting(desc)
    contents.require_undamaged()
    carried = contents.carried()
    files = assets_along(contents, carried, place, assets)
    signature = contents.signature()
    draft = Draft(
        desc=desc,
        tensors={},
        signature=None if signature is None else (contents.digest, signature),
        registry=contents.options.registry,
        max_shard_size=MAX_SHARD_SIZE if max_shard_size is None else max_shard_size,
        max_bytes=contents.options.max_bytes,
    )
    kept = contents.manifest if max_shard_size is None and not contents.base else None
    if kept and desc == contents.desc and files == carried.files:
        return dataclasses.replace(
            draft, shards=_reused(contents, kept, ROLES), descriptor=contents.descriptor_bytes
        )
    tensors = {WEIGHTS: contents.weights.sources(skipped=desc.ties)}
    if desc.optimizer or desc.optimizers:
        tensors[OPTIMIZER_STATE] = contents.optimizer_state.sources()
    if desc.state:
        tensors[STATE_TENSORS] = contents.state_tensors.sources()
    return dataclasses.replace(
        draft,
        tensors=tensors,
        shards=_reused(contents, kept, tensors) if kept else None,
        assets=files,
        graph=contents.graph(),
        division=contents.manifest.division if contents.manifest else None,
    ).checked()


def assets_along(contents: Contents, carried: Nearby, place: Place, assets: Assets | None) -> dict[str, Path]:
    """Those that are written to the folder at `place`. It warns of the files that stay behind."""
    left = [] if is_in_place(contents, place) else _left(contents, carried)
    return collect_assets(assets, carried.files, left)


def _reused(contents: Contents, manifest: Manifest, roles: Iterable[Role]) -> list[ReusedShard]:
    return [ReusedShard(role, contents, entry) for role in roles for entry in manifest.of(role)]


def _left(contents: Contents, carried: Nearby) -> list[str]:
    """With hidden files and other models', which `carried` does not name."""
    top = contents.top
    folders = tuple(path for path in carried.others if path.endswith("/"))
    extra = [
        top + path
        for path in contents.extra_files()
        if path not in contents.nearby.files and not is_clutter(path)
    ]
    return list(dict.fromkeys([*carried.others, *(path for path in extra if not path.startswith(folders))]))


def is_in_place(contents: Contents, place: Place) -> bool:
    if place.label == contents.label:
        return True
    return place.path is not None and system.resolved(place.path) == system.resolved(contents.tree.root)


def _fitting(desc: ModuleDesc, stored: ModuleDesc) -> ModuleDesc:
    """Attributes and metadata may change, and a run's state may go. The files must stay what they are."""
    if not isinstance(desc, ModuleDesc):
        raise UsageError(f"desc must be a ModuleDesc, not {type(desc).__name__}")
    _check_whole(desc)
    old, new = stored_tensors(stored), stored_tensors(desc)
    problems = {n: "it differs in name, shape or dtype" for n in old | new if old.get(n) != new.get(n)}
    problems |= {n: "it is tied otherwise" for n, _ in desc.ties.items() ^ stored.ties.items()}
    problems |= {
        n: "the graph has no such entry point" for n, _ in desc.signatures.items() - stored.signatures.items()
    }
    problems |= {
        name: "it may be kept or dropped, but not changed"
        for name in ("optimizer", "optimizers", "state")
        if getattr(desc, name) and not same(getattr(desc, name), getattr(stored, name))
    }
    if stored.layout == "torch" and desc.layout != "torch":
        problems["layout"] = "the weights are in PyTorch's layout, and stay so"
    if problems:
        hint = "Start from module.desc, or give new weights to hubdesc.pack."
        problem = "the descriptor does not fit the module's files:" + bullets(problems)
        raise MismatchError(problem, mismatched=problems, hint=hint)
    return desc


def with_assets(contents: Contents, manifest: Manifest | None, assets: Assets, folder: Path) -> Manifest:
    """Lays all the assets out anew in `folder`, since their own folder is named for them all."""
    if manifest is None:
        raise UsageError("a descriptor by itself has no assets", hint="Give the module.")
    if contents.manifest is None or manifest.assets != contents.manifest.assets:
        raise StorageError("another writer has just changed the assets", hint="Edit the module again.")
    files = collect_assets(assets, contents.assets)
    kept = {name: path for name, path in files.items() if isinstance(path, str)}
    contents.require_intact(kept.values())
    sources = {
        name: contents.tree.fetch(file) if isinstance(file, str) else file for name, file in files.items()
    }
    return dataclasses.replace(manifest, assets=put_group(folder, ASSETS, sources))


def place_to_change(place: Place, contents: Contents) -> Place:
    """A location opens the one module that lies below it, too."""
    inner = contents.label.removeprefix(place.label).strip("/")
    return place.child(inner) if inner and not contents.tree.is_archive else place
