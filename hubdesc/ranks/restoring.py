"""What a restore must know of the other ranks, and of those that saved."""

from __future__ import annotations

from collections.abc import Iterable

import paddle

from hubdesc.descriptor.fused import fused_names, stored_fused
from hubdesc.descriptor.manifest import Division
from hubdesc.descriptor.report import grouped
from hubdesc.errors import MismatchError, bullets
from hubdesc.model import internals
from hubdesc.model.filling import Target
from hubdesc.model.fitting import Fit
from hubdesc.ranks.team import Team
from hubdesc.train.entries import Seat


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
        if is_here and conversion.shape is None and not internals.has_values(tensor):
            whole = paddle.empty(tensor.shape, tensor.dtype)
            internals.adopt(
                tensor, paddle.distributed.shard_tensor(whole, tensor.process_mesh, tensor.placements)
            )


def refuse_reordering(saved: Division | None, fit: Fit) -> None:
    """A layer that splits its slice of the columns, as into query, key and value, gives them an order."""
    changed = _cut_otherwise(saved, fit)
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
    if degrees:
        as_they_are = 'If they are laid out head by head, layout="paddle" takes them as they are. Otherwise '
        raise MismatchError(
            "these look like fused weights, such as query, key and value in one, which another "
            "tensor-parallel degree would take in the wrong order. The model was not changed:"
            + bullets(grouped(degrees)),
            mismatched=degrees,
            hint=(as_they_are if fit.desc.layout == "paddle" else "You can ")
            + "restore at the saved degree, or pass them to exclude and set them from module.weights.",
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
