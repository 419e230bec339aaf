"""hubdesc verify"""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from hubdesc import verifying as verification
from hubdesc.cli import output


def verify(
    path: output.PathArgument,
    allow_type: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A type that your own code registers: no failure. Repeatable."),
    ] = None,
    json: output.JsonFlag = False,
    key: Annotated[
        str | None, typer.Option(metavar="PEM", help="Demand a signature for this public key.")
    ] = None,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
) -> None:
    """Check every file, and that this installation has the module's types and operators."""
    with output.progress_bar():
        verdict = verification.verify(
            path, allow_types=allow_type or (), public_key=key, key=entry, base=base
        )
    if json:
        output.say_json({"ok": verdict.ok, **dataclasses.asdict(verdict)})
    else:
        for label, lines in (
            ("missing", verdict.missing),
            ("changed", [f"{file}: {reason}" for file, reason in verdict.reasons.items()]),
            ("extra", verdict.extra),
            ("malformed", verdict.malformed),
            ("unknown type", verdict.unknown_types),
            ("unsupported", verdict.unsupported_operators),
            ("digest", [verdict.digest] if verdict.digest else []),
            ("note", verdict.notes),
        ):
            for line in lines:
                output.say(f"{label}: {line}")
        output.say("OK" if verdict.ok else "FAILED")
    raise typer.Exit(0 if verdict.ok else 1)
