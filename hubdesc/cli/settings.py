"""Attributes, metadata and assets as typed on a command line. Values are parsed, never evaluated."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import typer

from hubdesc.descriptor.editing import check_attribute_names, check_multiplier
from hubdesc.descriptor.specs import checked_info
from hubdesc.errors import UsageError, suggest
from hubdesc.formats.native.assets import local_file
from hubdesc.values import paddle_types
from hubdesc.values.entries import Number
from hubdesc.values.object_spec import ObjectSpec, is_text

STOP_GRADIENT = "stop_gradient"

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NONE = ("none", "null")
_NUMBER = re.compile(r"[+-]?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_CALL = re.compile(r"(?:paddle\.)?(?:regularizer\.|nn\.(?:clip\.)?)?(\w+)\s*\((.*)\)", re.DOTALL)
_ARGUMENT = re.compile(r"""(?:(\w+)\s*=\s*)?("[^"]*"|'[^']*'|[^,"'=()\s]+)\s*(?:,\s*|$)""")
_EXAMPLES = {
    "--set": "For example: --set trainable=false",
    "--info": 'For example: --info "summary=Quote text that has spaces"',
}

AssetOption = Annotated[
    list[str] | None,
    typer.Option("--asset", metavar="[NAME=]FILE", help="Add or replace an asset. It may be repeated."),
]


def parse_attributes(settings: Iterable[str], *implied: Mapping[str, Any]) -> dict[str, Any]:
    """The values of `--set`, as ParamSpec and VarSpec take them, with those that other options stand for."""
    values: dict[str, Any] = {}
    for name, value in (item for each in implied for item in each.items()):
        _keep(values, name, value)
    for name, text in _pairs("--set", settings):
        if name != STOP_GRADIENT:
            check_attribute_names([name])
        try:
            _keep(values, name, _PARSERS.get(name, _refuse)(_unquoted(text).strip()))
        except UsageError as error:
            error.path = f"--set {name}"
            raise
    return values


def parse_info(settings: Iterable[str]) -> dict[str, str]:
    """The values of `--info`, which are text whatever they look like."""
    values: dict[str, str] = {}
    for name, text in _pairs("--info", settings):
        _keep(values, name, text)
    try:
        return dict(checked_info(values))
    except UsageError as error:
        error.hint = error.hint and error.hint.replace("in extra_info", "in --extra NAME=JSON")
        raise


def _pairs(option: str, settings: Iterable[str]) -> list[tuple[str, str]]:
    pairs = []
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or not is_text(setting):
            raise UsageError(f"{option} takes NAME=VALUE, not {setting!r}", hint=_EXAMPLES[option])
        pairs.append((name.strip().lower().replace("-", "_"), text.strip()))
    return pairs


def _keep(values: dict[str, Any], name: str, value: Any) -> None:
    if values.setdefault(name, value) != value:
        raise UsageError(f"{name} is given twice, with different values", hint="Keep the one that you mean.")


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _refuse(text: str) -> None:
    raise UsageError("this can be set only from Python", hint="Use ModuleDesc.edit and Module.save(desc=).")


def _flag(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise UsageError(f"{text!r} is neither true nor false")
    return _TRUTH[text.lower()]


def parse_number(text: str) -> float:
    match = _NUMBER.fullmatch(text)
    if not match:
        raise UsageError(f"{text!r} is no number", hint="Write it as 0.1 or 1e-7, with a point.")
    number = float(text)
    if not math.isfinite(number) or (number == 0 and match[1].strip("0.")):
        raise UsageError(f"{text} is out of a float's range")
    return number


def _object(text: str, names: tuple[str, ...]) -> ObjectSpec | None:
    if text.lower() in _NONE:
        return None
    call = _CALL.fullmatch(text)
    spellings = {old.lower(): name for old, name in paddle_types.CURRENT_NAMES.items() if name in names}
    if not call or call[1].lower() not in spellings:
        forms = ", ".join(f"{n}({', '.join(paddle_types.PADDLE_TYPES[n].fields)})" for n in names)
        typed = re.split(r"[^\w.]", text[:80])[0].rpartition(".")[2]
        hint = suggest(typed, names)
        if name := spellings.get(typed.lower()):
            number = "0.0001" if name in paddle_types.REGULARIZERS else "1.0"
            hint = f'Give its arguments in parentheses, and quote it for the shell: "{name}({number})".'
        raise UsageError(f"{text!r} is not one of: none, {forms}", hint=hint)
    name = spellings[call[1].lower()]
    known = paddle_types.PADDLE_TYPES[name]
    parsers: dict[Any, Callable[[str], Any]] = {Number: parse_number, bool: _flag, str: _unquoted}
    fields = {key: parsers[known.fields[key]](raw) for key, raw in _arguments(name, call[2].strip()).items()}
    if "max" in fields:
        fields.setdefault("min", -fields["max"])  # as Paddle does
    fields = {**known.defaults, **fields}
    for key in known.fields:
        if key not in fields:
            raise UsageError(f"{name} needs {key}")
    if (
        fields.get("coeff", 0) < 0
        or fields.get("clip_norm", 1) <= 0
        or fields.get("min", 0) > fields.get("max", 0)
    ):
        raise UsageError(f"{text!r} is out of range: coeff >= 0, clip_norm > 0 and max >= min must hold")
    return ObjectSpec(name, {key: fields[key] for key in known.fields})


def _arguments(name: str, text: str) -> dict[str, str]:
    keys = list(paddle_types.PADDLE_TYPES[name].fields)
    found: dict[str, str] = {}
    position, by_name = 0, False
    while position < len(text):
        argument = _ARGUMENT.match(text, position)
        if argument is None or len(found) == len(keys) or (by_name and not argument[1]):
            raise UsageError(f"{name} takes ({', '.join(keys)}), not ({text})")
        key, by_name = argument[1] or keys[len(found)], bool(argument[1])
        if key not in keys or key in found:
            raise UsageError(f"{name} takes each of ({', '.join(keys)}) once, and got {key!r}")
        found[key], position = argument[2], argument.end()
    return found


def _flag_or_none(text: str) -> bool | None:
    return None if text.lower() in _NONE else _flag(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    STOP_GRADIENT: _flag,
    "trainable": _flag,
    "need_clip": _flag,
    "use_global_stats": _flag_or_none,
    "do_model_average": _flag_or_none,
    "learning_rate": lambda text: check_multiplier(parse_number(text)),
    "regularizer": lambda text: _object(text, paddle_types.REGULARIZERS),
    "clip": lambda text: _object(text, paddle_types.CLIPS),
}


def parse_assets(added: Iterable[str], removed: Iterable[str] = ()) -> dict[str, str | None]:
    """As `assets=` takes them. A file that has "=" in its path needs no name."""
    assets: dict[str, str | None] = dict.fromkeys(removed)
    for text in added:
        name, _, file = text.partition("=")
        if not file or "://" in name or os.path.isfile(text):
            name, file = local_file(text).name, text
        if name in assets:
            raise UsageError(
                f"the asset {name!r} is given twice", hint="Choose names with --asset NAME=FILE."
            )
        assets[name] = file
    return assets
