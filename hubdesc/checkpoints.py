"""Checkpoints: the steps of a training run."""

from __future__ import annotations

import contextlib
import operator
import time
import weakref
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

from hubdesc.errors import ExistsError, NotFoundError, UsageError, warn
from hubdesc.formats.contents import ReadOptions
from hubdesc.module import Module, given_base
from hubdesc.store.locations import Location, Place, Source, StorageOptions
from hubdesc.train import RandomState
from hubdesc.train.preemption import Handlers, Preemption
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from paddle.callbacks import Callback

    from hubdesc.hints import Model, Optimizers, State


class Checkpoints:
    """Saves and resumes the training of `model`, in the folder or at the URL `path`.

    Each saved step is an ordinary module. `optimizer` and `state` are as in `save`, and the random state is
    added as "random". The last `keep` steps are kept, or all if `keep` is None. With `best="min"` or
    `best="max"`, the step with the lowest or the highest metric is kept too. With `base`, each step is an
    adapter, which leaves out the tensors that the base holds.

    No other run can use `path` until the `with` block or the process ends. If the model is wrapped for
    several ranks, or divided among them, every rank must make a `Checkpoints`.
    """

    def __init__(
        self,
        path: Location,
        model: Model,
        *,
        optimizer: Optimizers | None = None,
        state: State | None = None,
        keep: int | None = None,
        best: Literal["min", "max"] | None = None,
        base: Source | Module | None = None,
        registry: Registry | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        from hubdesc.formats.native.adapters import Lender
        from hubdesc.formats.native.runs import Run
        from hubdesc.model.models import open_model
        from hubdesc.ranks.runs import JointRun
        from hubdesc.ranks.team import find_team

        if keep is not None and _whole_number("keep", keep) < 1:
            raise UsageError("keep must be 1 or more, or None to keep every step")
        if best not in (None, "min", "max"):
            raise UsageError(f'best must be "min", "max" or None, not {best!r:.80}')
        open_model(model)
        self._model = model
        self._state = dict(_with_random(state))
        self._parts: dict[str, Any] = {"optimizer": optimizer, "state": self._state, "registry": registry}
        self._team = find_team(model, optimizer)
        lender = None if base is None else Lender(given_base(base, storage_options))
        arguments = Place.of(path, storage_options), ReadOptions(registry), keep, best, lender
        self._run = JointRun(self._team, *arguments) if self._team else Run(*arguments)
        self._is_another_runs = bool(self._run.metrics or self._run.damaged)
        self._awaits_fit = False
        self._start: Module | None = None
        self._preemption, self._handlers = Preemption(), Handlers()
        self._preempted_at: int | None = None
        self._close = weakref.finalize(self, _close, self._run.abandon, self._preemption)
        self._mark(0)

    def resume(self, *, start: Module | None = None) -> int:
        """Restore the last undamaged step, and return that step's number, or 0 for a new run.

        A run that has no steps yet begins at `start`, which is a step of another run.
        """
        from hubdesc.train.callback import ENTRY

        start = self._start if start is None else start
        with self._together("resume"):
            step, module = (0, None) if start is None else (_number_of(start), start)
            self._require_open()
            self.wait()
            self._run.share_steps()
            if last := self._run.last_sound_step():
                step, module = last[0], Module(last[1])
        # A step of `fit` is restored when that begins, and its callback calls this again.
        self._awaits_fit = bool(start and module and ENTRY in module.desc.state.keys() - self._state.keys())
        self._start = start if self._awaits_fit else None
        if module and not self._awaits_fit:
            module.restore(self._model, **self._parts)
        self._is_another_runs = False
        self._mark(step)
        return step

    def after_step(
        self, step: int, *, every: int | timedelta | None = None, metric: SupportsFloat | None = None
    ) -> None:
        """Tell the run that training step number `step` is complete, and save the run if a save is due.

        `every` is the number of steps, or the time, between saves. `metric` is stored with a step that is
        saved. From the first call to the end of the `with` block, a SIGTERM or a Ctrl-C waits for the next
        call. That call saves the run and waits for the write, and the signal then has the usual effect. A
        second signal does not wait.
        """
        preemption = self._preemption
        if not preemption.is_holding:
            self._require_next(_whole_number("step", step))
            preemption.hold()
        if type(step) is not int:
            step = _whole_number("step", step)
        # A signal's number, or else whether a save is due. Signals are numbered from 2.
        order = preemption.pending or self._is_due(step, every, metric)
        if self._team:
            order = self._team.greatest(order)
        if order:
            self._save(step, metric)
        if order > 1:
            self.wait()
            self._preempted_at = step
            preemption.deliver(order, self._run.close)

    def _is_due(self, step: int, every: int | timedelta | None, metric: object) -> bool:
        if every is None:
            return False
        if isinstance(every, timedelta):
            return time.monotonic() - self._marked_at >= every.total_seconds()
        if type(every) is not int or every < 1:
            every = _interval(every)
        if step == self._marked and metric is not None and step % every == 0:  # an evaluation came after it
            return step in self.steps and self._run.metrics[step] is None
        return step // every != self._marked // every

    def _mark(self, step: int) -> None:
        """Note where the run was last saved or resumed."""
        self._marked, self._marked_at = step, time.monotonic()
        self._handlers.note()

    def save(self, step: int, *, metric: SupportsFloat | None = None) -> None:
        """Save the run as `step`, with `metric`, and return as soon as the model may change again.

        The files are written in the background. Several ranks write them before they return, and the first
        rank's `metric` counts. The handler of a signal or an exception may run in the middle of a training
        step, so there `save` neither replaces a step nor adds one. For a new step, it stores the run in the
        folder "interrupted", and raises `UsageError`.
        """
        if not self._handlers.is_one_running():
            self._save(step, metric)
        elif _whole_number("step", step) in self.steps:
            if step != self._preempted_at:
                warn(f"step {step} stays as it was saved: a handler may run in the middle of the next one")
        else:
            problem = f"a handler cannot save step {step}, because the run may be in the middle of a step"
            hint = "Call after_step in the loop, which saves the run on SIGTERM and Ctrl-C."
            if not self._team:  # the other ranks may be anywhere
                self._save(step, metric, is_aside=True)
                problem += f". Nothing is lost: the run as it is now is in {self._run.aside.label!r}"
                hint += " To go on from that module all the same, pass it to resume(start=) in a new folder."
            raise UsageError(problem, hint=hint)

    def _save(self, step: int, metric: SupportsFloat | None, *, is_aside: bool = False) -> None:
        from hubdesc.capturing import captured
        from hubdesc.model.interrupts import uninterrupted

        with self._together("save", roll_call=True):
            step, number = _whole_number("step", step), _metric(metric)
            self.wait()
            # Ranks write inside this block, which takes too long for a signal to wait.
            with contextlib.nullcontext() if self._team else uninterrupted():
                self._require_next(step)
                self._run.look_at(self._model)
                with captured(self._model, self._team, **self._parts) as draft:
                    if draft:
                        (self._run.set_aside if is_aside else self._run.save)(step, number, draft)
                if not is_aside:
                    self._run.share_steps()
                    self._mark(step)

    def _together(self, action: str, *, roll_call: bool = False) -> contextlib.AbstractContextManager[None]:
        return self._team.together(action, roll_call=roll_call) if self._team else contextlib.nullcontext()

    def _require_next(self, step: int) -> None:
        self._require_open()
        self.wait()
        if self._is_another_runs:
            hint = "Call resume() first to go on with it, or choose another folder."
            raise ExistsError("the steps of an earlier run are here", file=self._run.place.label, hint=hint)
        if self._awaits_fit:
            hint = "Go on with Model.fit and this run's callback, or restore the step's model yourself."
            raise UsageError("nothing has been restored, as Model.fit saved the step to resume", hint=hint)
        self._run.require_next(step)

    def wait(self) -> None:
        """Wait until the last step is safely stored. If the write failed, raise that error."""
        self._run.wait()

    @property
    def steps(self) -> list[int]:
        """The numbers of the kept steps in order, without those that are known to be damaged.

        Reading this property waits for a write that is in progress.
        """
        self.wait()
        self._run.forget_removed()
        return sorted(self._run.metrics)

    @property
    def best_step(self) -> int | None:
        """The earliest step with the best metric, or None if the run has no metric or no `best`."""
        self.wait()
        self._run.forget_removed()
        return self._run.best_step

    def load(self, step: int) -> Module:
        """Open the saved `step` as a `Module`, whose `desc.extra_info` has "step" and "metric"."""
        if _whole_number("step", step) not in self.steps and step not in self._run.damaged:
            raise NotFoundError(
                f"there is no step {step}; there are {self.steps}", file=self._run.place.label
            )
        return Module(self._run.read(step))

    def callback(self, *, every: int | timedelta | None = None, monitor: str = "loss") -> Callback:
        """Return a callback that makes `paddle.Model.fit` resume this run, and save after each epoch.

        Between batches, the callback calls `after_step` with `every`. An epoch's metric is the evaluation's
        result that `monitor` names.
        """
        from hubdesc.train.callback import FitCallback

        if not isinstance(every, timedelta | None):
            every = _interval(every)
        return FitCallback(self, self._state, self._parts["optimizer"], self._team, every, monitor)

    def _require_open(self) -> None:
        if not self._close.alive:
            raise UsageError(
                "this run's `with` block has ended", hint="Make a new Checkpoints, and resume it."
            )

    def __enter__(self) -> Checkpoints:
        self._require_open()
        return self

    def __exit__(self, *_: object) -> None:
        if self._close.detach():
            _close(self._run.close, self._preemption)


def _close(close_run: Callable[[], None], preemption: Preemption) -> None:
    try:
        close_run()
    finally:
        preemption.release()


def _number_of(start: object) -> int:
    step = start.desc.extra_info.get("step") if isinstance(start, Module) else None
    if type(step) is not int:
        hint = "Open one with Checkpoints.load or hubdesc.load. To begin with a model's weights, restore it."
        raise UsageError(f"start must be a step of a run, not {start!r:.80}", hint=hint)
    return _whole_number("the number of the step", step)


def _interval(every: Any) -> int:
    with contextlib.suppress(UsageError):
        if steps := _whole_number("every", every):
            return steps
    raise UsageError(f"every must be a number of steps, 1 or more, or a timedelta, not {every!r:.80}")


def _with_random(state: State | None) -> State:
    if state is not None and not isinstance(state, Mapping):
        raise UsageError(f"state must be a mapping from name to object, not {type(state).__name__}")
    state = dict(state or {})
    if any(isinstance(entry, RandomState) for entry in state.values()):
        return state
    if "random" in state:
        raise UsageError(
            'the name "random" is that of the random state, which Checkpoints adds',
            hint="Give your entry in state= another name.",
        )
    return {**state, "random": RandomState()}


def _whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= operator.index(value) < 10**18:
        raise UsageError(f"{name} must be a whole number, 0 or more, not {value!r:.80}")
    return operator.index(value)


def _metric(metric: Any) -> float | None:
    try:
        return None if metric is None else float(+(metric.item() if hasattr(metric, "item") else metric))
    except (TypeError, ValueError) as error:
        raise UsageError(f"metric must be one number, not {metric!r:.80}") from error
