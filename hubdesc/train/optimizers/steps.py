"""Makes Paddle's own optimizers honour their parameters' clips, or refuses the step.

Paddle has no hook for this, so its classes are wrapped once a first clip is set. For the length of a
step, an optimizer whose parameters have clips gets the `ParameterClips` that `make_optimizer` builds in.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import paddle

from hubdesc.errors import UnsupportedError, bullets
from hubdesc.model import internals
from hubdesc.model.internals import steps
from hubdesc.train.optimizers import clips

_REMOVE = "Use another optimizer, or remove the clips with hubdesc.select(model).set(clip=None)."

_stepping: set[int] = set()  # the ids of the optimizers that are inside a step
_seen_to_clip: weakref.WeakSet[Any] = weakref.WeakSet()
# By Program and name, the clip that a parameter had when the Program got its gradient.
_built_in: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


@functools.cache
def watch_steps() -> None:
    steps.wrap_steps(_take_step)
    steps.keep_clips_in_copies()


def clip_to_build_in(default: Any, has_groups: bool) -> Any:
    """The `grad_clip` of an optimizer that hubdesc constructs."""
    if paddle.distributed.get_world_size() > 1:
        watch_steps()
        if clips.is_global_norm(default) and not has_groups:
            return default  # Fleet must find it there, to sum the norm over the ranks
    return clips.ParameterClips(default)


def _take_step(optimizer: Any, given: Any, step: Callable[[], Any]) -> Any:
    if id(optimizer) in _stepping or isinstance(optimizer, steps.READING_NO_GRADIENTS):
        return step()
    pairs = given.get("params", ()) if isinstance(given, dict) else given if isinstance(given, list) else ()
    params = [*steps.held_by(optimizer), *(pair[0] for pair in pairs)]
    for param in params if _built_in else ():
        if isinstance(param, internals.OldParameter):
            _built_in.get(param.block.program, {}).pop(param.name, None)
    with_clips = {id(param): param for param in params if clips.has_clip(param)}
    clipped = [param for param in with_clips.values() if param.need_clip]
    if steps.is_sharder(optimizer):  # the optimizer inside it does the clipping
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
    if not steps.takes_a_clip(optimizer) or clips.has_parameter_clips(optimizer):
        yield
        return
    if isinstance(given, dict):  # one group, from a wrapper that goes through the groups itself
        clips.refuse_norms_across_groups(optimizer)
        given["grad_clip"] = clips.ParameterClips(given["grad_clip"])
    with steps.with_clip(optimizer, clips.ParameterClips):
        clips.join_groups(optimizer)
        yield


@contextlib.contextmanager
def _undone_unless_clipped(optimizer: Any, clipped: Sequence[Any]) -> Iterator[None]:
    """Only by trying can one tell whether a step that the user wrote ever calls its `grad_clip`."""
    if steps.has_paddles_steps(optimizer) or optimizer in _seen_to_clip or not paddle.in_dynamic_mode():
        yield
        return
    before = {id(param): (param, param.numpy()) for param in (*steps.held_by(optimizer), *clipped)}
    clips.have_acted.set(False)
    yield
    if clips.have_acted.get():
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
    if isinstance(optimizer, steps.NEVER_CLIPPING):
        raise _refusal(f"{type(optimizer).__name__} cannot clip a parameter's gradient", clipped)
    if steps.hides_clips():
        hint = "Take the step in dynamic mode, outside to_static."
        raise _refusal("this step is being compiled to a static graph", clipped, hint)
    _refuse_buffers(optimizer, clipped)


def _refuse_buffers(optimizer: Any, clipped: Sequence[Any]) -> None:
    if clipped and (option := steps.buffering_option(optimizer, clipped)):
        hint = f"Switch {option} off, or remove the clips with hubdesc.select(model).set(clip=None)."
        raise _refusal(f"with {option}, the step is taken on buffers and not on parameters", clipped, hint)


def _refuse_for_sharder(sharder: Any, clipped: Sequence[Any]) -> None:
    _refuse_buffers(sharder, clipped)
    groups = internals.groups_of(steps.sharded_optimizer(sharder))
    defaults = [g["grad_clip"].default for g in groups if isinstance(g["grad_clip"], clips.ParameterClips)]
    if any(map(clips.is_global_norm, [*defaults, *(clips.acting_clip(param, None) for param in clipped)])):
        raise clips.norm_across_ranks()


def note_new_clip(param: Any) -> None:
    """Call this before a clip changes. `minimize` may have built the old one into the parameter's Program."""
    if isinstance(param, internals.OldParameter) and param.block.has_var(f"{param.name}@GRAD"):
        _watch_runs()
        built = _built_in.setdefault(param.block.program, {})
        built.setdefault(param.name, _settings(param))


@functools.cache
def _watch_runs() -> None:
    steps.before_runs(_refuse_late_clips)


def _settings(param: Any) -> Any:
    clip = clips.acting_clip(param, None)
    plain = clip and {
        name: value for name, value in vars(clip).items() if isinstance(value, int | float | str)
    }
    return type(clip), plain


def _refuse_late_clips(program: Any) -> None:
    built = _built_in.get(program, {}) if isinstance(program, internals.OldProgram) else {}
    changed = [name for name, old in built.items() if _settings(program.global_block().var(name)) != old]
    if changed and (late := sorted(steps.updated_by(program).intersection(changed))):
        raise UnsupportedError(
            "these parameters' clips were changed after minimize had built the step:" + bullets(late),
            hint="Set or apply the clips before minimize, or restore with attributes=False.",
        )
