"""A program written against a release keeps working. Add lines to public_names.txt; change none."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import hubdesc
from hubdesc.cli import app


def shape_of(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if not parameter.name.startswith("_")
    ]
    return re.sub(r"<object object at \w+>", "<unset>", str(inspect.Signature(parameters)))


def public_lines():
    for name, item in ((name, getattr(hubdesc, name)) for name in hubdesc.__all__):
        if inspect.isfunction(item):
            yield name + shape_of(item)
        elif inspect.ismodule(item):
            yield from (f"{name}.{key} = {number}" for key, number in item.DataType.items())
            yield from (
                f"{name}.FlexibleData.{f.name} = {f.number}" for f in item.FlexibleData.DESCRIPTOR.fields
            )
        elif issubclass(item, Exception):
            yield f"{name} < " + ", ".join(base.__name__ for base in item.__bases__)
        else:
            yield name + (shape_of(item) if dataclasses.is_dataclass(item) else "")
            for key, member in vars(item).items():
                if isinstance(member, property) and not key.startswith("_"):
                    yield f"{name}.{key}"
                elif inspect.isroutine(member) and not key.startswith("_"):
                    yield f"{name}.{key}" + shape_of(getattr(item, key))
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"$ hubdesc {name} {parameter.opts[0]}" for parameter in command.params)


def test_the_public_names_and_signatures_are_pinned():
    assert list(public_lines()) == Path(__file__).with_name("public_names.txt").read_text().splitlines()
