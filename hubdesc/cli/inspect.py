"""hubdesc inspect"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from hubdesc.api.overview import COLUMNS, Overview, overview_of
from hubdesc.cli import output
from hubdesc.descriptor.outline import Outline
from hubdesc.descriptor.patterns import match_names
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.store.files import naming
from hubdesc.store.locations import Place


def inspect(
    path: output.PathArgument,
    select: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Show only these parameters. Repeatable.")
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Show a module's metadata, signatures, assets and layers. Reads no weights."""
    with output.progress_bar():
        folder = open_unchecked(Place.of(path), ReadOptions(), lazily=True)
    names = match_names(folder.desc.params, select or (), ties=folder.desc.ties)
    with naming(path):
        if json:
            output.say_json(_as_data(folder, names, bool(select)))
        else:
            _show(overview_of(folder, names))


def _as_data(folder: Contents, names: list[str], narrowed: bool) -> dict[str, Any]:
    desc, chosen = folder.desc, set(names)
    total = Outline(desc, names).total()

    def shown(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: v for name, v in table.items() if not narrowed or desc.ties.get(name, name) in chosen}

    return {
        "format": folder.format,
        "digest": folder.digest if folder.has_digests else None,  # PaddleHub's needs the weights
        "info": desc.info,
        "extra_info": desc.extra_info,
        "signatures": desc.signatures,
        "default_signature": desc.default_signature,
        "assets": folder.asset_sizes(),
        "optimizer": desc.optimizer,
        "size": total.size,
        "trainable_size": total.trainable_size,
        "params": shown(desc.params),
        "variables": shown(desc.variables),
        "ties": shown(desc.ties),
    }


def _show(overview: Overview) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def table(rows: Any, *columns: Column) -> Table:
        made = Table(*columns, box=None, pad_edge=False, show_header=bool(columns[0].header))
        for cells in rows:
            made.add_row(*map(Text, cells))
        return made

    def pairs(rows: Any) -> Table:
        return table(rows, Column(style="bold", no_wrap=True), Column(overflow="fold"))

    layer, shape, size, trainable, attributes = COLUMNS
    layers = table(
        (("  " * depth + label, *cells) for depth, (label, *cells) in overview.layers),
        Column(layer, overflow="fold"),
        Column(shape, overflow="fold"),
        Column(size, justify="right", no_wrap=True),
        Column(trainable, no_wrap=True),
        Column(attributes, no_wrap=True),
    )
    console = Console()
    with console.capture() as captured:
        console.print(pairs(overview.facts))
        for rows, part in ((overview.layers, layers), (overview.legend, pairs(overview.legend))):
            if rows:
                console.print()
                console.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
