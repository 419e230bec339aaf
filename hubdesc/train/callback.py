"""The callback for `paddle.Model.fit`. Importing this imports Paddle."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from paddle.callbacks import EarlyStopping, ReduceLROnPlateau

from hubdesc.errors import UsageError
from hubdesc.model.clips.internals import inner_optimizer
from hubdesc.train import ResumableLoader, internals
from hubdesc.train.held import each_optimizer
from hubdesc.train.internals.run import rate_in_use, set_rate_in_use
from hubdesc.train.state_of import StateOf

if TYPE_CHECKING:
    from hubdesc.checkpoints import Checkpoints

ENTRY = "fit"
# The attributes in which Paddle's callbacks count.
_COUNTERS = {
    EarlyStopping: ("wait_epoch", "best_value", "stopped_epoch"),
    ReduceLROnPlateau: ("wait", "best", "cooldown_counter", "epoch"),
}


class FitCallback(internals.Callback):
    """`fit` always counts from epoch 0, so the epochs that are done pass by empty, unseen by other callbacks.

    `state`, `optimizer` and `team` are the run's own. The callback adds itself to the first.
    """

    def __init__(
        self, run: Checkpoints, state: dict[str, Any], optimizer: Any, team: Any, every: Any, monitor: str
    ) -> None:
        super().__init__()
        if not isinstance(state.get(ENTRY, self), FitCallback):
            raise UsageError(f"the name {ENTRY!r} in state= is the callback's", hint="Choose another name.")
        self._run, self._state, self._optimizer, self._team = run, state, optimizer, team
        self._every, self._monitor = every, monitor

    def on_train_begin(self, logs: Any = None) -> None:
        self._stepper = inner_optimizer(internals.optimizer_of(self.model))
        if self._stepper not in each_optimizer(self._optimizer):
            raise UsageError("Checkpoints needs the optimizer= that was given to model.prepare")
        self._callbacks: Any = None  # fit's list of them, from the first epoch on
        self._others: list[Any] = []  # those that are left out of it for now
        self._epoch = self._first_epoch = self._step = self._batches_run = 0
        self._skipped = 0  # the batches of the first epoch that are done
        self._metric: float | None = None
        self._losses: list[tuple[float, int]] = []  # of the evaluation's batches, with their sizes
        self._counting: list[Any] = []  # the callbacks that have counters
        self._has_stopped = self._is_unsaved = False
        self._rate: float | None = None  # to be set once the optimizer has been restored
        self._loading: Iterator[Any] = iter(())  # kept, or an epoch that `num_iters` ends would count as over
        internals.intercept_epochs(self.model, self, self._run_epoch)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._save()  # the epoch before, with its evaluation and whatever other callbacks made of that
        if self._callbacks is not None and epoch > self._first_epoch:
            self._run.after_step(self._step)
            next(self._counted)
        if epoch == self._first_epoch:
            for callback in self._readmit():
                callback.on_epoch_begin(epoch, logs)

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._step += 1
        self._batches_run += 1

    def on_eval_batch_end(self, step: int, logs: Any = None) -> None:
        self._batches_run += 1
        if "loss" in logs:
            self._losses.append((float(np.ravel(logs["loss"])[0]), int(logs["batch_size"])))

    def on_train_end(self, logs: Any = None) -> None:
        internals.release_epochs(self.model)
        self._save()
        self._loading = iter(())
        self._run.wait()
        for callback in self._readmit():
            callback.on_train_end(logs)
        self._run._preemption.release()  # no step is left for a signal to wait for

    def state_dict(self) -> dict[str, Any]:
        scaler = internals.scaler_of(self.model)
        scaling = scaler.state_dict() if scaler else {}
        return {
            "data": self.loader.state_dict(),
            "scaler": scaling,
            "batches": self._batches_run,
            "callbacks": {name: counters.state_dict() for name, counters in self._counters().items()},
            "rate": rate_in_use(self._stepper),
            "stopped": bool(self.model.stop_training or self._has_stopped),
        }

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.set_state_dict(state["data"])
        if state["scaler"] and (scaler := internals.scaler_of(self.model)):
            scaler.load_state_dict(state["scaler"])
        self._batches_run = state["batches"]
        self._rate = state.get("rate")
        for name, counters in self._counters().items():
            if name in state.get("callbacks", ()):  # a callback may be new
                counters.set_state_dict(state["callbacks"][name])
        self._has_stopped = state.get("stopped", False) and any(  # unless there is more patience now
            isinstance(each, EarlyStopping) and each.wait_epoch >= each.patience for each in self._counting
        )

    def _counters(self) -> dict[str, StateOf]:
        found = {}
        for cls, names in _COUNTERS.items():
            for number, each in enumerate(each for each in self._counting if isinstance(each, cls)):
                found[f"{cls.__name__} {number} {each.monitor}"] = StateOf(each, *names)
        return found

    def _run_epoch(self, run_epoch: Callable[[Any], Any], loader: Any, callbacks: Any, mode: str) -> Any:
        if self._callbacks is None:
            self._resume(loader, callbacks)
        if self._epoch < self._first_epoch:
            return {}
        if mode == "train":
            skipped, self._skipped, self._is_unsaved = self._skipped, 0, True
            left = sys.maxsize if self.params["steps"] is None else len(self.loader) - skipped
            return run_epoch(_Sized(self._batches(left), left))
        self._losses = []
        logs = run_epoch(loader)
        if self._monitor not in logs:
            raise UsageError(f"monitor={self._monitor!r} is none of the evaluation's results: {[*logs]}")
        is_loss = self._monitor == "loss" and self._losses
        self._metric = self._mean_loss() if is_loss else float(np.ravel(logs[self._monitor])[0])
        return logs

    def _mean_loss(self) -> float:
        """Paddle reports the loss of this rank's last batch."""
        shares = self._team.exchange(self._losses) if self._team else [self._losses]
        losses, sizes = zip(*(pair for share in shares for pair in share), strict=True)
        return float(np.average(losses, weights=sizes))

    def _resume(self, loader: Any, callbacks: Any) -> None:
        self.loader = loader if isinstance(loader, ResumableLoader) else ResumableLoader(loader)
        self._state[ENTRY] = self
        self._counting = [each for each in callbacks if isinstance(each, tuple(_COUNTERS))]
        self._step = self._run.resume()
        if self._rate is not None:
            set_rate_in_use(self._stepper, self._rate)
        total = self.params["epochs"]
        self._counted = self.loader.epochs(total)
        self._first_epoch = total if self._has_stopped else next(self._counted, total)
        self._skipped = self.loader.position[1]
        if self.model.num_iters is not None:  # Paddle counts the evaluation's batches against it too
            self.model.num_iters -= self._batches_run
            if self.model.num_iters <= 0:
                self.model.num_iters, self._first_epoch = None, total
        # First in the list, to save before the others begin an epoch.
        self._callbacks, self._others = callbacks, [each for each in callbacks if each is not self]
        callbacks.callbacks = [self]
        if self._first_epoch == 0:
            self._readmit()

    def _readmit(self) -> list[Any]:
        """Put the other callbacks back, and return those that miss the present call."""
        others, self._others = self._others, []
        if others:
            self._callbacks.callbacks = [self, *others]
        return others

    def _batches(self, count: int) -> Iterator[Any]:
        """Saves between batches, when all callbacks have acted and no gradient is accumulating."""
        self._loading = iter(self.loader)
        for number, batch in enumerate(self._loading, 1):
            yield batch
            if number < count and number % internals.accumulation_of(self.model) == 0:
                self._run.after_step(self._step, every=self._every)

    def _save(self) -> None:
        if self._is_unsaved:
            self._run.save(self._step, metric=self._metric)
            self._is_unsaved, self._metric = False, None


class _Sized:
    """`fit` needs the length, to update the weights at an epoch's last batch."""

    def __init__(self, batches: Iterator[Any], count: int) -> None:
        self._batches, self._count = batches, count

    def __iter__(self) -> Iterator[Any]:
        return self._batches

    def __len__(self) -> int:
        return self._count
