"""graph.json of versions 1 and 2."""

from __future__ import annotations

import json
from typing import Any

_NOTES = "notes"
_OF_A_PROGRAM = ("points", "takes", "returns", "refusal")
_OF_THE_GRAPH = ("internal_names", "is_export")


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """Where the document is malformed, this raises whatever Python does, and the caller names the file.

    These versions kept all but the steps as text, in the one step of a last program.
    """
    programs, notes = list(document["programs"]), {}
    if programs and [step["op"] for step in programs[-1]["body"]["steps"]] == [_NOTES]:
        notes = json.loads(programs.pop()["body"]["steps"][0]["args"]["json"])
    noted = zip(programs, notes.get("programs", [{}] * len(programs)), strict=True)
    programs = [{**program, **_only(_OF_A_PROGRAM, own)} for program, own in noted]
    return {**document, **_only(_OF_THE_GRAPH, notes), "programs": programs}


def _only(names: tuple[str, ...], notes: dict[str, Any]) -> dict[str, Any]:
    return {name: note for name, note in notes.items() if name in names}
