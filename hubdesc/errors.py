"""Every error that hubdesc raises, and its warning."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

_MOST_LISTED = 200
_NOT_THE_CALLER = ("hubdesc", "paddle", "contextlib", "functools")


class HubDescError(Exception):
    """Says what is wrong (`problem`), where (`file`, `path`) and what to do (`hint`)."""

    def __init__(
        self,
        problem: str,
        *,
        file: str | os.PathLike[str] | None = None,
        path: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.file = None if file is None else os.fspath(file)
        self.path = path
        self.hint = hint

    def __str__(self) -> str:
        lines = ": ".join(part for part in (self.file, self.path, self.problem) if part).split("\n")
        if self.hint:
            lines.append(self.hint)
        return "\n".join(map(printable, lines))

    def __reduce__(self) -> tuple[Any, ...]:
        # Keeps the attributes when an error crosses a process pool.
        return type(self), (self.problem,), vars(self)


class UsageError(HubDescError, ValueError, TypeError):
    """An argument has the wrong type or value, or two settings contradict each other."""


class EncodeError(HubDescError):
    """A value, model or optimizer cannot be stored so that it comes back the same."""


class DecodeError(HubDescError):
    """Bytes are not what their format says, or are past a limit."""


class UnknownTypeError(DecodeError):
    """Stored objects have `names` that the registry lacks."""

    def __init__(self, problem: str, *, names: Iterable[str] = (), **where: Any) -> None:
        super().__init__(problem, **where)
        self.names = tuple(names)


class VersionError(DecodeError):
    """The data comes from a newer hubdesc."""


class IntegrityError(HubDescError):
    """Files of a module are `missing` or `changed`."""

    def __init__(
        self, problem: str, *, missing: Iterable[str] = (), changed: Iterable[str] = (), **where: Any
    ) -> None:
        super().__init__(problem, **where)
        self.missing = tuple(missing)
        self.changed = tuple(changed)


class ChecksumError(IntegrityError, DecodeError):
    """A message or weight file is cut or damaged."""


class MismatchError(HubDescError):
    """A model or optimizer does not fit what is stored. The attributes are those of a `Report`."""

    def __init__(
        self,
        problem: str,
        *,
        missing: Iterable[str] = (),
        unexpected: Iterable[str] = (),
        mismatched: Iterable[str] = (),
        **where: Any,
    ) -> None:
        super().__init__(problem, **where)
        self.missing = tuple(missing)
        self.unexpected = tuple(unexpected)
        self.mismatched = tuple(mismatched)


class UnsupportedError(HubDescError):
    """The input is sound, but needs `features` that hubdesc or this installation lacks."""

    def __init__(self, problem: str, *, features: Iterable[str] = (), **where: Any) -> None:
        super().__init__(problem, **where)
        self.features = tuple(features)


class PaddleMissingError(UnsupportedError, ImportError):
    """Paddle is an extra, and is not installed, or is too old."""


class StorageError(HubDescError, OSError):
    """A disk or a server failed or refused."""


class NotFoundError(StorageError, FileNotFoundError):
    """Nothing is at the given path or URL."""


class ExistsError(StorageError, FileExistsError):
    """Saving would replace something that it may not."""


class MissingKeyError(HubDescError, KeyError):
    """A look-up by name or key failed."""


class MissingIndexError(HubDescError, IndexError):
    """A look-up by index failed."""


class MissingAttributeError(HubDescError, AttributeError):
    """A look-up of an attribute failed."""


class HubDescWarning(UserWarning):
    """Something was kept or read, but does not act as one might assume."""


def warn(message: str) -> None:
    """Warn at the caller's line: the nearest one that is not hubdesc's, Paddle's or contextlib's."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn("\n".join(map(printable, message.split("\n"))), HubDescWarning, stacklevel=level)


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def bullets(lines: Sequence[str] | Mapping[str, str]) -> str:
    """Problems of one kind as an indented list, to follow a colon."""
    items = [f"{name}: {why}" for name, why in lines.items()] if isinstance(lines, Mapping) else list(lines)
    if len(items) > _MOST_LISTED:
        items[_MOST_LISTED:] = [f"and {len(items) - _MOST_LISTED} more"]
    return "".join(f"\n  {printable(item)}" for item in items)


def suggest(name: object, known: Iterable[str]) -> str | None:
    """A hint that offers the known names nearest to a wrong one."""
    near = difflib.get_close_matches(str(name), [each for each in known if each != name], n=3, cutoff=0.5)
    return f"Did you mean {' or '.join(map(repr, near))}?" if near else None
