"""The clip that makes each parameter's own clip act. Paddle ignores `gradient_clip_attr`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import paddle

from hubdesc.descriptor.editing import check_clip_groups
from hubdesc.errors import UnsupportedError, UsageError
from hubdesc.model import internals
from hubdesc.model.internals import steps
from hubdesc.values.object_spec import ObjectSpec

Pairs = Sequence[tuple[Any, Any]]  # a parameter and its gradient

have_acted = ContextVar("have_acted", default=False)  # every clipping sets it


class ParameterClips(internals.CLIP_BASE):
    """Clips each gradient by its parameter's clip, or else by `default`.

    The clips are read at every step, so one that is set later acts too.
    """

    def __init__(self, default: Any) -> None:
        super().__init__()
        self.default = default

    def __str__(self) -> str:
        return f"Each parameter's own clip, or else {self.default}"

    def __call__(self, params_grads: Pairs) -> Pairs:
        return _replaced(params_grads, _clip([(params_grads, self.default)]))


class GroupClips(ParameterClips):
    """The clip of one parameter group.

    Paddle clips and updates one group at a time, which would split a global norm. So the first
    group's clip does the work of all, and leaves each of the others its share.
    """

    def __init__(self, default: Any, group: Mapping[str, Any], siblings: list[GroupClips]) -> None:
        super().__init__(default)
        self._group = group
        self._siblings = siblings
        self._share: dict[int, Any] | None = None

    def __call__(self, params_grads: Pairs) -> Pairs:
        if self is self._siblings[0]:
            pending = [(sibling, sibling._gradients()) for sibling in self._siblings]
            clipped = _clip([(pairs, sibling.default) for sibling, pairs in pending])
            for sibling, pairs in pending:
                sibling._share = {id(param): clipped.get(id(param)) for param, _ in pairs}
        share, self._share = self._share, None
        if share is None or any(id(param) not in share for param, g in params_grads if g is not None):
            raise _groups_apart()
        return _replaced(params_grads, share)

    def _gradients(self) -> Pairs:
        pairs = [(p, internals.gradient_of(p)) for p in self._group["params"] if not p.stop_gradient]
        return [(param, gradient) for param, gradient in pairs if gradient is not None]


def join_groups(optimizer: Any) -> None:
    """Give the groups of an optimizer that was built with `ParameterClips` one clip between them."""
    shared = internals.clip_of(optimizer)
    siblings: list[GroupClips] = []
    for group in internals.groups_of(optimizer):
        default = shared.default if group["grad_clip"] is shared else group["grad_clip"]
        group["grad_clip"] = GroupClips(default, group, siblings)
        siblings.append(group["grad_clip"])


def has_parameter_clips(optimizer: Any) -> bool:
    """Whether the optimizer has `ParameterClips` built in."""
    return isinstance(internals.clip_of(optimizer), ParameterClips)


def has_clip(param: Any) -> bool:
    """Whether it trains under a clip of its own."""
    return getattr(param, "gradient_clip_attr", None) is not None and not param.stop_gradient


def acting_clip(param: Any, default: Any) -> Any:
    own = getattr(param, "gradient_clip_attr", None)
    if isinstance(own, internals.ERROR_CLIP):  # it bounds the gradient of whatever variable has it
        return paddle.nn.ClipGradByValue(own.max, own.min)
    return default if own is None else own


def check_clips(optimizer: Any, names: Mapping[int, str]) -> None:
    """Refuse what the first step would. `names` maps the `id` of a parameter to its name."""
    flat = {"params": internals.parameters_of(optimizer), "grad_clip": internals.clip_of(optimizer)}
    _check(
        {
            names[id(param)]: acting_clip(param, group["grad_clip"].default)
            for group in internals.groups_of(optimizer) or [flat]
            if isinstance(group["grad_clip"], ParameterClips)
            for param in group["params"]
        }
    )


def _check(clips: Mapping[str, Any]) -> None:
    first_users = {id(clip): name for name, clip in reversed(list(clips.items())) if clip is not None}
    specs = {}
    for name in reversed(first_users.values()):
        clip = clips[name]
        if not steps.is_clip(clip):
            raise UsageError(f"{type(clip).__name__} is not a gradient clip", path=name)
        if is_global_norm(clip):
            fields = {"clip_norm": clip.clip_norm, "auto_skip_clip": clip.auto_skip_clip}
            specs[name] = ObjectSpec("ClipGradByGlobalNorm", {"group_name": clip.group_name, **fields})
    check_clip_groups(specs)


def is_global_norm(clip: Any) -> bool:
    return isinstance(clip, paddle.nn.ClipGradByGlobalNorm)


def refuse_norms_across_groups(optimizer: Any) -> None:
    """For a step that shows its groups one at a time."""
    seen: set[str] = set()
    for group in internals.groups_of(optimizer):
        acting = (acting_clip(param, group["grad_clip"]) for param in group["params"])
        norms = {clip.group_name for clip in acting if is_global_norm(clip)}
        if norms & seen:
            raise _groups_apart()
        seen |= norms


def _groups_apart() -> UnsupportedError:
    return UnsupportedError(
        "clipping across parameter groups needs an optimizer that steps all its groups in order",
        hint="Give this optimizer a flat list of parameters.",
    )


def norm_across_ranks() -> UnsupportedError:
    return UnsupportedError(
        "a clip by a norm would see only this rank's share of the gradients",
        hint="Remove it, and give grad_clip=ClipGradByGlobalNorm(...) to an optimizer without groups: "
        "Fleet sums that norm over the ranks.",
    )


def _needs_other_ranks(clip: Any, pairs: Pairs, is_own: bool) -> bool:
    """An optimizer's own clip of single tensors stays as Paddle has it."""
    params = [param for param, _ in pairs if param.need_clip and not param.is_dist()]
    if is_global_norm(clip):
        return bool(params) and (steps.ranks_step_apart() or any(map(steps.is_slice, params)))
    return is_own and isinstance(clip, paddle.nn.ClipGradByNorm) and any(map(steps.is_slice, params))


def _clip(batches: Sequence[tuple[Pairs, Any]]) -> dict[int, Any]:
    """The clipped gradients by their parameter's `id`. Each batch of gradients has a default clip."""
    if steps.hides_clips():
        raise UnsupportedError(
            "per-parameter clips cannot act in a step that is compiled to a static graph",
            hint="Take the step in dynamic mode, outside to_static.",
        )
    is_dynamic = paddle.in_dynamic_mode()
    clipped: dict[int, Any] = {}
    buckets: dict[object, tuple[Any, list[tuple[Any, Any]]]] = {}
    users: dict[int, tuple[str, Any]] = {}
    for pairs, default in batches:
        if default is not None and not isinstance(default, internals.CLIP_BASE):
            buckets.setdefault(id(default), (default, []))  # Fleet's wrapper must run on every rank
        for param, gradient in pairs:
            clip = acting_clip(param, default)
            if clip is None or gradient is None:
                clipped[id(param)] = gradient
                continue
            is_sparse = is_dynamic and gradient.is_selected_rows()
            if type(clip) is paddle.nn.ClipGradByValue and is_sparse and param.need_clip:
                clipped[id(param)] = internals.clip_sparse_by_value(gradient, clip.min, clip.max)
                continue
            users.setdefault(id(clip), (param.name, clip))
            key = (type(clip), clip.group_name) if is_global_norm(clip) else id(clip)
            buckets.setdefault(key, (clip, []))[1].append((param, gradient))
    _check(dict(users.values()))
    if is_dynamic and paddle.distributed.get_world_size() > 1:
        defaults = {id(default) for _, default in batches}
        if any(_needs_other_ranks(clip, pairs, id(clip) not in defaults) for clip, pairs in buckets.values()):
            raise norm_across_ranks()
    for clip, pairs in buckets.values():
        clipped.update((id(param), gradient) for param, gradient in steps.call_clip(clip, pairs))
    have_acted.set(True)
    return clipped


def _replaced(pairs: Pairs, gradients: Mapping[int, Any]) -> Pairs:
    # In the given order, which `use_multi_tensor` relies on.
    return [(param, gradients[id(param)]) for param, _ in pairs if gradients.get(id(param)) is not None]
