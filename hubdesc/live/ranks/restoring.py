"""What a restore must know of the other ranks, and of those that saved."""

from __future__ import annotations

from collections.abc import Iterable

import paddle

from hubdesc.descriptor.manifest import Division
from hubdesc.errors import bullets, warn
from hubdesc.live import compat
from hubdesc.live.filling import Target
from hubdesc.live.fitting import Fit
from hubdesc.live.ranks.entries import Seat
from hubdesc.live.ranks.team import Team


def find_seat(saved: Division | None, fit: Fit, team: Team | None) -> Seat:
    share, distributed = fit.view.share, paddle.distributed
    is_cut_alike = (saved.stages if saved else 1) == share.stages and not _cut_otherwise(saved, fit)
    if team:
        return Seat(team.rank, team.size, is_cut_alike)
    return Seat(distributed.get_rank(), distributed.get_world_size(), is_cut_alike)


def allocate_lazy(targets: Iterable[Target]) -> None:
    """A LazyGuard's initializer takes the pieces of an uneven cut for equal, and spoils the whole shape."""
    for _, tensor, _, conversion in targets:
        part = conversion.part
        is_here = part and part.block is not None and not part.by_layer
        if is_here and conversion.shape is None and not compat.has_values(tensor):
            whole = paddle.empty(tensor.shape, tensor.dtype)
            compat.adopt(
                tensor, paddle.distributed.shard_tensor(whole, tensor.process_mesh, tensor.placements)
            )


def warn_of_reordering(saved: Division | None, fit: Fit) -> None:
    """A layer that splits its slice of the columns, as into query, key and value, gives them an order."""
    degrees = {
        name: f"{then[-1]} when saved, {now[-1]} here"
        for name, (then, now) in _cut_otherwise(saved, fit).items()
        if len(now) > 1 and then[-1] != now[-1]
    }
    if degrees:
        warn(
            "these weights' columns are cut for another tensor-parallel degree. A fused weight, such as "
            "query, key and value in one, is then reordered, unless it is laid out head by head:"
            + bullets(degrees)
        )


def _cut_otherwise(saved: Division | None, fit: Fit) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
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
