"""Settings that are each valid but contradict one another."""

from __future__ import annotations

from collections.abc import Mapping

from hubdesc.descriptor.specs import Description
from hubdesc.errors import UsageError, bullets
from hubdesc.values import paddle_types
from hubdesc.values.object_spec import ObjectSpec


def check_clip_groups(clips: Mapping[str, ObjectSpec | None]) -> None:
    """Parameters that share a global-norm `group_name` are clipped as one, so by one setting."""
    users = [(name, clip) for name, clip in clips.items() if clip]
    first_users = {id(clip): (name, clip) for name, clip in reversed(users)}
    groups: dict[str, dict[str, str]] = {}
    for name, clip in reversed(first_users.values()):
        if paddle_types.CURRENT_NAMES.get(clip.name) == "ClipGradByGlobalNorm":
            fields = paddle_types.modernize(clip).fields
            norm = fields.get("clip_norm")
            norm = float(norm) if type(norm) is int and abs(norm) < 2**63 else norm
            setting = f"clip_norm={norm}, auto_skip_clip={fields['auto_skip_clip']}"
            groups.setdefault(repr(fields["group_name"]), {}).setdefault(setting, name)
    conflicts = [
        f"group {group}: {name} has {setting}"
        for group, settings in groups.items()
        if len(settings) > 1
        for setting, name in settings.items()
    ]
    if conflicts:
        raise UsageError(
            "global-norm clips with one group_name have different settings:" + bullets(conflicts),
            hint="Give them the same clip, or different group names.",
        )


def check_ties(desc: Description) -> None:
    """Tied names are one tensor, so they have one spec."""
    problems = {}
    for alias, first in desc.ties.items():
        table = desc.params if first in desc.params else desc.variables
        other = desc.variables if table is desc.params else desc.params
        if first not in table or first in desc.ties:
            problems[alias] = f"tied to {first!r}, which is no first name"
        elif alias not in table and alias in other:
            problems[alias] = f"tied to {first!r}, but only one of them is a parameter"
        elif table.get(alias, table[first]) != table[first]:
            problems[alias] = f"tied to {first!r}, which has other attributes"
    if problems:
        raise UsageError("tied names contradict each other:" + bullets(problems))
