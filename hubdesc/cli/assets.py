"""The options that add and remove assets."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Annotated

import typer

from hubdesc.errors import UsageError
from hubdesc.formats.native.assets import local_file

AssetOption = Annotated[
    list[str] | None,
    typer.Option("--asset", metavar="[NAME=]FILE", help="Add or replace an asset. It repeats."),
]


def parse_assets(added: Iterable[str], removed: Iterable[str] = ()) -> dict[str, str | None]:
    """As `assets=` takes them. A file that has "=" in its path needs no name."""
    assets: dict[str, str | None] = dict.fromkeys(removed)
    for text in added:
        name, _, file = text.partition("=")
        if not file or "://" in name or os.path.isfile(text):
            name, file = local_file(text).name, text
        if name in assets:
            raise UsageError(
                f"the asset {name!r} is given twice", hint="Choose names with --asset NAME=FILE."
            )
        assets[name] = file
    return assets
