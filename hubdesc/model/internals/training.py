"""Private Paddle APIs of random generators, data loaders and `paddle.Model`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.base import core
from paddle.io.dataloader.collate import default_convert_fn

from hubdesc.model.internals import engines

Callback: Any = paddle.callbacks.Callback


def rng_states() -> dict[str, list[Any]]:
    """The states of the CPU's generator and of those of all devices of the current kind."""
    current = paddle.get_device().partition(":")[0]
    return {"cpu": [core.default_cpu_generator().get_state()], current: paddle.get_rng_state()}


def set_rng_states(kind: str, states: Sequence[Any]) -> None:
    # On Paddle 3.0, `set_rng_state` fails if it is told a device.
    if kind == "cpu":
        core.default_cpu_generator().set_state(states[0])
    else:
        paddle.set_rng_state(states)


def generator_fields(state: Any) -> tuple[int, int, int, bytes]:
    """A generator's device, seed, offset and engine. The engine is the text that C++ prints for it."""
    if engines.ARE_HIDDEN:
        return engines.fields_of(state)
    device, seed, offset, engine = state.__getstate__()
    return device, seed, offset, bytes(engine)


def generator_state(device: int, seed: int, offset: int, engine: bytes) -> Any:
    if engines.ARE_HIDDEN:
        return engines.state_of(seed, engine)
    cls: Any = core.GeneratorState
    state = cls.__new__(cls)
    state.__setstate__((device, seed, offset, list(engine)))
    return state


def with_batch_sampler(loader: Any, batch_sampler: Any) -> Any:
    """A DataLoader like this one, with workers of its own, that loads these batches."""
    twin = copy.copy(loader)
    twin._iterator, twin.batch_sampler = None, batch_sampler
    if not loader.auto_collate_batch:  # with batch_size=None, each sample is a batch
        twin.auto_collate_batch = True
        twin.collate_fn = functools.partial(_only_sample, loader.collate_fn or default_convert_fn)
    return twin


def _only_sample(convert: Callable[[Any], Any], samples: Sequence[Any]) -> Any:
    return convert(samples[0])


def optimizer_of(model: Any) -> Any:
    return model._optimizer


def accumulation_of(model: Any) -> int:
    """`fit`'s `accumulate_grad_batches`."""
    return int(model._accumulate)


def scaler_of(model: Any) -> Any:
    """A Model's GradScaler, made as its first batch would make it. None without mixed precision."""
    if model._adapter._amp_level == "O0":
        return None
    if model._scaler is None:
        model._scaler = paddle.amp.GradScaler(**model._adapter._amp_configs)
    return model._scaler


def intercept_epochs(model: Any, callback: Any, handler: Callable[..., Any]) -> None:
    """Have `handler(run_epoch, loader, callbacks, mode)` run each epoch of a `fit` that has this callback.

    No public hook gives a callback the loader.
    """

    def run_one_epoch(loader: Any, callbacks: Any, mode: str) -> Any:
        run_epoch = functools.partial(type(model)._run_one_epoch, model, callbacks=callbacks, mode=mode)
        # An exception leaves this in place, where a later `evaluate` meets it.
        return handler(run_epoch, loader, callbacks, mode) if callback in callbacks else run_epoch(loader)

    model._run_one_epoch = run_one_epoch


def release_epochs(model: Any) -> None:
    del model._run_one_epoch
