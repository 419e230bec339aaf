"""hubdesc diff"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Annotated

import typer

from hubdesc import comparing
from hubdesc.cli import output
from hubdesc.descriptor import differences
from hubdesc.descriptor.differences import Difference
from hubdesc.descriptor.manifest import TENSOR_ROLES
from hubdesc.errors import IntegrityError, UsageError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.loading import attach_base
from hubdesc.module import Module
from hubdesc.store.locations import Place


def diff(
    a: Annotated[str, typer.Argument(metavar="A", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", show_default=False)],
    weights: Annotated[
        bool, typer.Option("--weights", help="Read and compare every tensor, whatever the digests say.")
    ] = False,
    json: output.JsonFlag = False,
    entry: Annotated[
        str | None, typer.Option(metavar="KEY", help="The entry of each nested checkpoint.")
    ] = None,
    base: output.BaseOption = None,
) -> None:
    """Show what changed from module A to module B, the tensors' values included."""
    with output.progress_bar():
        old, new = (_open(path, weights, entry, base) for path in (a, b))
        changes = [*differences.diff(old.desc, new.desc), *comparing.diff_parts(old, new)]
        for adapter, other in ((old, new), (new, old)):
            if adapter.base and not adapter.base_contents and not other.base:
                with contextlib.suppress(IntegrityError, UsageError):  # it is not the adapter's base
                    attach_base(adapter, Module(other), None, None)
        obstacle = None if weights else _obstacle(old, new, are_different=bool(changes))
        tensors: dict[str, list[comparing.TensorChange]] = {role.field: [] for role in TENSOR_ROLES}
        for role in () if obstacle else TENSOR_ROLES:
            every = (getattr(side, role.field) for side in (old, new))
            if sides := tuple(every) if weights else comparing.undecided(old, new, role):
                changes += comparing.diff_layouts(role, *sides)
                tensors[role.field] += comparing.diff_tensors(*sides)
    identical = not changes and not any(tensors.values())
    if json:
        output.say_json(
            {"same": identical, "changes": changes, **(dict.fromkeys(tensors) if obstacle else tensors)}
        )
    else:
        say_changes(changes)
        for section, found in tensors.items():
            for t in found:
                output.say(
                    f"{section} {t.name}: {t.differing:,} of {t.size:,} values differ, "
                    f"by up to {t.max_abs:.3g}, relative {t.relative:.3g}"
                )
        if identical:
            output.say("No differences.")
        if obstacle:
            output.say(f"The weights were not compared: {obstacle}.")
    raise typer.Exit(0 if identical else 1)


def _obstacle(old: Contents, new: Contents, are_different: bool) -> str | None:
    """Why the values cannot be compared, where the answer stands without them."""
    if any(side.manifest and side.part_digests() is None for side in (old, new)):
        return "a bare descriptor has none"
    lacks_base = any(side.base and not side.base_contents for side in (old, new))
    return (
        "give the adapter's base as --base" if are_different and lacks_base and old.base != new.base else None
    )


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
