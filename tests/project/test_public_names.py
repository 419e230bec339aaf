"""A program written against a release keeps working. A line of public_names.txt may only gain keywords."""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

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


def test_the_public_names_and_signatures_are_the_pinned_ones():
    assert sorted(public_lines()) == sorted(PINNED)


def test_the_api_reference_is_whole_and_current():
    listed = {name.partition(".")[0] for names in api_reference.SECTIONS.values() for name in names.split()}
    elsewhere = {name for name in hubdesc.__all__ if name.endswith(("Error", "Warning", "_pb2"))}
    assert listed | elsewhere == set(hubdesc.__all__)
    assert api_reference.PAGE.read_text("utf-8") == api_reference.reference(), "run `make docs`"
