"""The names that Windows cannot give a file. It would fail, use another name, or write to a device."""

from __future__ import annotations

import re

_CHARACTER = re.compile(r'[\0-\x1f<>:"|?*]')
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³])(?= *(\.|$))", re.IGNORECASE)


def bad_character(path: str) -> str | None:
    found = _CHARACTER.search(path)
    return found and f"Windows allows no {found[0]!r} in a name"


def fault_on_windows(path: str) -> str | None:
    """What is wrong there with a relative path with "/", on any of its versions."""
    for name in path.split("/"):
        if device := _DEVICE.match(name):
            return f"Windows keeps the name {device[0].upper()} for a device"
        if name.endswith((".", " ")) and name not in (".", ".."):
            return "Windows drops a dot or a space from the end of a name"
    return bad_character(path)
