"""The clip that makes each parameter's own clip act. Paddle ignores `gradient_clip_attr`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import paddle

from hubdesc.descriptor.consistency import check_clip_groups
from hubdesc.errors import UnsupportedError, UsageError
from hubdesc.live import compat
from hubdesc.values.object_spec import ObjectSpec

Pairs = Sequence[tuple[Any, Any]]  # a parameter and its gradient


class ParameterClips(compat.CLIP_BASE):
    """Clips each gradient by its parameter's clip, or else by `default`.

    The clips are read at every step, so one that is set later acts too.
    """

    def __init__(self, default: Any) -> None:
        super().__init__()
        self.default = default

    def __str__(self) -> str:
        return f"Each parameter's own clip, or else {self.default}"

    def __call__(self, params_grads: Pairs) -> Pairs:
        clipped = _clip((param, gradient, self.default) for param, gradient in params_grads)
        return _replaced(params_grads, clipped)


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
            clipped = _clip((*pair, sibling.default) for sibling, pairs in pending for pair in pairs)
            for sibling, pairs in pending:
                sibling._share = {id(param): clipped.get(id(param)) for param, _ in pairs}
        share, self._share = self._share, None
        if share is None or any(id(param) not in share for param, g in params_grads if g is not None):
            raise UnsupportedError(
                "clipping across parameter groups needs an optimizer that steps all its groups in order",
                hint="Give this optimizer a flat list of parameters.",
            )
        return _replaced(params_grads, share)

    def _gradients(self) -> Pairs:
        pairs = [(p, compat.gradient_of(p)) for p in self._group["params"] if not p.stop_gradient]
        return [(param, gradient) for param, gradient in pairs if gradient is not None]


def join_groups(optimizer: Any) -> None:
    """Give the groups of an optimizer that was built with `ParameterClips` one clip between them."""
    shared = compat.clip_of(optimizer)
    if not isinstance(shared, ParameterClips):
        raise UsageError(f"{type(optimizer).__name__} does not pass grad_clip on, so no clip would act")
    siblings: list[GroupClips] = []
    for group in compat.groups_of(optimizer):
        default = shared.default if group["grad_clip"] is shared else group["grad_clip"]
        group["grad_clip"] = GroupClips(default, group, siblings)
        siblings.append(group["grad_clip"])


def honours_clips(optimizer: Any) -> bool:
    """Whether the parameters' own clips act in this optimizer's steps."""
    return isinstance(compat.clip_of(optimizer), ParameterClips)


def acting_clip(param: Any, default: Any) -> Any:
    own = getattr(param, "gradient_clip_attr", None)
    return default if own is None or isinstance(own, compat.ERROR_CLIP) else own


def check_clips(optimizer: Any, names: Mapping[int, str]) -> None:
    """Refuse what the first step would. `names` maps the `id` of a parameter to its name."""
    flat = {"params": compat.parameters_of(optimizer), "grad_clip": compat.clip_of(optimizer)}
    _check(
        {
            names[id(param)]: acting_clip(param, group["grad_clip"].default)
            for group in compat.groups_of(optimizer) or [flat]
            if isinstance(group["grad_clip"], ParameterClips)
            for param in group["params"]
        }
    )


def _check(clips: Mapping[str, Any]) -> None:
    first_users = {id(clip): name for name, clip in reversed(list(clips.items())) if clip is not None}
    specs = {}
    for name in reversed(first_users.values()):
        clip = clips[name]
        if not isinstance(clip, compat.CLIP_BASE):
            raise UsageError(f"{type(clip).__name__} is not a gradient clip", path=name)
        if _is_global_norm(clip):
            fields = {"clip_norm": clip.clip_norm, "auto_skip_clip": clip.auto_skip_clip}
            specs[name] = ObjectSpec("ClipGradByGlobalNorm", {"group_name": clip.group_name, **fields})
    check_clip_groups(specs)


def _is_global_norm(clip: Any) -> bool:
    return isinstance(clip, paddle.nn.ClipGradByGlobalNorm)


def _clip(items: Iterable[tuple[Any, Any, Any]]) -> dict[int, Any]:
    """From each parameter, its gradient and its default clip to the clipped gradients, by `id`."""
    if not paddle.in_dynamic_mode():
        raise UnsupportedError("per-parameter clips act in dynamic mode only, not in a static step")
    clipped: dict[int, Any] = {}
    buckets: dict[object, tuple[Any, list[tuple[Any, Any]]]] = {}
    users: dict[int, tuple[str, Any]] = {}
    for param, gradient, default in items:
        clip = acting_clip(param, default)
        if clip is None or gradient is None:
            clipped[id(param)] = gradient
            continue
        if type(clip) is paddle.nn.ClipGradByValue and gradient.is_selected_rows() and param.need_clip:
            clipped[id(param)] = compat.clip_sparse_by_value(gradient, clip.min, clip.max)
            continue
        users.setdefault(id(clip), (param.name, clip))
        key = (type(clip), clip.group_name) if _is_global_norm(clip) else id(clip)
        buckets.setdefault(key, (clip, []))[1].append((param, gradient))
    _check(dict(users.values()))
    for clip, pairs in buckets.values():
        clipped.update((id(param), gradient) for param, gradient in clip(pairs))
    return clipped


def _replaced(pairs: Pairs, gradients: Mapping[int, Any]) -> Pairs:
    # In the given order, which `use_multi_tensor` relies on.
    return [(param, gradients[id(param)]) for param, _ in pairs if gradients.get(id(param)) is not None]
