"""hubdesc diff"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

import typer

from hubdesc.api import comparing
from hubdesc.api.loading import attach_base
from hubdesc.cli import output
from hubdesc.descriptor import differences
from hubdesc.descriptor.differences import Difference
from hubdesc.descriptor.manifest import TENSOR_ROLES
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.store.locations import Place


def diff(
    a: Annotated[str, typer.Argument(metavar="A", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", show_default=False)],
    weights: Annotated[bool, typer.Option("--weights", help="Also compare the tensors' values.")] = False,
    json: output.JsonFlag = False,
    entry: Annotated[
        str | None, typer.Option(metavar="KEY", help="The entry of each nested checkpoint.")
    ] = None,
    base: output.BaseOption = None,
) -> None:
    """Show what changed from module A to module B."""
    with output.progress_bar():
        old, new = (_open(path, weights, entry, base) for path in (a, b))
        changes = [*differences.diff(old.desc, new.desc), *comparing.diff_parts(old, new)]
        tensors = {}
        for role in TENSOR_ROLES if weights else ():
            sides = (getattr(contents, role.field) for contents in (old, new))
            tensors[role.field] = list(comparing.diff_tensors(*sides))
    identical = not changes and not any(tensors.values())
    if json:
        output.say_json({"same": identical, "changes": changes, **tensors})
    else:
        say_changes(changes)
        for section, found in tensors.items():
            for t in found:
                output.say(
                    f"{section} {t.name}: {t.differing:,} of {t.size:,} values differ, "
                    f"by up to {t.max_abs:.3g}, relative {t.relative:.3g}"
                )
        if identical:
            output.say("No differences." if weights else "No differences; the weights were not compared.")
    raise typer.Exit(0 if identical else 1)


def _open(path: str, weights: bool, entry: str | None, base: str | None) -> Contents:
    """The options are for the side, or the sides, that can use them."""
    options = ReadOptions(key=entry, needs_key=False)
    contents = open_unchecked(Place.of(path), options, lazily=not weights)
    if contents.base and base:
        attach_base(contents, base, None, None)
    return contents


def say_changes(changes: Iterable[Difference]) -> None:
    for change in changes:
        output.say(str(change))
