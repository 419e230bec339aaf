"""Two steps on two ranks, and two more on another number."""

import dataclasses

import numpy as np
import paddle

import hubdesc
import hubdesc.testing
from tests.ranks.layouts import build, recorded_warnings, size, train


def prepare(folder):
    """The uninterrupted run, in one process."""
    paddle.seed(1)
    model, optimizer, _ = build("plain")
    model[3]._mean.set_value(paddle.rand([6]))
    hubdesc.save(model, folder / "start")
    for end in (2, 4):
        train(model, optimizer, range(end - 2, end))
        hubdesc.save(model, folder / f"plain-{end}", optimizer=optimizer)


def begin(folder, kind):
    model, optimizer, stepping = build(kind)
    start = hubdesc.load(folder / "start")
    with recorded_warnings():
        assert start.restore(model) == hubdesc.Report()
    assert hubdesc.describe(model).params.items() <= start.desc.params.items()
    assert hubdesc.apply(start.desc, model) == hubdesc.Report()
    train(model, stepping, range(2))
    hubdesc.save(model, folder / f"{kind}-2", optimizer=optimizer)


def go_on(folder, kind, source=None):
    model, optimizer, stepping = build(kind)
    source = source or kind
    with recorded_warnings() as messages:
        report = hubdesc.load(folder / f"{source}-2").restore(model, optimizer=optimizer)
    assert (report, messages) == (hubdesc.Report(), [])
    train(model, stepping, range(2, 4))
    hubdesc.save(model, folder / f"{source}-{kind}-on-{size()}", optimizer=optimizer)


def tensors_of(path):
    contents = hubdesc.load(path)._contents
    return {**contents.weights, **contents.optimizer_state}


def assert_alike(path, expected, tolerance=0):
    assert hubdesc.verify(path).ok
    hubdesc.testing.assert_same(
        *(dataclasses.replace(hubdesc.load(p).desc, state={}) for p in (path, expected))
    )
    found, wanted = tensors_of(path), tensors_of(expected)
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype), name
        np.testing.assert_allclose(found[name], values, rtol=tolerance, atol=tolerance, err_msg=name)
