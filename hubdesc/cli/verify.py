"""hubdesc verify"""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from hubdesc.api.verification import examine
from hubdesc.cli import output


def verify(
    path: output.PathArgument,
    allow_type: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A type that your own code registers: no failure. Repeatable."),
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Check every file, and that this installation has the module's types and operators."""
    with output.progress_bar():
        verdict = examine(path)
    unknown = [name for name in verdict.unknown_types if name not in (allow_type or ())]
    ok = not (verdict.missing or verdict.changed or unknown or verdict.unsupported_operators)
    if json:
        lists = {"changed": list(verdict.changed), "reasons": verdict.changed, "unknown_types": unknown}
        output.say_json({"ok": ok, **dataclasses.asdict(verdict), **lists})
    else:
        for label, lines in (
            ("missing", verdict.missing),
            ("changed", [f"{file}: {reason}" for file, reason in verdict.changed.items()]),
            ("extra", verdict.extra),
            ("unknown type", unknown),
            ("unsupported", verdict.unsupported_operators),
            ("digest", [verdict.digest] if verdict.digest else []),
        ):
            for line in lines:
                output.say(f"{label}: {line}")
        if verdict.format == "paddlehub":
            output.say("note: PaddleHub stores no digests, so only sizes and headers were checked")
        output.say("OK" if ok else "FAILED")
    raise typer.Exit(0 if ok else 1)
