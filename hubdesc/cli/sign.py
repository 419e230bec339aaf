"""hubdesc sign"""

from __future__ import annotations

from typing import Annotated

import typer

from hubdesc import saving
from hubdesc.cli import output
from hubdesc.store.locations import label_of


def sign(
    path: output.PathArgument,
    key: Annotated[
        str, typer.Option(metavar="PEM", help="The private key, on the curve P-256.", show_default=False)
    ],
) -> None:
    """Check a module, and write its signature, hubdesc.sig."""
    with output.progress_bar():
        saving.sign(path, key)
    output.say(f"Signed {label_of(path)}")
