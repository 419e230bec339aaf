"""hubdesc convert"""

from __future__ import annotations

from typing import Annotated

import typer

from hubdesc.cli import output
from hubdesc.cli.assets import AssetOption, parse_assets
from hubdesc.loading import load
from hubdesc.store.locations import label_of


def convert(
    source: Annotated[str, typer.Argument(metavar="SRC", show_default=False)],
    destination: Annotated[str, typer.Argument(metavar="DST", show_default=False)],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a module that is at DST.")] = False,
    max_shard_size: Annotated[
        int | None, typer.Option(metavar="BYTES", min=1, help="Split the weights anew, at this size.")
    ] = None,
    asset: AssetOption = None,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
) -> None:
    """Write SRC in hubdesc's format. DST is an archive if it ends in .tar, .tar.gz or .zip."""
    assets = parse_assets(asset or ())
    with output.progress_bar():
        load(source, key=entry, base=base).save(
            destination, overwrite=overwrite, max_shard_size=max_shard_size, assets=assets
        )
    output.say(f"Wrote {label_of(destination)}")
