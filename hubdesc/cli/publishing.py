"""The commands for a store of named modules: publish and list."""

from __future__ import annotations

from typing import Annotated

import typer

from hubdesc import publishing
from hubdesc.cli import output
from hubdesc.store.locations import Place, label_of

Store = Annotated[str, typer.Option(metavar="URL", help="A folder or a URL.")]


def publish(
    path: output.PathArgument,
    store: Store,
    base: Annotated[
        str | None, typer.Option(metavar="NAME", help="An adapter's base in the store, such as llama==1.0.")
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Put a module into a store, under its name and version."""
    with output.progress_bar():
        entry = publishing.publish(path, store, base=base)
    if json:
        output.say_json(entry)
    else:
        output.say(f"Published {entry} in {label_of(store)}")


def list_published(
    store: Store,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help='Only these, as in lac or "lac>=1".')
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Show the modules and versions that a store holds."""
    from rich import cells, filesize

    from hubdesc.catalog.finding import Catalog
    from hubdesc.catalog.names import Requirement

    entries = publishing.list_published(store, name)
    if name is not None and not entries:
        raise Catalog(Place.of(store)).lack_of(Requirement.of(name))
    if json:
        output.say_json(entries)
        return
    widest = max((cells.cell_len(str(entry)) for entry in entries), default=0)
    for entry in entries:
        title, size = cells.set_cell_size(str(entry), widest), filesize.decimal(entry.size)
        base = f"(adapter of {entry.bases[0]}) " if entry.bases else ""
        output.say(f"{title}  {entry.digest[:12]}  {size:>9}  {base}{entry.summary}".rstrip())
