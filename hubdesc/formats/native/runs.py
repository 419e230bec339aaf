"""The steps of a training run: one module each, in the folders of one location."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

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
from hubdesc.formats.native import layout, parity
from hubdesc.formats.native.adapters import Lender, Loan, attach_base, lends, loans_in
from hubdesc.formats.native.background import Background
from hubdesc.formats.native.increments import Increments
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.opening import open_checked, open_unchecked
from hubdesc.store.locations import Place

DAMAGE = (IntegrityError, DecodeError, NotFoundError)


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
        self,
        place: Place,
        options: ReadOptions,
        keep: int | None,
        best: str | None,
        base: Lender | None,
        *,
        holds: bool = True,
    ) -> None:
        self.place = place
        self.metrics: dict[int, float | None] = {}
        self.damaged: dict[int, str] = {}
        self.aside = place.child("interrupted")
        self._not_finite_in: dict[int, int] = {}  # a count, as a mask may hold infinities from the start
        self._base = base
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
            matches = filter(None, map(layout.STEP.fullmatch, place.children() if holds else ()))
            for step in sorted((int(match[1]) for match in matches), reverse=True):
                self._survey(step)
            self._background = Background(on_close=stack.pop_all().close)
        self._former_best = self._guess_former_best()
        self.wait, self.close = self._background.wait, self._background.close
        self.abandon = self._background.abandon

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
            self._note(step, open_unchecked(place, self._options, lazily=True).desc.extra_info)

    def _note(self, step: int, info: Mapping[Any, Any]) -> None:
        metric, count, best = info.get("metric"), info.get("not_finite"), info.get("best")
        self.metrics[step] = metric if type(metric) is float else None
        self._not_finite_in[step] = count if type(count) is int else 0
        if self._best is None and type(best) is str and best in ("min", "max"):
            self._best = best

    def _guess_former_best(self) -> int | None:
        """Release 2 did not record `best`. The step that it kept for that is an older one, and an extreme."""
        if self._best or self._keep is None or len(self.metrics) != self._keep + 1:
            return None
        oldest, known = min(self.metrics), [m for m in self.metrics.values() if m is not None]
        is_extreme = known and self.metrics[oldest] in (min(known), max(known))
        return oldest if is_extreme and self._soundest_step == max(self.metrics) else None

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
        return self._with_base(self._mending(self._checked, step))

    def _checked(self, step: int) -> Contents:
        contents = open_checked(place := self.place_of(step), self._options, None, None)
        contents.place = place
        return contents

    def _with_base(self, contents: Contents) -> Contents:
        if self._base and contents.base:
            attach_base(contents, self._base.base)
        return contents

    def _mending(
        self, read: Callable[[int], Contents], step: int, tell: Callable[[list[str]], list[str]] = list
    ) -> Contents:
        """`tell` gives each rank what the first has mended."""
        try:
            return read(step)
        except DAMAGE:
            path = self.place_of(step).path
            if not (mended := tell(parity.mend(path) if path and self._holds else [])):
                raise
        warn(f"these files of step {step} went bad on the disk, and have been mended:{bullets(mended)}")
        return read(step)

    def _protect(self, step: int) -> None:
        if (path := self.place_of(step).path) and self._holds:
            parity.protect(path)

    def last_sound_step(self) -> tuple[int, Contents] | None:
        """None for a new run. A run whose steps are all damaged is no new run."""
        for step in sorted(self.metrics, reverse=True):
            with self._noting_damage(step):
                contents = self._open_to_resume(step)
            if step in self.metrics:
                self._protect(step)  # the last writer may have been killed before it did
                self._warn_of_flaws(step)
                return step, self._with_base(contents)  # a wrong base is no damage
        if self.damaged:
            hint = "Put back a copy of one, or use another folder to start again."
            raise IntegrityError(
                f"every step is damaged:{self._damage_after(-1)}", file=self.place.label, hint=hint
            )
        return None

    def _open_to_resume(self, step: int) -> Contents:
        contents = self._mending(self._checked, step)
        self._increments.start_from(contents)
        return contents

    def _warn_of_flaws(self, step: int) -> None:
        if later := self._damage_after(step):
            warn(f"going back to step {step}, because the later ones are damaged:{later}")
        if self._holds and (soundest := self._soundest_step) != step:
            warn(
                f"the run has diverged: step {step} has weights that are not finite; "
                f"to go on from step {soundest}, pass it to resume(start=) in a new folder"
            )

    @property
    def _soundest_step(self) -> int:
        return min(self.metrics, key=lambda step: (self._not_finite_in[step], -step))

    def _damage_after(self, step: int) -> str:
        return bullets({f"step {n}": why for n, why in sorted(self.damaged.items()) if n > step})

    @property
    def best_step(self) -> int | None:
        sign = -1 if self._best == "max" else 1
        ranked = [(sign * m, step) for step, m in self.metrics.items() if m is not None and not math.isnan(m)]
        return min(ranked)[1] if ranked and self._best else None

    def require_next(self, step: int) -> None:
        if step < max(self.metrics, default=0):
            hint = "Count on from the step that resume() returns, across epochs, or use another folder."
            raise UsageError(f"step {step} comes before step {max(self.metrics)}, which is saved", hint=hint)

    def save(self, step: int, metric: float | None, draft: Draft) -> None:
        """Returns once the draft's tensors may change. A step that is saved again keeps its metric."""
        self._spare_the_loans(step, draft)
        draft = self._labelled(step, metric, draft, self.place_of(step))
        self._start(functools.partial(self._write, step), draft)

    def set_aside(self, step: int, metric: float | None, draft: Draft) -> None:
        """Store it where `resume` does not look."""
        self._check_lock()
        self._labelled(step, metric, draft, self.aside).write(self.aside, True)

    def _labelled(self, step: int, metric: float | None, draft: Draft, place: Place) -> Draft:
        info = {"step": step, "metric": self.metrics.get(step) if metric is None else metric}
        draft = _with_info(draft, info | _if_any(best=self._best))
        return self._base.adapter(draft, place) if self._base else draft

    def look_at(self, model: Any) -> None:
        """Call it before a step is captured. One process sees all that it needs in the draft."""

    def _count_not_finite(self) -> int:
        return self._increments.count_not_finite()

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

    def _write(self, step: int, snapshot: Draft) -> None:
        """Needs no Paddle, so it can run in another thread."""
        self._check_lock()
        self.forget_removed()
        _unlinked(self.place_of(step))
        last = self.place_of(max(self.metrics)) if self.metrics else None
        snapshot = _with_info(snapshot, _if_any(not_finite=self._count_not_finite()))
        self._store(snapshot, self.place_of(step), last, step in self.damaged)
        self.damaged.pop(step, None)
        self._lenders.pop(step, None)
        self._note(step, snapshot.desc.extra_info)
        self._prune(step)
        self._protect(step)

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
        kept = {*sorted(self.metrics)[-self._keep :], self.best_step, self._former_best, self._soundest_step}
        for loan in sorted(loans_in(self.place)) if self.metrics.keys() - kept else ():
            order = sorted(self.metrics, key=lambda step: (step not in kept, -step))
            kept.add(next((step for step in order if self._lends(step, loan)), None))
        for step in sorted(self.metrics.keys() - kept | {step for step in self.damaged if step < newest}):
            self._check_lock()
            if not _unlinked(place := self.place_of(step)):
                place.remove(layout.LAYOUT)
            for table in (self.metrics, self.damaged, self._not_finite_in, self._lenders):
                table.pop(step, None)

    def _lends(self, step: int, loan: Loan) -> bool:
        known = self._lenders.setdefault(step, {})
        if loan not in known:
            try:
                contents = open_unchecked(self.place_of(step), self._options, lazily=True)
                known[loan] = lends(self._with_base(contents), loan)
            except DAMAGE:
                known[loan] = False
        return known[loan]


def _with_info(draft: Draft, info: Mapping[str, Any]) -> Draft:
    desc = dataclasses.replace(draft.desc, extra_info={**draft.desc.extra_info, **info})
    return dataclasses.replace(draft, desc=desc)


def _if_any(**info: Any) -> dict[str, Any]:
    return {key: value for key, value in info.items() if value}
