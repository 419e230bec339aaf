"""Assertions for round-trip tests. They need Paddle only if they are given one of its objects."""

from __future__ import annotations

import tempfile
from pathlib import Path

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import printable
from hubdesc.loading import load
from hubdesc.saving import save
from hubdesc.values.codec import dumps, loads
from hubdesc.values.registry import Registry

__all__ = ["assert_round_trip", "assert_same"]


def assert_same(a: object, b: object, *, registry: Registry | None = None) -> None:
    """Raise AssertionError, with the path of the first difference, unless `a` and `b` are the same.

    Types, the bits of floats and the order of dicts must match. Layers, Programs and Modules are
    compared by their descriptors and weights, so a model can be compared with a module.
    """
    __tracebackhide__ = True
    from hubdesc.first_difference import first_difference

    if difference := first_difference(a, b, registry):
        raise AssertionError(printable(difference))


def assert_round_trip(value_or_model: object, *, registry: Registry | None = None) -> None:
    """Store a value, a descriptor or a model, read it back, and assert that it is the same.

    What cannot be stored raises the EncodeError that says why.
    """
    __tracebackhide__ = True
    from hubdesc.first_difference import is_paddle
    from hubdesc.module import Module

    given = value_or_model
    with tempfile.TemporaryDirectory(prefix="hubdesc-") as folder:
        path = Path(folder, "module")
        back: object
        if isinstance(given, ModuleDesc):
            back = ModuleDesc.from_bytes(given.to_bytes(registry=registry), registry=registry)
        elif isinstance(given, Module):
            given.save(path)
            back = load(path, registry=given._registry(registry))
        elif is_paddle(given, "Layer", "Program"):
            save(given, path, registry=registry)
            back = load(path, registry=registry)
        else:
            back = loads(dumps(given, registry=registry), registry=registry)
        assert_same(given, back, registry=registry)
