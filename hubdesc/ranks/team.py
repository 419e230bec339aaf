"""The ranks that save or restore one model, and how they agree.

What they tell each other is JSON in a tensor: Paddle's collectives for objects use pickle.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import paddle
from paddle import distributed

from hubdesc import errors
from hubdesc.errors import HubDescError, StorageError, UnsupportedError, UsageError
from hubdesc.model.clips.internals import flattening_option, inner_optimizer, parameters_of, sharding_degree
from hubdesc.model.internals import Tensor, sharding_stage
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.models import ModelView, open_model
from hubdesc.model.parts import refuse_stage
from hubdesc.model.tensors import Array, to_array, to_tensor
from hubdesc.ranks.internals import bare_all_gather, count_in_store, groups_around
from hubdesc.train.held import by_name
from hubdesc.train.internals import is_fleets, sharders_of

_TIMEOUT = "HUBDESC_RANK_TIMEOUT"
_GLOO_SECONDS, _OTHER_SECONDS = 30, 600
_PULSE_SECONDS = 5.0
_BUSY = -1  # in place of a message's length
_ERRORS = {
    name: cls for name, cls in vars(errors).items() if isinstance(cls, type) and issubclass(cls, HubDescError)
}
_EXPECTED: Counter[str] = Counter()  # the arrivals at this process's roll calls so far


class Team:
    """Each step is an `exchange`, so a rank that fails can say so at whichever comes next."""

    def __init__(self, group: Any, partial: str | None) -> None:
        self._group = group
        self.ranks: list[int] = list(group.ranks if group else range(distributed.get_world_size()))
        self.rank = self.ranks.index(distributed.get_rank())
        self.size = len(self.ranks)
        self.is_first = self.rank == 0
        self.partial = partial  # what is divided among them. Without it, each has the whole model
        self._action = ""
        self._pulse = _Pulse()
        self._has_failed = False  # and the others know, or cannot be reached

    @contextlib.contextmanager
    def together(self, action: str, *, roll_call: bool = False) -> Iterator[None]:
        """If the block raises on one rank, it raises on all."""
        self._action, self._has_failed = action, False
        if not distributed.is_initialized():  # auto-parallel programs need not do it
            distributed.init_parallel_env()
        is_gloo = distributed.get_backend(self._group).lower() == "gloo"
        if roll_call:
            self._call_the_roll(_patience(_GLOO_SECONDS if is_gloo else _OTHER_SECONDS))
        if is_gloo:
            busy = to_tensor(np.array([_BUSY], "int64"))
            self._pulse.start(bare_all_gather(busy, self._group, self.size))
        with self.telling():
            yield
        self._pulse.stop()
        self.exchange()

    @contextlib.contextmanager
    def telling(self) -> Iterator[None]:
        """Tell the others of a failure as it leaves this block."""
        try:
            yield
        except BaseException as error:
            with self.line(), contextlib.suppress(StorageError):
                self._pulse.stop()
                if not self._has_failed:
                    self._gather(_as_message(error))
            raise

    def line(self) -> contextlib.AbstractContextManager[None]:
        """Hold it from an exchange to the last of the broadcasts that follow."""
        return self._pulse.line()

    def exchange(self, value: Any = None) -> list[Any]:
        """Each rank's value."""
        messages = self._gather({"value": value})
        for rank, message in zip(self.ranks, messages, strict=True):
            if name := message.get("error"):
                raise _ERRORS[name](f"rank {rank} could not {self._action}: {message['text']}")
        return [message["value"] for message in messages]

    def greatest(self, number: int) -> int:
        """The greatest of the ranks' numbers. It is one small collective, for use outside `together`."""
        self._action = "call after_step"
        return max(int(each[0]) for each in self._all_gather(np.array([number], "int64")))

    def broadcast(self, data: Array | None, size: int, source: int) -> Tensor:
        """`size` bytes from the rank `source`, left on the device for those that have no use for them."""
        with self._in_touch():
            tensor = paddle.empty([size], "uint8") if data is None else to_tensor(data)
            distributed.broadcast(tensor, src=self.ranks[source], group=self._group)
            return tensor

    def _gather(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        text = json.dumps(message).encode()
        with uninterrupted(), self.line():
            sizes = [_BUSY]
            while _BUSY in sizes:
                sizes = [int(size[0]) for size in self._all_gather(np.array([len(text)], "int64"))]
            padded = np.frombuffer(text.ljust(max(sizes)), np.uint8)
            messages = [json.loads(each.tobytes()) for each in self._all_gather(padded)]
            if any("error" in message for message in messages):
                self._give_up()
        return messages

    def _give_up(self) -> None:
        self._has_failed = True
        self._pulse.stop()

    def _all_gather(self, array: Array) -> list[Array]:
        tensors: list[Any] = []
        with self._in_touch():
            distributed.all_gather(tensors, to_tensor(array), group=self._group)
            return [to_array(tensor) for tensor in tensors]

    @contextlib.contextmanager
    def _in_touch(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._give_up()
            cause = str(error).strip().partition("\n")[0]
            raise StorageError(
                f"could not {self._action}: another rank has died, or has not come: {cause}",
                hint=f"Every rank must {self._action}, because of {self.partial or 'the wrapper'}.",
            ) from error

    def _call_the_roll(self, seconds: float) -> None:
        """Outside the collectives, which would wait for ever, or pair up with the program's own.

        The others wait in their first collective, as long as Paddle lets them.
        """
        key = f"hubdesc/arrivals/{self.ranks[0]}/{self.size}"
        if not self.is_first:
            with self._in_touch():
                count_in_store(key, 1)
            return
        expected, start = _EXPECTED[key] + self.size - 1, time.monotonic()
        while (absent := expected - count_in_store(key, 0)) > 0:
            if time.monotonic() - start > seconds:
                raise UnsupportedError(
                    f"every rank must {self._action}, because of {self.partial or 'the wrapper'}, "
                    f"but {absent} of {self.size} did not come within {seconds:g} seconds",
                    hint=f"Call it on every rank, which gathers the model. If they are late, set {_TIMEOUT}.",
                )
            time.sleep(0.01)
        _EXPECTED[key] = expected


def _as_message(error: BaseException) -> dict[str, Any]:
    """The others raise the nearest of hubdesc's errors."""
    nearest = next((cls for cls in type(error).__mro__ if cls in _ERRORS.values()), StorageError)
    return {"error": nearest.__name__, "text": f"{type(error).__name__}: {error}"}


def _patience(default: float) -> float:
    with contextlib.suppress(ValueError):
        if not math.isnan(seconds := float(os.environ.get(_TIMEOUT) or default)):
            return seconds
    raise UsageError(f"{_TIMEOUT} must be a number of seconds, not {os.environ[_TIMEOUT]!r:.80}")


class _Pulse:
    """Keeps ranks from giving up on one that is only busy. Gloo waits 30 seconds, and an upload takes longer.

    It calls `beat` from a thread, whenever the main thread has not had the `line` for a while.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._last = 0.0

    def start(self, beat: Callable[[], object]) -> None:
        self._stopped, self._last = threading.Event(), time.monotonic()
        threading.Thread(target=self._run, args=(beat, self._stopped), daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()

    @contextlib.contextmanager
    def line(self) -> Iterator[None]:
        with self._lock:
            yield
            self._last = time.monotonic()

    def _run(self, beat: Callable[[], object], stopped: threading.Event) -> None:
        with contextlib.suppress(RuntimeError):  # a rank has died, as the main thread will find
            while not stopped.wait(_PULSE_SECONDS / 5):
                with self._lock:
                    if not stopped.is_set() and time.monotonic() - self._last > _PULSE_SECONDS:
                        with self.line():
                            beat()


def find_team(model: Any, optimizer: Any) -> Team | None:
    """None if the call is this process's own. Refuses what no rank could do, and waits for no other."""
    given = list(optimizer.values()) if isinstance(optimizer, Mapping) else [optimizer]
    given = [each for each in given if each is not None]
    refuse_stage(sharding_stage(model))
    sharded = [each for each in given if _is_sharded(each)]
    if paddle.distributed.get_world_size() < 2 or not isinstance(model, paddle.nn.Layer):
        return None
    view = open_model(model, added=False)
    view.share.refuse_sharded()
    if sharded or any(_has_been_sharded(each, view) for each in given):
        return Team(None, "a sharded optimizer")
    if view.share.stages > 1:
        return Team(None, "a pipeline's stages")
    if view.share.parts:
        return Team(None, f"tensors that are spread over the ranks, such as {next(iter(view.share.parts))!r}")
    groups = groups_around(model) or [None for each in given if is_fleets(each)]
    team = Team(groups[0], None) if groups else None
    return team if team and team.size > 1 else None


def held_elsewhere(view: ModelView, optimizer: Any, team: Team) -> dict[str | None, frozenset[str]]:
    """Of each of this rank's optimizers, the parameters that it leaves to those of other ranks."""
    own = {}
    for key, each in by_name(optimizer).items():
        held = set(map(id, parameters_of(each)))
        own[key] = [name for name, param in view.parameters.items() if id(param) in held]
    everyone = [dict(pairs) for pairs in team.exchange([*own.items()])]
    return {key: frozenset(n for rank in everyone for n in rank.get(key, ())) - {*own[key]} for key in own}


def _is_sharded(optimizer: Any) -> bool:
    sharders = sharders_of(optimizer)
    for each in sharders:
        refuse_stage(sharding_stage(each))
    if option := flattening_option(optimizer, sharders):
        raise UnsupportedError(
            f"sharding stage 1 with {option} is not supported: its state belongs to flat buffers",
            features=[option],
            hint="Turn it off, or leave out optimizer= and keep each rank's state_dict() with paddle.save.",
        )
    return bool(sharders)


def _has_been_sharded(optimizer: Any, view: ModelView) -> bool:
    """Stage 1 leaves the inner optimizer with this rank's parameters alone, even if its wrapper is gone."""
    inner = inner_optimizer(optimizer)
    if sharding_degree() < 2 or not isinstance(inner, paddle.optimizer.Optimizer):
        return False
    held = set(map(id, parameters_of(inner)))
    return any(param.trainable and id(param) not in held for param in view.parameters.values())
