"""Makes each parameter's own clip act, or refuses the step. Paddle ignores `gradient_clip_attr`.

`ParameterClips` does the clipping. Paddle has no hook for it, so its optimizers' classes are wrapped once
a first clip is set, and an optimizer whose parameters have clips borrows one for the length of a step.
`make_optimizer` builds one in instead: its groups share a global norm without any class being wrapped.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import paddle

from hubdesc.descriptor.editing import check_clip_groups
from hubdesc.errors import UnsupportedError, UsageError, bullets
from hubdesc.model.clips import internals
from hubdesc.model.internals import OldParameter, OldProgram
from hubdesc.values.object_spec import ObjectSpec

Pairs = Sequence[tuple[Any, Any]]  # a parameter and its gradient

_REMOVE = "Use another optimizer, or remove the clips with hubdesc.select(model).set(clip=None)."

_have_acted = ContextVar("have_acted", default=False)  # every clipping sets it
_stepping: set[int] = set()  # the ids of the optimizers that are inside a step
_seen_to_clip: weakref.WeakSet[Any] = weakref.WeakSet()
# By Program and name, the clip that a parameter had when the Program got its gradient.
_built_in: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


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
        if not internals.is_clip(clip):
            raise UsageError(
                f"{type(clip).__name__} is not a gradient clip",
                path=name,
                hint="Use a clip such as ClipGradByNorm(1.0), or None.",
            )
        if _is_global_norm(clip):
            fields = {"clip_norm": clip.clip_norm, "auto_skip_clip": clip.auto_skip_clip}
            specs[name] = ObjectSpec("ClipGradByGlobalNorm", {"group_name": clip.group_name, **fields})
    check_clip_groups(specs)


def _is_global_norm(clip: Any) -> bool:
    return isinstance(clip, paddle.nn.ClipGradByGlobalNorm)


def _refuse_norms_across_groups(optimizer: Any) -> None:
    """For a step that shows its groups one at a time."""
    seen: set[str] = set()
    for group in internals.groups_of(optimizer):
        acting = (acting_clip(param, group["grad_clip"]) for param in group["params"])
        norms = {clip.group_name for clip in acting if _is_global_norm(clip)}
        if norms & seen:
            raise _groups_apart()
        seen |= norms


def _groups_apart() -> UnsupportedError:
    return UnsupportedError(
        "clipping across parameter groups needs an optimizer that steps all its groups in order",
        hint="Give this optimizer a flat list of parameters.",
    )


def _norm_across_ranks() -> UnsupportedError:
    return UnsupportedError(
        "a clip by a norm would see only this rank's share of the gradients",
        hint="Remove it, and give grad_clip=ClipGradByGlobalNorm(...) to an optimizer without groups: "
        "Fleet sums that norm over the ranks.",
    )


def _needs_other_ranks(clip: Any, pairs: Pairs, is_own: bool) -> bool:
    """An optimizer's own clip of single tensors stays as Paddle has it."""
    params = [param for param, _ in pairs if param.need_clip and not param.is_dist()]
    if _is_global_norm(clip):
        return bool(params) and (internals.ranks_step_apart() or any(map(internals.is_slice, params)))
    return is_own and isinstance(clip, paddle.nn.ClipGradByNorm) and any(map(internals.is_slice, params))


def _clip(batches: Sequence[tuple[Pairs, Any]]) -> dict[int, Any]:
    """The clipped gradients by their parameter's `id`. Each batch of gradients has a default clip."""
    if internals.hides_clips():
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
            key = (type(clip), clip.group_name) if _is_global_norm(clip) else id(clip)
            buckets.setdefault(key, (clip, []))[1].append((param, gradient))
    _check(dict(users.values()))
    if is_dynamic and paddle.distributed.get_world_size() > 1:
        defaults = {id(default) for _, default in batches}
        if any(_needs_other_ranks(clip, pairs, id(clip) not in defaults) for clip, pairs in buckets.values()):
            raise _norm_across_ranks()
    for clip, pairs in buckets.values():
        clipped.update((id(param), gradient) for param, gradient in internals.call_clip(clip, pairs))
    _have_acted.set(True)
    return clipped


def _replaced(pairs: Pairs, gradients: Mapping[int, Any]) -> Pairs:
    # In the given order, which `use_multi_tensor` relies on.
    return [(param, gradients[id(param)]) for param, _ in pairs if gradients.get(id(param)) is not None]


@functools.cache
def watch_steps() -> None:
    internals.wrap_steps(_take_step)
    internals.keep_clips_in_copies()


def clip_to_build_in(default: Any, has_groups: bool) -> Any:
    """The `grad_clip` of an optimizer that hubdesc constructs."""
    if paddle.distributed.get_world_size() > 1:
        watch_steps()
        if _is_global_norm(default) and not has_groups:
            return default  # Fleet must find it there, to sum the norm over the ranks
    return ParameterClips(default)


def _take_step(optimizer: Any, given: Any, step: Callable[[], Any]) -> Any:
    if id(optimizer) in _stepping or isinstance(optimizer, internals.READING_NO_GRADIENTS):
        return step()
    is_sharder = internals.is_sharder(optimizer)
    held = internals.held_by_sharder(optimizer) if is_sharder else internals.parameters_of(optimizer)
    pairs = given.get("params", ()) if isinstance(given, dict) else given if isinstance(given, list) else ()
    params = [*held, *(pair[0] for pair in pairs)]
    for param in params if _built_in else ():
        if isinstance(param, OldParameter):
            _built_in.get(param.block.program, {}).pop(param.name, None)
    with_clips = {id(param): param for param in params if has_clip(param)}
    clipped = [param for param in with_clips.values() if param.need_clip]
    if is_sharder:  # the optimizer inside it does the clipping
        _refuse_for_sharder(optimizer, clipped)
        return step()
    if not with_clips:
        return step()
    if clipped:
        _refuse_unclipped(optimizer, clipped)
    _stepping.add(id(optimizer))
    try:
        with _lent_clips(optimizer, given), _undone_unless_clipped(optimizer, clipped):
            return step()
    finally:
        _stepping.discard(id(optimizer))


@contextlib.contextmanager
def _lent_clips(optimizer: Any, given: Any) -> Iterator[None]:
    if not internals.takes_a_clip(optimizer) or has_parameter_clips(optimizer):
        yield
        return
    if isinstance(given, dict):  # one group, from a wrapper that goes through the groups itself
        _refuse_norms_across_groups(optimizer)
        given["grad_clip"] = ParameterClips(given["grad_clip"])
    with internals.with_clip(optimizer, ParameterClips):
        join_groups(optimizer)
        yield


@contextlib.contextmanager
def _undone_unless_clipped(optimizer: Any, clipped: Sequence[Any]) -> Iterator[None]:
    """Only by trying can one tell whether a step that the user wrote ever calls its `grad_clip`."""
    if internals.has_paddles_steps(optimizer) or optimizer in _seen_to_clip or not paddle.in_dynamic_mode():
        yield
        return
    before = {id(param): (param, param.numpy()) for param in (*internals.parameters_of(optimizer), *clipped)}
    _have_acted.set(False)
    yield
    if _have_acted.get():
        _seen_to_clip.add(optimizer)
    elif any(param.numpy().tobytes() != before[id(param)][1].tobytes() for param in clipped):
        for param, values in before.values():
            param.set_value(values)
        raise _refusal(
            f"the step of {type(optimizer).__name__} never calls its grad_clip, so the weights were put back",
            clipped,
        )


def _refusal(reason: str, clipped: Sequence[Any], hint: str = _REMOVE) -> UnsupportedError:
    names = [param.name for param in clipped]
    return UnsupportedError(f"{reason}. It would ignore the clips of:{bullets(names)}", hint=hint)


def _refuse_unclipped(optimizer: Any, clipped: Sequence[Any]) -> None:
    if isinstance(optimizer, internals.NEVER_CLIPPING):
        raise _refusal(f"{type(optimizer).__name__} cannot clip a parameter's gradient", clipped)
    if internals.hides_clips():
        hint = "Take the step in dynamic mode, outside to_static."
        raise _refusal("this step is being compiled to a static graph", clipped, hint)
    _refuse_buffers(optimizer, clipped)


def _refuse_buffers(optimizer: Any, clipped: Sequence[Any]) -> None:
    if clipped and (option := internals.buffering_option(optimizer, clipped)):
        hint = f"Switch {option} off, or remove the clips with hubdesc.select(model).set(clip=None)."
        raise _refusal(f"with {option}, the step is taken on buffers and not on parameters", clipped, hint)


def _refuse_for_sharder(sharder: Any, clipped: Sequence[Any]) -> None:
    _refuse_buffers(sharder, clipped)
    groups = internals.groups_of(internals.sharded_optimizer(sharder))
    defaults = [g["grad_clip"].default for g in groups if isinstance(g["grad_clip"], ParameterClips)]
    if any(map(_is_global_norm, [*defaults, *(acting_clip(param, None) for param in clipped)])):
        raise _norm_across_ranks()


def note_new_clip(param: Any) -> None:
    """Call this before a clip changes. `minimize` may have built the old one into the parameter's Program."""
    if isinstance(param, OldParameter) and param.block.has_var(f"{param.name}@GRAD"):
        _watch_runs()
        built = _built_in.setdefault(param.block.program, {})
        built.setdefault(param.name, _settings(param))


@functools.cache
def _watch_runs() -> None:
    internals.before_runs(_refuse_late_clips)


def _settings(param: Any) -> Any:
    clip = acting_clip(param, None)
    plain = clip and {
        name: value for name, value in vars(clip).items() if isinstance(value, int | float | str)
    }
    return type(clip), plain


def _refuse_late_clips(program: Any) -> None:
    built = _built_in.get(program, {}) if isinstance(program, OldProgram) else {}
    changed = [name for name, old in built.items() if _settings(program.global_block().var(name)) != old]
    if changed and (late := sorted(internals.updated_by(program).intersection(changed))):
        raise UnsupportedError(
            "these parameters' clips were changed after minimize had built the step:" + bullets(late),
            hint="Set or apply the clips before minimize, or restore with attributes=False.",
        )
