"""The values of `edit --extra`: strict JSON, and for anything else what a shell has probably done to it."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hubdesc.cli.settings import parse_number
from hubdesc.errors import UsageError, suggest, warn
from hubdesc.formats.native.assets import local_file
from hubdesc.store.files import naming, read_message
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.object_spec import is_text
from hubdesc.values.sameness import same

_QUOTING = (
    """Write --extra 'note="text"' in bash and PowerShell 7.3 or later, and --extra "note=\\"text\\"" in """
    "cmd. In any shell, --extra NAME=@FILE reads the JSON from a file."
)
_CAUSES = {
    r"\A[^\"]*\\\"": f"The backslashes before its quotes are too many for this shell. {_QUOTING}",
    r"\A[^\"]*['‘’“”]": f"JSON's text stands between straight double quotes. {_QUOTING}",
    r"\A[^\"]*\b(True|False|None|TRUE|FALSE|NULL)\b": "JSON spells these as true, false and null.",
    r"\A[+-]?[0-9.,_]+\Z": f"JSON writes a number as 7, 0.5 or 1e-7, and text in double quotes. {_QUOTING}",
    r"\A[^\"]*\Z": f"Text needs double quotes, which the shell removes unless they are protected. {_QUOTING}",
    r"\\[^\"\\/bfnrtu]": "Inside JSON's text, write each backslash twice.",
}


def parse_extras(settings: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for setting in settings:
        name, _, text = (part.strip() for part in setting.partition("="))
        if name.startswith("'"):  # and so '["1"]' has become '[1]'
            problem = f"the single quotes around {setting} reached hubdesc, as they do in cmd"
            raise UsageError(problem, path="--extra", hint=_QUOTING)
        if not name or not text or not is_text(setting):
            hint = "To remove an entry, use --remove-extra NAME."
            raise UsageError(f"--extra takes NAME=JSON, not {setting!r}", hint=hint)
        try:
            value = _from_file(text[1:]) if text.startswith("@") else _parsed(text)
        except UsageError as error:
            error.path = f"--extra {name}"
            raise
        if not same(values.setdefault(name, value), value):
            raise UsageError(f"--extra {name} is given twice, with different values")
        if re.fullmatch(r"[0-9]+\.[0-9]+0", text):
            warn(f'--extra {name} is the number {value}. If you meant the text "{text}": {_QUOTING}')
    return values


def with_extras(old: Mapping[Any, Any], added: Mapping[str, Any], removed: Collection[str]) -> dict[Any, Any]:
    for name in removed:
        if name in added:
            raise UsageError(f"{name!r} is given to both --extra and --remove-extra", hint="Drop one.")
        if name not in old:
            hint = suggest(name, map(str, old)) or "`hubdesc inspect` lists the entries."
            raise UsageError(f"extra_info has no entry {name!r} to remove", hint=hint)
    return {**{key: value for key, value in old.items() if key not in removed}, **added}


def _from_file(path: str) -> Any:
    with naming(file := local_file(path)):
        return _parsed(read_message(file, MAX_BYTES))


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_once, parse_float=parse_number, parse_constant=_refuse)
    except UsageError:
        raise
    except UnicodeDecodeError:
        raise UsageError("the file is not Unicode text", hint="Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        if isinstance(text, bytes):
            raise UsageError(f"the file is not JSON: {reason}") from None
        hint = next((hint for sign, hint in _CAUSES.items() if re.search(sign, text)), _QUOTING)
        raise UsageError(
            f"the value arrived as {text:.200}, which is not JSON: {reason}", hint=hint
        ) from None
    except (RecursionError, ValueError):
        raise UsageError("the JSON is nested too deeply, or has an integer of thousands of digits") from None


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise UsageError(
            f"one object has the key {repeated[0]!r} twice", hint="Keep the value that you mean."
        )
    return dict(pairs)


def _refuse(constant: str) -> None:
    hint = "Write null for a missing value. Python can store such a float: see Module.save(desc=)."
    raise UsageError(f"JSON has no number {constant}", hint=hint)
