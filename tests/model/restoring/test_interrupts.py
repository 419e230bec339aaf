import contextlib
import gc
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from os.path import basename

import paddle
import pytest

import hubdesc
from hubdesc.model.interrupts import uninterrupted
from tests.model.models import Net, prepared, state, values

CHANGING = ("filling.py", "applying.py", "restoring.py", "interrupts.py", "resume.py", "selection.py")


@contextlib.contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def outcomes(build, change, look):
    """What `look` sees after Ctrl-C at one after the other of the calls that `change` makes."""
    seen = []
    for position in range(0, 10**6, 3):
        calls, target = iter(range(position, -1, -1)), build()

        def interrupt(frame, event, _, calls=calls):
            if (
                event == "call"
                and basename(frame.f_back.f_code.co_filename) in CHANGING
                and next(calls, 1) == 0
            ):
                signal.raise_signal(signal.SIGINT)

        try:
            gc.disable()  # Python ignores what a collector's callback raises, and hypothesis has one
            with handling(signal.SIGINT, signal.default_int_handler):
                sys.setprofile(interrupt)
                change(target)
        except KeyboardInterrupt:
            seen.append(look(target))
        else:
            assert next(calls, None) is not None, "the interrupt was swallowed"
            return seen, look(target)
        finally:
            sys.setprofile(None)
            gc.enable()


def fresh():
    paddle.seed(0)
    return Net()


def test_restore_changes_weights_attributes_and_optimizer_together(saved):
    def build(model):
        return model, paddle.optimizer.Momentum(0.1, parameters=model.parameters())

    def look(run):
        return state(run[0])[:2], len(run[1].state_dict())

    source, optimizer = build(prepared())
    source(paddle.ones([1, 3])).sum().backward()
    optimizer.step()
    module = saved(source, optimizer=optimizer)
    seen, new = outcomes(lambda: build(fresh()), lambda run: module.restore(run[0], optimizer=run[1]), look)
    old = look(build(fresh()))
    assert seen == [old] * seen.count(old) + [new] * seen.count(new)
    assert seen[0] == old != new == seen[-1]


@pytest.mark.parametrize(
    "change",
    [lambda net, desc: hubdesc.apply(desc, net), lambda net, desc: hubdesc.select(net).freeze()],
    ids=["apply", "freeze"],
)
def test_attributes_change_together(change):
    desc = hubdesc.describe(prepared())
    seen, new = outcomes(Net, lambda net: change(net, desc), hubdesc.describe)
    assert set(seen) == {hubdesc.describe(Net()), new}


def test_a_users_handler_runs_once_afterwards_and_is_back_in_place():
    events = []

    def handler(number, frame):
        events.append(signal.getsignal(number) is handler)

    with handling(signal.SIGTERM, handler), handling(signal.SIGINT, signal.default_int_handler):
        with pytest.raises(KeyboardInterrupt), uninterrupted():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            events.append("done")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert events == ["done", True]


def test_restore_works_in_another_thread(saved):
    source, target = prepared(), Net()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(saved(source).restore, target).result()
    assert values(target) == values(source)
