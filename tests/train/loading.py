"""A run that is cut and resumed, for the tests of the loader."""

import random
import sys

import numpy as np
import paddle
import pytest

import hubdesc

needs_workers = pytest.mark.skipif(sys.platform != "linux", reason="Paddle has workers on Linux only")
WORKERS = [0, pytest.param(2, marks=needs_workers)]


def started(make, seed=0):
    random.seed(seed), np.random.seed(seed), paddle.seed(seed)
    return hubdesc.ResumableLoader(make())


def events(batches, epochs=3):
    """Each batch, with numbers that the loop draws from the global generators."""
    for epoch in batches.epochs(epochs):
        for batch in batches:
            yield epoch, batch.tolist(), random.random(), np.random.rand(), paddle.rand([1]).item()
        yield epoch, "end"


def stored(batches):
    return hubdesc.loads(hubdesc.dumps(batches.state_dict()))


def assert_resumes(make, stops, *, remake=None, epochs=3):
    """Returns the batches of the whole run."""
    batches, whole, states = started(make), [], {}
    for event in events(batches, epochs):
        whole.append(event)
        if len(whole) in stops:
            states[len(whole)] = stored(batches)
    for stop in stops:
        resumed = started(remake or make, seed=1)
        resumed.set_state_dict(states[stop])
        assert list(events(resumed, epochs)) == whole[stop:], stop
    return [event[1] for event in whole if event[1] != "end"]
