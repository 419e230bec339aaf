"""A program written against a release keeps working. Add lines to public_names.txt; change none."""

import ast
import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest
import typer

import hubdesc
from docs import api_reference
from hubdesc.cli import app

PINNED = Path(__file__).with_name("public_names.txt").read_text().splitlines()


def shape_of(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if not parameter.name.startswith("_")
    ]
    return re.sub(r"<object object at \w+>", "<unset>", str(inspect.Signature(parameters)))


def public_lines():
    items = {name: getattr(hubdesc, name) for name in hubdesc.__all__}
    testing, messages = items.pop("testing"), items.pop("module_desc_pb2")
    items |= {f"testing.{name}": getattr(testing, name) for name in testing.__all__}
    yield from (f"module_desc_pb2.{key} = {number}" for key, number in messages.DataType.items())
    for field in messages.FlexibleData.DESCRIPTOR.fields:
        yield f"module_desc_pb2.FlexibleData.{field.name} = {field.number}"
    for name, item in items.items():
        if inspect.isfunction(item):
            yield name + shape_of(item)
        elif issubclass(item, Exception):
            yield f"{name} < " + ", ".join(base.__name__ for base in item.__bases__)
        else:
            is_made_by_users = name not in ("Module", "Selection", "Registry")
            yield name + (shape_of(item) if dataclasses.is_dataclass(item) or is_made_by_users else "")
            for key, member in vars(item).items():
                if isinstance(member, property | cached_property) and not key.startswith("_"):
                    yield f"{name}.{key}"
                elif inspect.isroutine(member) and not key.startswith("_"):
                    yield f"{name}.{key}" + shape_of(getattr(item, key))
    yield from command_lines("$ hubdesc", typer.main.get_command(app))


def command_lines(start, group):
    for name, command in group.commands.items():
        yield from (f"{start} {name} {parameter.opts[0]}" for parameter in command.params)
        yield from command_lines(f"{start} {name}", command) if hasattr(command, "commands") else ()


def still_serves(new, old):
    """Whether a call that fitted the old line fits the new one: it may only have gained optional keywords."""
    if new.partition("(")[0] != old.partition("(")[0]:
        return False
    if "(" not in old:
        return True
    was, now = (
        ast.parse(f"def f({re.sub('<.*?>', '...', line.partition('(')[2] or ')')}: pass").body[0].args
        for line in (old, new)
    )
    keywords = [
        {
            name.arg: default and ast.dump(default)
            for name, default in zip(a.kwonlyargs, a.kw_defaults, strict=True)
        }
        for a in (was, now)
    ]
    for arguments in (was, now):
        arguments.kwonlyargs = arguments.kw_defaults = []
    gained = [keywords[1][name] for name in keywords[1].keys() - keywords[0].keys()]
    return ast.dump(was) == ast.dump(now) and keywords[0].items() <= keywords[1].items() and all(gained)


def test_every_public_name_and_signature_is_pinned():
    assert [line for line in public_lines() if line not in PINNED] == []


def test_every_pinned_call_still_fits():
    lines = list(public_lines())
    pinned = [line.replace("select()", "Selection") for line in PINNED]
    assert [old for old in pinned if not any(still_serves(new, old) for new in lines)] == []


@pytest.mark.parametrize(
    "new", ["f(b, *, k=1)", "f(a, *, k=2)", "f(a, *, j=1)", "f(a, *, k=1, j)", "g(a, *, k=1)"]
)
def test_a_break_would_show(new):
    assert still_serves("f(a, *, j=0, k=1)", "f(a, *, k=1)")
    assert not still_serves(new, "f(a, *, k=1)")


def test_the_api_reference_is_whole_and_current():
    listed = {name.partition(".")[0] for names in api_reference.SECTIONS.values() for name in names.split()}
    elsewhere = {name for name in hubdesc.__all__ if name.endswith(("Error", "Warning", "_pb2"))}
    assert listed | elsewhere == set(hubdesc.__all__)
    assert api_reference.PAGE.read_text("utf-8") == api_reference.reference(), "run `make docs`"
