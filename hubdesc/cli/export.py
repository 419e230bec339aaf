"""hubdesc export"""

from __future__ import annotations

from typing import Annotated

import typer

from hubdesc.cli import output
from hubdesc.loading import load
from hubdesc.store.locations import label_of


def export(
    source: Annotated[str, typer.Argument(metavar="SRC", show_default=False)],
    destination: Annotated[str, typer.Argument(metavar="DST", show_default=False)],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is at DST.")] = False,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
) -> None:
    """Write SRC's weights alone, for other tools. DST ends in .pdparams or .safetensors."""
    with output.progress_bar():
        load(source, key=entry, base=base).export(destination, overwrite=overwrite)
    output.say(f"Wrote {label_of(destination)}")
