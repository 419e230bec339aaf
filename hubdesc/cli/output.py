"""Printing. Text from a module is never markup, and never drives the terminal."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import typer

from hubdesc.descriptor.differences import spell
from hubdesc.errors import printable
from hubdesc.store import progress
from hubdesc.values.object_spec import ObjectSpec

_MOST_ITEMS = 2**16  # of an array that is printed whole

_A_MODEL = "A module, an export or a weight file, as a file, a folder, an archive or a URL."

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
PathArgument = Annotated[str, typer.Argument(metavar="PATH", help=_A_MODEL)]
SourceArgument = Annotated[str, typer.Argument(metavar="SRC", help=_A_MODEL)]
EntryOption = Annotated[
    str | None,
    typer.Option(
        "--entry", metavar="KEY", help="Choose one entry of a nested checkpoint, or one of several models."
    ),
]
BaseOption = Annotated[
    str | None, typer.Option("--base", metavar="PATH", help="Take what an adapter borrows from this model.")
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="URL", help='Read a published name, such as "lac>=1", from this store.'),
]
DigestOption = Annotated[
    str | None,
    typer.Option("--digest", metavar="DIGEST", help="Demand this digest, as `hubdesc verify` prints it."),
]
PublicKeyOption = Annotated[
    str | None, typer.Option("--key", metavar="PEM", help="Demand a signature that fits this public key.")
]


def say(line: str, *, bold: int = 0) -> None:
    """`bold` is a number of leading characters."""
    line = printable(line)
    if bold and sys.stdout.isatty():  # echo translates the style for Windows' older console
        typer.echo(typer.style(line[:bold], bold=True) + line[bold:], sys.stdout)
    else:
        _print(line)


def _print(text: str, end: str = "\n", flush: bool = False) -> None:
    """A reader that leaves early, as `head` does, changes neither the work nor the exit status."""
    try:
        print(text, end=end, flush=flush)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def finish() -> None:
    _print("", end="", flush=True)


def complain(level: str, message: str) -> None:
    print(f"{level}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def say_json(value: Any) -> None:
    _print(json.dumps(_jsonable(value), indent=2, allow_nan=False))


def _jsonable(value: Any) -> Any:
    """What JSON has no form for becomes text."""
    if value is None or type(value) in (str, bool):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else repr(value)
    if type(value) is int:
        return value if value.bit_length() < 4096 else hex(value)
    if isinstance(value, ObjectSpec):
        return {"name": value.name, "fields": _jsonable(value.fields)}
    if dataclasses.is_dataclass(value):
        return {field.name: _jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        by_text = {key if type(key) is str else spell(key): _jsonable(item) for key, item in value.items()}
        return by_text if len(by_text) == len(value) else _jsonable(list(value.items()))
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_jsonable, value), key=str)
    if (
        isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "biuf"
        and 0 < value.size <= _MOST_ITEMS
    ):
        return _jsonable(value.tolist())
    return spell(value)


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Show the library's long work, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    with bar, progress.watched_by(_Bar(bar)):
        yield


class _Bar:
    def __init__(self, bar: Any) -> None:
        self._bar = bar
        self._task = None

    def begin(self, work: str, total_bytes: int | None) -> None:
        if self._task is not None:
            self._bar.remove_task(self._task)
        self._task = self._bar.add_task(work, total=total_bytes)

    def advance(self, count: int) -> None:
        if self._task is not None:
            self._bar.advance(self._task, count)
