"""Refuses a model whose result depends on Python state that its calls change, since a graph has none."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import logging
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hubdesc.errors import EncodeError
from hubdesc.trace.check import STATE_HINT, Checker
from hubdesc.trace.model_state import Key, PythonState
from hubdesc.trace.refusals import raised_at
from hubdesc.trace.samples import TOLERANCE, Outcome, differences

_MOST_PATHS = 64
_MOST_DECISIONS = 100_000  # in one call; a loop on an unknown value would never end
_SHOWN = 3


def require_no_state(checkers: Sequence[Checker]) -> None:
    """What one method or mode changes, another may read.

    State that settles, such as a cache, must leave later results as they were. State that moves on, such
    as a counter, is made unknown, and every way through the conditions on it must give the same result.
    """
    first = checkers[0]
    first.snapshot.restore()
    start = first.traced.python_state()
    if not start.unreadable() and not any(checker.changes_state for checker in checkers):
        return
    check = _StateCheck(checkers, start)
    try:
        check.run()
    finally:
        start.put_back()


@dataclass
class _StateCheck:
    checkers: Sequence[Checker]
    start: PythonState
    moving: dict[Key, str] = field(default_factory=dict)  # with their labels

    def run(self) -> None:
        fresh = []
        for checker in self.checkers:
            for arrays in (_others(checker.samples[-1]), checker.samples[0]):
                with contextlib.suppress(Exception):  # the model may refuse these inputs
                    fresh.append((checker, arrays, self._call(checker, arrays)))
                self.start.put_back()
                checker.snapshot.restore()
        for checker in self.checkers:
            self._use(checker)
        used = self.start.again()
        self.moving |= {key: used.places[key].label for key in used.unreadable()}
        for checker, arrays, expected in fresh:
            try:
                actual = self._call(checker, arrays)
            except Exception:  # as a cache for one size does; that is no wrong result
                continue
            if _differ(expected, actual):
                now = self.start.again()
                labels = [(now.places | self.start.places)[k].label for k in now.changed_since(self.start)]
                raise _refusal(checker, [*self.moving.values()] or labels, "changes its result")
        known = 0
        while len(self.moving) > known:  # a branch on a counter may change further state
            known = len(self.moving)
            for checker in self.checkers:
                self._try_every_path(checker)

    def _call(self, checker: Checker, arrays: list[np.ndarray]) -> Outcome:
        """Quietly, since a progress line would have unknown values in it."""
        level = logging.root.manager.disable
        try:
            logging.disable()
            with contextlib.redirect_stdout(io.StringIO()):
                return checker.call_again(arrays)
        finally:
            logging.disable(level)

    def _use(self, checker: Checker) -> None:
        sample = checker.samples[-1]
        for turn, arrays in enumerate((sample, sample, _others(sample))):
            before = self.start.again()
            with contextlib.suppress(Exception):
                self._call(checker, arrays)
            if turn:
                self._note_changes(before)

    def _note_changes(self, before: PythonState) -> None:
        now = self.start.again()
        for key in now.changed_since(before):
            if place := before.places.get(key) or now.places.get(key):
                self.moving.setdefault(key, place.label)

    def _try_every_path(self, checker: Checker) -> None:
        arrays = checker.samples[-1]
        try:
            expected = self._call(checker, arrays)
        except Exception:
            return
        state = self.start.again()
        places = [state.places[key] for key in self.moving if key in state.places]
        labels = [place.label for place in places]
        paths: list[list[bool]] = [[]]
        for path in paths:
            unknown = _Unknown(path)
            try:
                for place in reversed(places):
                    place.put(unknown)
                before = self.start.again()
                actual = self._call(checker, arrays)
                self._note_changes(before)
            except Exception as error:
                raise _refusal(checker, labels, "may change its result", raised_at(error)) from error
            finally:
                state.put_back()
                for place in places:
                    place.put(place.value)
            if _differ(expected, actual):
                raise _refusal(checker, labels, "changes its result")
            taken = list(unknown._taken.values())
            paths += [[*taken[:i], True] for i in range(len(path), len(taken))]
            if len(paths) > _MOST_PATHS:
                raise _refusal(checker, labels, "decides too many branches to try them all")


def _others(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Other inputs from the same range."""
    return [np.asarray(a * np.float32(0.75)) if a.dtype.kind == "f" else np.flip(a).copy() for a in arrays]


def _differ(expected: Outcome, actual: Outcome) -> bool:
    if actual.gradients is None:  # a kept tensor may have a history that Paddle cannot walk twice
        expected = dataclasses.replace(expected, gradients=None)
    return any(differences(expected, actual, TOLERANCE))


def _refusal(checker: Checker, labels: Sequence[str], effect: str, place: str = "") -> EncodeError:
    names = list(dict.fromkeys(labels))
    shown = ", ".join(names[:_SHOWN]) + (" and more" if names[_SHOWN:] else "")
    return EncodeError(
        f"{checker.entry.subject} cannot be traced faithfully in {checker.mode} mode: the model changes "
        f"{shown}, which {effect} in a later call{place or checker.definition()}",
        hint=STATE_HINT,
    )


class _Unknown:
    """Whatever is computed from it is unknown too. It can be printed, but never gives a number or a length.

    The first conditions get the answers of `path`, and the rest False. One stack of calls gets one answer.
    """

    def __init__(self, path: list[bool]) -> None:
        self._path, self._taken, self._count = path, dict[object, bool](), 0

    def __bool__(self) -> bool:
        self._count += 1
        if self._count > _MOST_DECISIONS:
            raise RuntimeError("Python state decides the length of a loop")
        stack = tuple((frame.f_code, frame.f_lasti) for frame, _ in traceback.walk_stack(sys._getframe(1)))
        turn = len(self._taken)
        return self._taken.setdefault(stack, turn < len(self._path) and self._path[turn])

    def __getattr__(self, name: str) -> _Unknown:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __format__(self, form: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "?"

    def _absorb(self, *arguments: Any, **named: Any) -> _Unknown:
        return self

    def _refuse(self, *arguments: Any, **named: Any) -> Any:
        raise TypeError("the value of Python state is needed")


def _define(names: Iterable[str], method: Callable[..., Any]) -> None:
    for name in names:
        setattr(_Unknown, f"__{name}__", method)


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_define([*_BINARY, *(f"r{name}" for name in _BINARY)], _Unknown._absorb)
_define(("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "round", "contains"), _Unknown._absorb)
_define(("call", "next", "getitem", "setitem", "delitem"), _Unknown._absorb)
_define(("index", "int", "float", "len", "iter", "hash", "array"), _Unknown._refuse)
