"""The steps of a training run: one module each, in the folders of one location."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.errors import (
    DecodeError,
    ExistsError,
    IntegrityError,
    NotFoundError,
    UsageError,
    VersionError,
    bullets,
    warn,
)
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native.adapters import Loan, lends, loans_in
from hubdesc.formats.native.increments import Increments
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.opening import open_checked, open_unchecked
from hubdesc.store.locations import Place

DAMAGE = (IntegrityError, DecodeError, NotFoundError)
_THREAD = "hubdesc-background"
_OPEN: weakref.WeakSet[_Background] = weakref.WeakSet()


def _is_link(place: Place) -> bool:
    return bool(place.path and place.path.is_symlink())


def _unlinked(place: Place) -> bool:
    """A step may have been moved away and linked. What lies outside the run's folder is never changed."""
    if place.path and _is_link(place):
        place.path.unlink()
        return True
    return False


class Run:
    """Knows each sound step's metric. It is the location's only writer until `close`, if it `holds` it."""

    def __init__(
        self, place: Place, options: ReadOptions, keep: int | None, best: str | None, *, holds: bool = True
    ) -> None:
        self.place = place
        self.metrics: dict[int, float | None] = {}
        self.damaged: dict[int, str] = {}
        self._increments = Increments()
        self._lenders: dict[int, dict[Loan, bool]] = {}
        self._options, self._keep, self._best, self._holds = options, keep, best, holds
        with contextlib.ExitStack() as stack:
            if holds:
                self._check_lock = stack.enter_context(place.held())
            # Shards are taken over from a module on this machine, so a remote run has its last one here too.
            self._mirror = place.url and Place.of(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="hubdesc-"))
            )
            for match in filter(None, map(layout.STEP.fullmatch, place.children() if holds else ())):
                self._survey(int(match[1]))
            self._background = _Background(on_close=stack.pop_all().close)
        self.wait, self.close = self._background.wait, self._background.close

    def place_of(self, step: int) -> Place:
        return self.place.child(f"step-{step:08d}")

    def _survey(self, step: int) -> None:
        place = self.place_of(step)
        if not place.has(layout.DESCRIPTOR):
            if not _is_link(place):
                place.remove(layout.LAYOUT)  # what a writer that was killed left
            if not any(map(layout.looks_like_a_part, place.names())):
                return
        with self._noting_damage(step):
            metric = open_unchecked(place, self._options, lazily=True).desc.extra_info.get("metric")
            self.metrics[step] = metric if type(metric) is float else None

    @contextlib.contextmanager
    def _noting_damage(self, step: int) -> Iterator[None]:
        try:
            yield
        except VersionError:
            raise
        except DAMAGE as error:
            self.metrics.pop(step, None)
            self.damaged[step] = str(error).partition("\n")[0]

    def read(self, step: int) -> Contents:
        contents = open_checked(place := self.place_of(step), self._options, None, None)
        contents.place = place
        return contents

    def last_sound_step(self) -> tuple[int, Contents] | None:
        """None for a new run. A run whose steps are all damaged is no new run."""
        for step in sorted(self.metrics, reverse=True):
            with self._noting_damage(step):
                contents = self._open_to_resume(step)
                if later := self._damage_after(step):
                    warn(f"going back to step {step}, because the later ones are damaged:{later}")
                return step, contents
        if self.damaged:
            hint = "Put back a copy of one, or use another folder to start again."
            raise IntegrityError(
                f"every step is damaged:{self._damage_after(-1)}", file=self.place.label, hint=hint
            )
        return None

    def _open_to_resume(self, step: int) -> Contents:
        contents = self.read(step)
        self._increments.start_from(contents)
        return contents

    def _damage_after(self, step: int) -> str:
        return bullets({f"step {n}": why for n, why in sorted(self.damaged.items()) if n > step})

    @property
    def best_step(self) -> int | None:
        sign = -1 if self._best == "max" else 1
        ranked = [(sign * m, step) for step, m in self.metrics.items() if m is not None and not math.isnan(m)]
        return min(ranked)[1] if ranked and self._best else None

    def require_next(self, step: int) -> None:
        if step < max(self.metrics, default=0):
            raise UsageError(f"step {step} comes before step {max(self.metrics)}, which is saved")

    def save(self, step: int, metric: float | None, draft: Draft) -> None:
        """Returns once the draft's tensors may change. A step that is saved again keeps its metric."""
        self._spare_the_loans(step, draft)
        metric = self.metrics.get(step) if metric is None else metric
        desc = dataclasses.replace(
            draft.desc, extra_info={**draft.desc.extra_info, "step": step, "metric": metric}
        )
        self._start(functools.partial(self._write, step, metric), dataclasses.replace(draft, desc=desc))

    def share_steps(self) -> None:
        """One process has nobody to tell which steps there are."""

    def _spare_the_loans(self, step: int, draft: Draft) -> None:
        """A step is replaced only if what adapters borrow from it stays in the run."""
        for loan in loans_in(self.place) if step in self.metrics else ():
            is_needed = self._lends(step, loan) and not loan.is_met_by(draft.tensors[WEIGHTS])
            if is_needed and not any(self._lends(other, loan) for other in self.metrics.keys() - {step}):
                raise ExistsError(
                    f"an adapter borrows tensors from step {step}, and saving it again would lose them",
                    file=self.place.label,
                    hint=f"Save under a later number, or delete {loan.note} if no adapter needs it.",
                )

    def _start(self, write: Callable[[Draft], None], draft: Draft) -> None:
        self._background.start(functools.partial(write, self._increments.snapshot(draft)))

    def _write(self, step: int, metric: float | None, snapshot: Draft) -> None:
        """Needs no Paddle, so it can run in another thread."""
        self._check_lock()
        self.forget_removed()
        _unlinked(self.place_of(step))
        last = self.place_of(max(self.metrics)) if self.metrics else None
        self._store(snapshot, self.place_of(step), last, step in self.damaged)
        self.damaged.pop(step, None)
        self._lenders.pop(step, None)
        self.metrics[step] = metric
        self._prune(step)

    def _store(self, draft: Draft, place: Place, last: Place | None, mending: bool) -> None:
        local, increments = self._mirror or place, self._increments
        increments.planned(draft).write(local, True, mending=mending, last=None if self._mirror else last)
        increments.follow(open_unchecked(local, ReadOptions(verify=False, max_bytes=draft.max_bytes)))
        if local is not place:  # all its shards are reused from the mirror
            increments.planned(draft).write(place, True, mending=mending, last=last)

    def forget_removed(self) -> None:
        """A step that the user has deleted is not kept, and does not count as kept."""
        for step in list(self.metrics) if self._holds else ():
            if (path := self.place_of(step).path) and not path.exists():
                del self.metrics[step]

    def _prune(self, newest: int) -> None:
        if self._keep is None:
            return
        kept = {*sorted(self.metrics)[-self._keep :], self.best_step}
        for loan in sorted(loans_in(self.place)) if self.metrics.keys() - kept else ():
            order = sorted(self.metrics, key=lambda step: (step not in kept, -step))
            kept.add(next((step for step in order if self._lends(step, loan)), None))
        for step in sorted(self.metrics.keys() - kept | {step for step in self.damaged if step < newest}):
            self._check_lock()
            if not _unlinked(place := self.place_of(step)):
                place.remove(layout.LAYOUT)
            for table in (self.metrics, self.damaged, self._lenders):
                table.pop(step, None)

    def _lends(self, step: int, loan: Loan) -> bool:
        known = self._lenders.setdefault(step, {})
        if loan not in known:
            try:
                known[loan] = lends(open_unchecked(self.place_of(step), self._options, lazily=True), loan)
            except DAMAGE:
                known[loan] = False
        return known[loan]


class _Background:
    """One piece of work at a time in another thread, whose failure is never lost."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._on_close = on_close
        self._thread = ThreadPoolExecutor(1, _THREAD)
        self._pending: Future[None] | None = None
        self._process = os.getpid()
        _OPEN.add(self)

    def start(self, work: Callable[[], None]) -> None:
        self._pending = self._thread.submit(work)

    def wait(self) -> None:
        if self._pending:
            error = self._pending.exception()  # an interrupt here leaves the work pending
            self._pending = None
            if error:
                raise error

    def let_finish(self) -> None:
        if self._pending and os.getpid() == self._process:
            self._pending.exception()

    def close(self) -> None:
        if os.getpid() != self._process:  # a loader's forked worker has a copy, and no thread
            return
        if threading.current_thread().name.startswith(_THREAD):  # the garbage collector ran there
            self._thread.submit(self._on_close)
            return
        try:
            self.wait()
        finally:
            self._thread.shutdown()
            self._on_close()


def _let_all_finish() -> None:
    for background in list(_OPEN):
        background.let_finish()


# At exit Python refuses work for thread pools before it runs `atexit`, and a write needs them.
# These hooks run last to first, so this one runs before that of the pools.
threading._register_atexit(_let_all_finish)  # type: ignore[attr-defined]
