"""One module from the parts of all ranks.

The first rank saves as a single process does, from a draft of the whole model. The others serve it: they
send their pieces of a tensor when it is read, and write shards beside it.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from hubdesc.capturing import capture
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.dtypes import item_size
from hubdesc.descriptor.manifest import (
    OPTIMIZER_STATE,
    STATE_TENSORS,
    TENSOR_ROLES,
    WEIGHTS,
    Division,
    FileEntry,
    Role,
)
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import EncodeError, UnsupportedError, UsageError, bullets
from hubdesc.formats.native.increments import link_if_same
from hubdesc.formats.native.writing import Draft, Tensors, name_shard, stage_shard
from hubdesc.formats.shards import tensor_digest
from hubdesc.formats.weights import Array, TensorSource
from hubdesc.model.clips.internals import parameters_of
from hubdesc.model.models import open_model
from hubdesc.model.parts import Part, Share
from hubdesc.model.sources import PartSource
from hubdesc.ranks import entries
from hubdesc.ranks.finding import held_elsewhere
from hubdesc.ranks.merging import merge
from hubdesc.ranks.relay import Spread, relay
from hubdesc.ranks.team import Team
from hubdesc.train.optimizers.resume import by_name
from hubdesc.values.limits import PROTOBUF_MAX_BYTES

_SMALLEST_SHARD = 2**22
_ROLES = {role.stem: role for role in TENSOR_ROLES}


def save_together(team: Team, model: Any, write: Callable[[Draft], None], **arguments: Any) -> None:
    """Call it in `team.together`, with the arguments of `capture`. Only the first rank calls `write`."""
    view = open_model(model, added=False)
    if arguments.get("trace") and view.share.is_partial:
        raise UnsupportedError(
            "the graph of a model that is spread over several ranks cannot be stored",
            hint="Save without input_spec, restore into the plain model, and save that with it.",
        )
    is_divided = any(held_elsewhere(view, arguments.get("optimizer"), team).values())
    if any(team.exchange(is_divided)):  # by means that left no other trace
        team.partial = team.partial or "a sharded optimizer"
    if not team.is_first:
        wanted = ("state", "registry", "max_bytes", *["optimizer"] * bool(team.partial))
        arguments = {name: value for name, value in arguments.items() if name in wanted}
    if team.partial:
        arguments["optimizer"] = _with_parameters(arguments.get("optimizer"))
    joint = _Joint(team, capture(model, **arguments))
    if team.is_first:
        write(joint.draft(view.share))
        team.exchange()
    else:
        joint.serve()


def _with_parameters(optimizer: Any) -> Any:
    """Sharding may leave a rank's optimizer with none."""
    kept = {name: each for name, each in by_name(optimizer).items() if parameters_of(each)}
    return kept if isinstance(optimizer, Mapping) else kept.get(None)


class _Joint:
    def __init__(self, team: Team, own: Draft) -> None:
        self._team, self._own = team, own
        offers = team.exchange(_offer(own))
        self._descs = [offer["desc"] for offer in offers]
        states = [_read_desc(offer["state"]).state for offer in offers]
        self._state, keys = entries.joined(states, [offer["digests"] for offer in offers])
        self._tensors: dict[Role, dict[str, Spread]] = {}
        for role in TENSOR_ROLES:
            tables = [offer[role.stem + " parts"] for offer in offers]
            sources = dict(own.tensors[role])
            if role is STATE_TENSORS:
                tables = [{new[k]: v for k, v in t.items()} for t, new in zip(tables, keys, strict=True)]
                sources = {keys[team.rank][key]: source for key, source in sources.items()}
            self._tensors[role] = _spreads(
                tables if team.partial or role is STATE_TENSORS else tables[:1], sources
            )

    def draft(self, share: Share) -> Draft:
        own, desc, division = self._own, self._own.desc, None
        if self._team.partial:
            descs = [desc, *map(_read_desc, self._descs[1:])]
            desc = merge(descs, share.pipelined, self._tensors[OPTIMIZER_STATE])
            parts = {name: next(iter(t.pieces.values())) for name, t in self._tensors[WEIGHTS].items()}
            cuts = {name: p.cut for name, p in parts.items() if max(p.grid, default=1) > 1}
            division = Division(self._team.size, share.stages, cuts)
        tensors = {
            role: {
                name: TensorSource(tensor.shape, tensor.dtype, functools.partial(self._read, role, name))
                for name, tensor in table.items()
                if role is not WEIGHTS or name not in desc.ties
            }
            for role, table in self._tensors.items()
        }
        limit = own.max_shard_size
        if self._team.partial:  # enough shards for all to have one
            total = sum(tensor.size for table in tensors.values() for tensor in table.values())
            limit = min(limit, max(_SMALLEST_SHARD, total // self._team.size))
        return dataclasses.replace(
            own,
            desc=dataclasses.replace(desc, state=self._state),
            tensors=tensors,
            division=division,
            max_shard_size=limit,
            shard_writer=self._write_shards,
        )

    def serve(self) -> None:
        """Carry out the first rank's orders, until it has no more."""
        while order := self._team.exchange()[0]:
            if "read" in order:
                relay(self._team, self._tensors[_ROLES[order["role"]]][order["read"]], 0)
            else:
                self._write_own_shards(**order)

    def _read(self, role: Role, name: str) -> Array:
        self._team.exchange({"role": role.stem, "read": name})
        return cast("Array", relay(self._team, self._tensors[role][name], 0))

    def _write_shards(
        self, folder: Path, role: Role, shards: Sequence[Tensors], previous: Path | None
    ) -> list[FileEntry]:
        if not shards:
            return []
        # In the order in which a shard holds them.
        names = [sorted(shard, key=lambda name: -item_size(shard[name].dtype)) for shard in shards]
        order: dict[str, Any] = {
            "role": role.stem,
            "folder": str(folder),
            "shards": names,
            "previous": previous and str(previous),
        }
        self._team.exchange(order)
        with self._team.telling():  # before the folder is taken from under them
            reports = self._write_own_shards(**order)
        written = []
        for writer, path, size, digest in reports:
            entry = FileEntry(path, size, bytes.fromhex(digest))
            written.append(name_shard(folder / f"rank-{writer}" / path, folder, entry))
        for rank in range(self._team.size):
            with contextlib.suppress(OSError):
                (folder / f"rank-{rank}").rmdir()
        return written

    def _write_own_shards(
        self, role: str, folder: str, shards: list[list[str]], previous: str | None
    ) -> list[Any]:
        """The ranks that can see the first one's folder take a shard each, round after round."""
        team, desk = self._team, Path(folder, f"rank-{self._team.rank}")
        if team.is_first:
            desk.mkdir()
        elif team.partial:  # otherwise the first has it all, and writing costs less than sending
            with contextlib.suppress(OSError):
                desk.mkdir()
        writers = [rank for rank, can in enumerate(team.exchange(desk.is_dir())) if can]
        written: list[Any] = []
        for start in range(0, len(shards), len(writers)):
            own = self._write_round(_ROLES[role], desk, dict(zip(writers, shards[start:], strict=False)))
            if own and previous:
                link_if_same(Path(previous), desk, own)
            written += filter(None, team.exchange(own and [team.rank, own.path, own.size, own.digest.hex()]))
        return written

    def _write_round(self, role: Role, desk: Path, shards: Mapping[int, list[str]]) -> FileEntry | None:
        """At each turn every writer gets one tensor, and then they all write theirs at once."""
        tensors, rank = self._tensors[role], self._team.rank
        turns = itertools.zip_longest(*shards.values())

        def take(turn: Sequence[str | None]) -> Any:
            names = zip(shards, turn, strict=True)
            return {to: relay(self._team, tensors[name], to) for to, name in names if name is not None}.get(
                rank
            )

        own = {
            name: TensorSource(tensors[name].shape, tensors[name].dtype, lambda: take(next(turns)))
            for name in shards.get(rank, ())
        }
        entry = stage_shard(desk, role, own) if own else None
        for turn in turns:
            take(turn)
        return entry


def _offer(own: Draft) -> dict[str, Any]:
    """What this rank has."""
    offer: dict[str, Any] = {
        "desc": _write_desc(dataclasses.replace(own.desc, extra_info={}, state={}), own),
        "state": _write_desc(ModuleDesc(state=own.desc.state), own),
        "digests": {
            key: "" if isinstance(t, PartSource) else f"{t.dtype}{t.shape}{tensor_digest(t.read()).hex()}"
            for key, t in own.tensors[STATE_TENSORS].items()
        },
    }
    for role in TENSOR_ROLES:
        offer[role.stem + " parts"] = {
            name: [
                t.dtype,
                *dataclasses.astuple(t.part if isinstance(t, PartSource) else Part.whole(t.shape)),
            ]
            for name, t in own.tensors[role].items()
        }
    return offer


def _write_desc(desc: ModuleDesc, own: Draft) -> str:
    return base64.b64encode(wire_form.write(desc, None, own.registry, own.max_bytes)).decode()


def _read_desc(text: str) -> ModuleDesc:
    return wire_form.read(ModuleDesc, base64.b64decode(text), None, PROTOBUF_MAX_BYTES)[0]


def _spreads(tables: Sequence[Mapping[str, list[Any]]], own: Tensors) -> dict[str, Spread]:
    """Each piece is taken from the lowest rank that has it."""
    holders: dict[str, dict[tuple[Any, ...], int]] = {}
    for rank, table in enumerate(tables):
        for name, fields in table.items():
            offer = tuple(tuple(each) if type(each) is list else each for each in fields)
            holders.setdefault(name, {}).setdefault(offer, rank)
    spreads, problems = {}, {}
    for name, offers in holders.items():
        parts = {rank: Part(*offer[1:]) for offer, rank in offers.items()}
        # A sum's first term comes first.
        pieces = dict(
            sorted(((r, p) for r, p in parts.items() if p.block is not None), key=lambda i: i[1].term)
        )
        (dtype, shape, grid), *others = {offer[:3] for offer in offers}
        if others:
            raise UsageError(f"the ranks disagree on the dtype, the shape or the cut of {name!r}")
        if len({part.block for part in pieces.values()}) < math.prod(grid):
            problems[name] = f"the ranks {sorted(pieces)} have pieces of it"
        source = own.get(name)
        read = source.read_own if isinstance(source, PartSource) else source.read if source else None
        spreads[name] = Spread(shape, dtype, pieces, read)
    if problems:
        raise EncodeError("the ranks' pieces do not make up these tensors:" + bullets(problems))
    return spreads
