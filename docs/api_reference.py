"""Writes docs/api.md from the docstrings. Needs no Paddle."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import hubdesc

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Modules": "load save export Module Report",
    "Training": "select Selection make_optimizer schedule_of Checkpoints ResumableLoader RandomState StateOf",
    "Pipelines": "pack verify Verdict sign testing.assert_same testing.assert_round_trip",
    "Publishing": "publish list_published",
    "Descriptors": "describe apply ModuleDesc ParamSpec VarSpec Signature TensorSpec diff Difference Ragged",
    "Values": "dumps loads encode decode Registry ObjectSpec",
    "PaddleHub's calls": "from_pyobj_to_flexible_data from_flexible_data_to_pyobj "
    "from_param_to_flexible_data from_flexible_data_to_param",
    "Attribute paths": "rgetattr rsetattr rhasattr igetattr isetattr",
}
OPENING = """# API reference

`make docs` generates this page from the docstrings. These names and the [commands](command-line.md) are all
that is public, with the [errors](errors.md) and the generated [messages](format.md) in `module_desc_pb2`.

A `Location` is a path or a URL, and a `Source` is a location or a binary stream. A `Model` is a Layer or a
Program. A `Pattern` is a name, a glob, a compiled regex, or a list of these. [Terms](terms.md) explains the
other words. These arguments mean the same wherever they appear:

| Argument | Meaning |
|---|---|
| `assets` | The files that travel with the model, as a list of paths or a mapping from name to path |
| `max_bytes` | The largest size of an encoded value or descriptor. Weights and assets do not count. |
| `max_shard_size` | The number of bytes at which the weights are split into several files |
| `overwrite` | Whether an earlier module or exported file at `path` may be replaced |
| `registry` | The [registry](values.md) of your own classes. A `Module` defaults to that of `load`. |
| `storage_options` | The settings for the fsspec file system of [a URL](storage.md), such as credentials |
"""
_WIDTH = 110


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parts, is_keyword = [], False
    for key, parameter in signature.parameters.items():
        if key == "self" or key.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not is_keyword:
            parts.append("*")
        is_keyword |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        # Annotations are text here, which inspect would quote.
        text = str(parameter).replace(repr(parameter.annotation), str(parameter.annotation), 1)
        parts.append(re.sub(r"<object object at \w+>|<factory>", "...", text))
    returns = signature.return_annotation
    ending = ")" if inspect.isclass(function) or returns is signature.empty else f") -> {returns}"
    line = f"{name}({', '.join(parts)}{ending}"
    return (
        line if len(line) <= _WIDTH else f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + ending
    )


def _entry(level: int, name: str, item: Any) -> str:
    doc = inspect.cleandoc(item.__doc__ or "")
    if not doc or doc.startswith(f"{name}("):  # the second is what a dataclass makes up
        raise SystemExit(f"{name} has no docstring")
    is_made_by_users = not inspect.isclass(item) or name not in ("Module", "Selection")
    code = (
        f"```py\n{_signature(name.rpartition('.')[2], item)}\n```\n\n"
        if callable(item) and is_made_by_users
        else ""
    )
    return f"{'#' * level} `{name}`\n\n{code}{doc}\n"


def _entries(name: str) -> Iterator[str]:
    item = hubdesc.rgetattr(hubdesc, name)
    yield _entry(3, name, item)
    fields = {field.name for field in dataclasses.fields(item)} if dataclasses.is_dataclass(item) else ()
    for key, member in vars(item).items() if inspect.isclass(item) else ():
        is_member = isinstance(member, property | cached_property) or inspect.isroutine(member)
        if is_member and not key.startswith("_") and key not in fields:
            yield _entry(4, f"{name}.{key}", getattr(item, key))


def reference() -> str:
    parts = [OPENING]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(entry for name in names.split() for entry in _entries(name))]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8", newline="\n")
