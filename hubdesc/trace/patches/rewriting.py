"""Paddle's rewriting of Python source, which turns branches and loops on tensors into operators."""

from __future__ import annotations

import dis
import functools
import inspect
import math
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import paddle
from paddle.distributed.auto_parallel import interface
from paddle.jit import dy2static
from paddle.jit.dy2static import convert_call_func, program_translator
from paddle.jit.dy2static.convert_call_func import is_unsupported
from paddle.jit.dy2static.convert_operators import convert_assert, convert_ifelse, convert_load
from paddle.jit.dy2static.origin_info import global_origin_info_map
from paddle.jit.dy2static.program_translator import convert_to_static
from paddle.jit.dy2static.utils import UndefinedVar, is_paddle_func

from hubdesc.trace.patches import Patches
from hubdesc.trace.patches.operators import local_response_norm
from hubdesc.trace.patches.values import is_value, sizes_of, view, view_as

_RECOMPUTE_OPTIONS = ("preserve_rng_state", "use_reentrant", "offload_indices")
_OWNER = "__class__"
_SOURCES: dict[str, CodeType] = {}  # the function behind the file of each rewritten copy


@dataclass(frozen=True)
class Rewriter:
    """Rewrites a function or layer, and in turn whatever it calls, except the functions that are `spared`."""

    spared: frozenset[CodeType] = frozenset()
    # Paddle would find these out again at each call of a method, which takes milliseconds.
    _copies: dict[Any, Any] = field(default_factory=dict)
    _is_library: dict[Any, bool] = field(default_factory=dict)

    def __call__(self, function: Any) -> Any:
        function = _STAND_INS.get(id(function), function)
        if function is print or str(getattr(function, "__module__", "")).startswith("hubdesc."):
            return function
        return convert_call_func.convert_call(function)

    def patches(self) -> Patches:
        return {
            # Rewritten code looks these up at each use.
            dy2static: {"Call": self, "IfElse": _branch, "Ld": _load, "Shape": sizes_of, "WrapSuper": _super},
            convert_call_func: {"convert_to_static": self._rewrite, "is_unsupported": self._is_of_a_library},
            # Paddle's would bring back the globals, or the file, of an earlier function with that source.
            program_translator: {"_FUNCTION_CACHE": program_translator.FunctionCache()},
        }

    def sparing_suspect(self, error: BaseException | None) -> Rewriter | None:
        """One that also spares the innermost function whose rewritten copy `error` passed through."""
        frames = traceback.walk_tb(error.__traceback__ if error else None)
        suspects = [_SOURCES.get(frame.f_code.co_filename) for frame, _ in frames]
        suspect = next(filter(None, reversed(suspects)), None)
        return replace(self, spared=self.spared | {suspect}) if suspect else None

    def _is_of_a_library(self, target: Any) -> bool:
        if isinstance(target, paddle.nn.Layer):
            return bool(is_paddle_func(target))
        if not inspect.isfunction(function := getattr(target, "__func__", target)):
            return bool(is_unsupported(target))
        if function not in self._is_library:
            self._is_library[function] = is_unsupported(target)
        return self._is_library[function]

    def _rewrite(self, method: Any) -> Any:
        function = getattr(method, "__func__", method)
        source = inspect.unwrap(function)
        if not inspect.isfunction(source):
            return convert_to_static(method)
        if source.__code__ in self.spared:
            return function
        if function not in self._copies:
            try:
                copy = convert_to_static(method)
            except Exception:  # it has no source, or syntax that Paddle does not know
                copy = function
            inner = inspect.unwrap(copy)
            if inspect.isfunction(inner) and inner.__code__.co_filename != source.__code__.co_filename:
                _SOURCES[inner.__code__.co_filename] = source.__code__
                if _OWNER in source.__code__.co_freevars:
                    inner.__globals__[_OWNER] = inspect.getclosurevars(source).nonlocals[_OWNER]
            self._copies[function] = copy
        return self._copies[function]


def source_line(file: str, line: int) -> tuple[str, int]:
    """Where a line stands in the user's source, if it is one of a rewritten copy."""
    earlier = (global_origin_info_map.get((file, number)) for number in range(line, 0, -1))
    if origin := next(filter(None, earlier), None):  # the lines that Paddle adds have none
        return source_line(origin.location.filepath, origin.location.lineno)  # a copy may have a copy
    return (
        source_line(_SOURCES[file].co_filename, _SOURCES[file].co_firstlineno)
        if file in _SOURCES
        else (file, line)
    )


class _NoneOrTensor(UndefinedVar):
    """After `if x.sum() > 0: mask = x`. Paddle's own marker would pass for a tensor in `mask is not None`."""


def _load(item: Any) -> Any:
    if isinstance(item, _NoneOrTensor) and not sys._getframe(1).f_code.co_name.startswith("get_args"):
        raise TypeError(f"{item.name} is an UndefinedVar")
    return convert_load(_STAND_INS.get(id(item), item))


def _super(function: Any) -> Any:
    """Paddle rewrites `super()` to start at the object's class, which in a subclass recurses for ever."""
    owner = sys._getframe(1).f_globals.get(_OWNER)
    if function is not super:
        return lambda cls, instance: function()
    return lambda cls, instance: super(owner or cls, instance)


def _branch(
    condition: Any,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    get_args: Callable[[], Any],
    set_args: Callable[[Any], None],
    *rest: Any,
    **named: Any,
) -> Any:
    if is_value(condition) and _always_raises(then) != _always_raises(otherwise):
        # `if wrong: raise ...` is an assert statement. Paddle would trace both sides, and so raise.
        holds = _always_raises(otherwise)
        convert_assert(condition if holds else paddle.logical_not(condition.astype("bool")))
        condition = holds
    before = get_args() if is_value(condition) else None
    result = convert_ifelse(condition, then, otherwise, get_args, set_args, *rest, **named)
    if before:
        set_args(tuple(map(_marked, before, get_args())))
    return result


def _marked(before: Any, after: Any) -> Any:
    is_lost = before is None and isinstance(after, UndefinedVar) and not after.name.startswith("__")
    return _NoneOrTensor(after.name) if is_lost else after


def _always_raises(branch: Callable[[], Any]) -> bool:
    return not any(instruction.opname.startswith("RETURN") for instruction in dis.get_instructions(branch))


def recompute_inlined(prepare: Callable[[Any], Any] | None = None) -> Patches:
    """In this thread, `recompute(function, x)` is `function(x)`, eager or traced. It only saves memory."""
    module = sys.modules["paddle.distributed.fleet.recompute.recompute"]
    thread, in_dynamic_mode, original = threading.get_ident(), module.in_dynamic_mode, interface.recompute

    def inlined(function: Any) -> Any:
        def call(*arguments: Any, **named: Any) -> Any:
            named = {name: item for name, item in named.items() if name not in _RECOMPUTE_OPTIONS}
            return (prepare(function) if prepare else function)(*arguments, **named)

        return call if threading.get_ident() == thread else original(function)

    # Outside dynamic mode, Paddle's function hands over to the one in `interface`.
    return {
        module: {"in_dynamic_mode": lambda: threading.get_ident() != thread and in_dynamic_mode()},
        interface: {"recompute": inlined},
    }


def _isinstance(item: Any, classes: Any) -> bool:
    return isinstance(item, classes) or (is_value(item) and _has_tensor(classes))


def _has_tensor(classes: Any) -> bool:
    members = classes if isinstance(classes, tuple) else getattr(classes, "__args__", ())
    return classes is paddle.Tensor or any(map(_has_tensor, members))


def _extreme(builtin: Callable[..., Any], operator: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any, **named: Any) -> Any:
        is_list = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
        items = arguments[0] if is_list else arguments
        values = [item for item in items if is_value(item)]
        if named or not values or any(value.shape for value in values):
            return builtin(*arguments, **named)
        whole = all(item.is_integer() if is_value(item) else isinstance(item, int) for item in items)
        floats = [value.dtype for value in values if value.is_floating_point()]
        dtype = "int64" if whole else floats[0] if floats else "float64"
        return functools.reduce(
            operator,
            [item.astype(dtype) if is_value(item) else paddle.full([], item, dtype) for item in items],
        )

    return function


def _of_a_number(name: str, dtype: str) -> Callable[..., Any]:
    def function(number: Any, *rest: Any) -> Any:
        if rest or not is_value(number):
            return getattr(math, name)(number, *rest)
        return getattr(paddle, name)(number.detach().astype("float64").reshape([])).astype(dtype)

    return function


# What rewritten code calls in place of functions that take a tensor or a size, but not its traced value.
_STAND_INS = {
    id(isinstance): _isinstance,
    id(max): _extreme(max, paddle.maximum),
    id(min): _extreme(min, paddle.minimum),
    id(math.ceil): _of_a_number("ceil", "int64"),
    id(math.floor): _of_a_number("floor", "int64"),
    id(math.log): _of_a_number("log", "float64"),
    id(math.sqrt): _of_a_number("sqrt", "float64"),
    id(paddle.nn.functional.local_response_norm): local_response_norm,
    id(paddle.view): view,
    id(paddle.view_as): view_as,
}
