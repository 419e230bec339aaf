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
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from hubdesc.descriptor import wire_form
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
from hubdesc.errors import UnsupportedError
from hubdesc.formats.native.writing import Draft, NewShard, Shard, name_shard
from hubdesc.formats.shards import in_file_order, tensor_digest
from hubdesc.formats.weights import Array, TensorSource
from hubdesc.model.clips.internals import parameters_of
from hubdesc.model.models import ModelView
from hubdesc.model.parts import Part, Share
from hubdesc.model.sources import PartSource
from hubdesc.ranks.merging import merge, merge_states
from hubdesc.ranks.relay import Spread, relay, spreads_of
from hubdesc.ranks.team import Team, held_elsewhere
from hubdesc.store.files import digest_of
from hubdesc.store.locations import Place
from hubdesc.train.held import by_name
from hubdesc.values.limits import PROTOBUF_MAX_BYTES

_SMALLEST_SHARD = 2**22
_ROLES = {role.stem: role for role in TENSOR_ROLES}
_Names = tuple[str, list[str]]  # of a shard's role, and of its tensors


def own_arguments(team: Team, view: ModelView, arguments: dict[str, Any]) -> dict[str, Any]:
    """Of the arguments of a save, those that this rank captures. The rest are the first rank's business."""
    if arguments.get("input_spec") is not None and view.share.is_partial:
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
    return arguments


@contextlib.contextmanager
def joined(team: Team, own: Draft, share: Share) -> Iterator[Draft | None]:
    """Use it in `team.together`. The first rank gets the whole model's draft, and the others serve it."""
    joint = _Joint(team, own)
    if team.is_first:
        yield joint.draft(share)
        team.exchange()  # no more orders
    else:
        joint.serve()
        yield None


def _with_parameters(optimizer: Any) -> Any:
    """Sharding may leave a rank's optimizer with none."""
    kept = {name: each for name, each in by_name(optimizer).items() if parameters_of(each)}
    return kept if isinstance(optimizer, Mapping) else kept.get(None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _JointDraft(Draft):
    joint: _Joint

    def put_shards(self, planned: Sequence[Shard], folder: Path, last: Place | None) -> Sequence[FileEntry]:
        return self.joint.write(cast("Sequence[NewShard]", planned), folder, last.path if last else None)


class _Joint:
    def __init__(self, team: Team, own: Draft) -> None:
        self._team, self._own = team, own
        offers = team.exchange(_offer(own))
        self._descs = [offer["desc"] for offer in offers]
        states = [_read_desc(offer["state"]).state for offer in offers]
        self._state, keys = merge_states(states, [offer["digests"] for offer in offers])
        self._tensors: dict[Role, dict[str, Spread]] = {}
        for role in TENSOR_ROLES:
            tables = [offer[role.stem + " parts"] for offer in offers]
            sources = dict(own.tensors[role])
            if role is STATE_TENSORS:
                tables = [{new[k]: v for k, v in t.items()} for t, new in zip(tables, keys, strict=True)]
                sources = {keys[team.rank][key]: source for key, source in sources.items()}
            self._tensors[role] = spreads_of(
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
        desc = dataclasses.replace(desc, state=self._state)
        whole = dataclasses.replace(own, desc=desc, tensors=tensors, division=division)
        draft = _JointDraft(**vars(whole), joint=self)
        if not self._team.partial:
            return draft
        each = max(_SMALLEST_SHARD, draft.size // self._team.size)  # enough shards for all to have one
        return dataclasses.replace(draft, max_shard_size=min(own.max_shard_size, each))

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

    def write(self, shards: Sequence[NewShard], folder: Path, last: Path | None) -> list[FileEntry]:
        order: dict[str, Any] = {
            "shards": [[shard.role.stem, in_file_order(shard.tensors)] for shard in shards],
            "folder": str(folder),
            "last": last and str(last),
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

    def _write_own_shards(self, shards: list[_Names], folder: str, last: str | None) -> list[Any]:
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
            own = self._write_round(desk, dict(zip(writers, shards[start:], strict=False)))
            if own and last:
                _link_if_same(Path(last), desk, own)
            written += filter(None, team.exchange(own and [team.rank, own.path, own.size, own.digest.hex()]))
        return written

    def _write_round(self, desk: Path, shards: Mapping[int, _Names]) -> FileEntry | None:
        """At each turn every writer gets one tensor, and then they all write theirs at once."""
        team, entry = self._team, None
        wanted = {to: [self._tensors[_ROLES[stem]][n] for n in names] for to, (stem, names) in shards.items()}
        turns = itertools.zip_longest(*wanted.values())

        def take(turn: Sequence[Spread | None]) -> Any:
            pairs = zip(wanted, turn, strict=True)
            return {to: relay(team, tensor, to) for to, tensor in pairs if tensor}.get(team.rank)

        if team.rank in shards:
            stem, names = shards[team.rank]
            own = zip(names, wanted[team.rank], strict=True)
            tensors = {name: TensorSource(t.shape, t.dtype, lambda: take(next(turns))) for name, t in own}
            entry = NewShard(_ROLES[stem], tensors).put(desk)
        for turn in turns:
            take(turn)
        return entry


def _link_if_same(last: Path, folder: Path, entry: FileEntry) -> None:
    link = folder / "link"
    with contextlib.suppress(OSError):  # there is no such shard, or there are no links
        os.link(last / entry.path, link)
        if digest_of(link) == entry.digest:
            link.replace(folder / entry.path)
    link.unlink(missing_ok=True)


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
