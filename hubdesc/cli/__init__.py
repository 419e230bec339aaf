"""The `hubdesc` command: parse the arguments, call the library, print."""

from __future__ import annotations

import atexit
import gc
import io
import re
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import hubdesc
from hubdesc.cli import cache, changing, output, publishing, showing
from hubdesc.errors import HubDescError, HubDescWarning, NotFoundError, UsageError
from hubdesc.store.locations import label_of
from hubdesc.values import codec

_FLAGS = {"key": "--entry", "base": "--base"}


class _Command(TyperCommand):
    """Words that are left over have nearly always lost their quotes."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if rest := super().parse_args(ctx, args):
            raise UsageError(
                f"{self.name} has no use for the extra argument {label_of(rest[0])!r}",
                hint="Put a value in quotes if it has spaces or a *, and repeat an option for each of its "
                f"values. `hubdesc {self.name} --help` shows the arguments.",
            )
        return rest


app = typer.Typer(
    help="Look into, check, compare, change, convert, sign and publish models. `hubdesc COMMAND --help` "
    "explains a command.\n\nThe exit status is 0 for success, 1 for a difference or a failed check, and 2 "
    "for bad use or unreadable input.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    showing.inspect,
    showing.verify,
    showing.diff,
    changing.edit,
    changing.convert,
    changing.export,
    changing.sign,
    publishing.publish,
):
    app.command(cls=_Command)(command)
app.command("list", cls=_Command)(publishing.list_published)
app.add_typer(cache.app, name="cache")


def _say_version(is_asked: bool) -> None:
    if is_asked:
        output.say(f"hubdesc {hubdesc.__version__} ({'compiled' if codec.IS_COMPILED else 'Python'} codec)")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_say_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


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
            # On Windows typer would turn a pattern such as "*.bias" into the names of files.
            app(prog_name="hubdesc", windows_expand_args=False)
        except (HubDescError, OSError) as error:
            if isinstance(error, NotFoundError):
                error.hint = error.hint or "Check the path's spelling, and the folder that you are in."
            output.complain("error", _with_flags(str(error)))
            sys.exit(2)
        finally:
            output.finish()


def _with_flags(message: str) -> str:
    """The library's hints name its arguments."""
    message = message.replace("overwrite=True", "--overwrite").replace(" as store=", " as --store")
    message = re.sub(r"\b(key|base)=(?=['\"])", lambda found: f"{_FLAGS[found[1]]} ", message)
    return re.sub(r"\b(key|base)=(?!\w)", lambda found: _FLAGS[found[1]], message)
