"""The `hubdesc` command: parse the arguments, call the library, print."""

from __future__ import annotations

import atexit
import gc
import io
import sys
import warnings

import typer

from hubdesc.cli import convert, diff, edit, inspect, output, verify
from hubdesc.errors import HubDescError, HubDescWarning

app = typer.Typer(
    help="Look into, check, compare, change and convert modules. A PATH is a folder, an archive, "
    "a URL or a descriptor file. Exit status: 0 success, 1 a difference or a failed check, "
    "2 bad use or unreadable input.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (inspect.inspect, verify.verify, diff.diff, edit.edit, convert.convert):
    app.command()(command)


def main() -> None:
    # Searching the imported modules for garbage, now and at exit, is a sixth of a short command's time.
    gc.freeze()
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", HubDescWarning)
        warnings.showwarning = lambda message, *_: output.complain("warning", str(message))
        try:
            app(prog_name="hubdesc")
        except (HubDescError, OSError) as error:
            output.complain("error", str(error).replace("overwrite=True", "--overwrite"))
            sys.exit(2)
