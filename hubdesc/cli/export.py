"""hubdesc export"""

from __future__ import annotations

from typing import Annotated

import typer

from hubdesc.api.module import load
from hubdesc.cli import output


def export(
    source: Annotated[str, typer.Argument(metavar="SRC", show_default=False)],
    destination: Annotated[str, typer.Argument(metavar="DST", show_default=False)],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is at DST.")] = False,
    key: Annotated[str | None, typer.Option(help="The entry of a nested checkpoint.")] = None,
) -> None:
    """Write SRC's weights alone, for other tools. DST ends in .pdparams or .safetensors."""
    with output.progress_bar():
        load(source, key=key).export(destination, overwrite=overwrite)
    output.say(f"Wrote {destination}")
