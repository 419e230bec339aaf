"""Writing a loaded model, of any format, in hubdesc's."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.editing import check_clip_groups, check_ties
from hubdesc.descriptor.manifest import OPTIMIZER_STATE, STATE_TENSORS, WEIGHTS, FileEntry, Role
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import ChecksumError, MismatchError, UsageError, bullets
from hubdesc.formats.contents import Contents
from hubdesc.formats.native import layout
from hubdesc.formats.native.assets import Assets, collect_assets
from hubdesc.formats.native.writing import Draft, put, write_module
from hubdesc.store import progress, system
from hubdesc.store.files import digest_of
from hubdesc.store.layout import is_clutter
from hubdesc.store.locations import Place
from hubdesc.store.trees import Nearby
from hubdesc.values.sameness import same


def convert(
    contents: Contents,
    place: Place,
    desc: ModuleDesc | None,
    assets: Assets | None,
    max_shard_size: int | None,
    overwrite: bool,
) -> None:
    contents.require_whole()
    for path, problem in contents.caveats.damaged.items():
        hint = (
            "Fetch or save it again. To convert the weights without it, move it away, or export them first."
        )
        raise ChecksumError(problem, file=contents.name_of(path), changed=[path], hint=hint)
    desc = contents.desc if desc is None else _fitting(desc, contents.desc)
    wire_form.refuse_rewriting(desc)
    contents.insist_on_digests()
    contents.require_intact()
    carried = contents.carried()
    files = collect_assets(
        assets, carried.files, [] if is_in_place(contents, place) else _left(contents, carried)
    )
    signature = contents.signature()
    shards = contents.manifest if max_shard_size is None and not contents.base else None
    if shards and desc == contents.desc and files == carried.files:
        write_module(place, functools.partial(_stage_copy, contents, shards.files, signature), overwrite)
    else:
        draft = _draft(contents, desc, files, signature)
        if max_shard_size is not None:
            draft = dataclasses.replace(draft, max_shard_size=max_shard_size)

        def copy_shards(folder: Path, role: Role) -> Sequence[FileEntry]:
            return _copy(contents, shards.of(role) if shards and role in draft.tensors else (), folder)

        draft.write(place, overwrite, copy_shards if shards else None)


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
    return place.label == contents.label or system.resolved(place.path or Path()) == system.resolved(
        contents.tree.root
    )


def _fitting(desc: ModuleDesc, stored: ModuleDesc) -> ModuleDesc:
    """Attributes and metadata may change, and a run's state may go. The files must stay what they are."""
    if not isinstance(desc, ModuleDesc):
        raise UsageError(f"desc must be a ModuleDesc, not {type(desc).__name__}")
    check_ties(desc)
    check_clip_groups({name: spec.clip for name, spec in desc.params.items()})
    old, new = stored_tensors(stored), stored_tensors(desc)
    problems = {n: "it differs in name, shape or dtype" for n in old | new if old.get(n) != new.get(n)}
    problems |= {n: "it is tied otherwise" for n, _ in desc.ties.items() ^ stored.ties.items()}
    problems |= {
        n: "the graph has no such signature" for n, _ in desc.signatures.items() - stored.signatures.items()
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


def _draft(
    contents: Contents, desc: ModuleDesc, assets: Mapping[str, Path], signature: bytes | None
) -> Draft:
    tensors = {WEIGHTS: contents.weights.sources(skipped=desc.ties)}
    if desc.optimizer or desc.optimizers:
        tensors[OPTIMIZER_STATE] = contents.optimizer_state.sources()
    if desc.state:
        tensors[STATE_TENSORS] = contents.state_tensors.sources()
    return Draft(
        desc=desc,
        tensors=tensors,
        assets=assets,
        graph=contents.graph(),
        division=contents.manifest.division if contents.manifest else None,
        signature=None if signature is None else (contents.digest, signature),
        registry=contents.options.registry,
        max_bytes=contents.options.max_bytes,
    )


def _stage_copy(
    contents: Contents, files: Sequence[FileEntry], signature: bytes | None, folder: Path
) -> Sequence[FileEntry]:
    """The same bytes, and so the same digest."""
    for name, content in ((layout.DESCRIPTOR, contents.descriptor_bytes), (layout.SIGNATURE, signature)):
        if content is not None:
            put(folder / name, content)
    return _copy(contents, files, folder)


def _copy(contents: Contents, files: Sequence[FileEntry], folder: Path) -> Sequence[FileEntry]:
    progress.begin("Copying", sum(entry.size for entry in files))
    for entry in files:
        put(folder / entry.path, contents.tree.fetch(entry.path, entry))
        if digest_of(folder / entry.path) != entry.digest:
            problem = "the file has changed: its digest does not match"
            raise ChecksumError(problem, file=contents.name_of(entry.path), changed=[entry.path])
    return files
