"""A run whose steps all ranks write and read. The first rank holds the folder, and tells the others."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from hubdesc.errors import IntegrityError, StorageError, UsageError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.increments import cut_for_reuse, frozen_in, is_finite
from hubdesc.formats.native.runs import DAMAGE, Run
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.opening import open_checked, open_unchecked
from hubdesc.model.internals import has_values, local_value
from hubdesc.model.models import open_model
from hubdesc.model.tensors import to_array
from hubdesc.ranks.team import Team
from hubdesc.store.layout import RUN_LOCK
from hubdesc.store.locations import Place


class JointRun(Run):
    """It writes at once and not in the background: a thread may not use the training's collectives."""

    def __init__(
        self, team: Team, place: Place, options: ReadOptions, keep: Any, best: Any, base: Any
    ) -> None:
        self._team = team
        self._not_finite = 0
        with contextlib.ExitStack() as undo:
            with team.together("make the Checkpoints", roll_call=True):
                super().__init__(place, options, keep, best, base, holds=team.is_first)
                undo.callback(self.close)
                self.share_steps()
                # With the first rank's lock in sight, a rank has the very same files, and not copies.
                self._shares_files = bool(place.path) and any(map(place.has, (RUN_LOCK, f"{RUN_LOCK}-lease")))
                self._checkers = [rank for rank, does in enumerate(team.exchange(self._shares_files)) if does]
            undo.pop_all()

    def share_steps(self) -> None:
        own = [[*self.metrics.items()], [*self.damaged.items()], self._best]
        metrics, damaged, self._best = self._team.exchange(own)[0]
        self.metrics, self.damaged = dict(metrics), dict(damaged)

    def look_at(self, model: Any) -> None:
        """Each rank at its own parts, so that no weight is sent for this."""
        view = open_model(model, added=False)
        tensors = {**view.variables, **view.parameters}
        parts = {name: local_value(each) if each.is_dist() else each for name, each in tensors.items()}
        own = [n for n, part in parts.items() if has_values(part) and not is_finite(to_array(part))]
        self._not_finite = len(set().union(*self._team.exchange(own)) - view.ties.keys())

    def _count_not_finite(self) -> int:
        return self._not_finite

    def _open_to_resume(self, step: int) -> Contents:
        return self._mending(self._open_together, step, lambda mended: self._team.exchange(mended)[0])

    def _open_together(self, step: int) -> Contents:
        """A step that is damaged for one rank is so for all."""
        try:
            contents = self._check_own_files(step)
            verdict = {"digest": contents.digest}
        except DAMAGE as error:
            if self.place.path and not self._shares_files:
                hint = "To resume, every rank needs the run's folder."
                raise StorageError(str(error), hint=hint) from error
            verdict = {"damage": str(error)}
        verdicts = self._team.exchange(verdict)
        if damage := [each["damage"] for each in verdicts if "damage" in each]:
            raise IntegrityError(damage[0])
        if any(each != verdict for each in verdicts):
            raise StorageError(
                f"the ranks see different modules as step {step}",
                file=self.place.label,
                hint="Give every rank the same shared folder.",
            )
        return contents

    def _check_own_files(self, step: int) -> Contents:
        if not self._shares_files:
            return self._checked(step)
        place, turn = self.place_of(step), self._checkers.index(self._team.rank)
        checked = open_unchecked(place, self._options)
        checked.require_intact([*checked.listed][turn :: len(self._checkers)])
        return open_checked(place, dataclasses.replace(self._options, verify=False), checked.digest, None)

    def require_next(self, step: int) -> None:
        super().require_next(step)
        if len(steps := set(self._team.exchange(step))) > 1:
            raise UsageError(
                f"the ranks save different steps: {sorted(steps)}", hint="Give every rank the same number."
            )

    def _start(self, write: Callable[[Draft], None], draft: Draft) -> None:
        write(draft)

    def _store(self, draft: Draft, place: Place, last: Place | None, mending: bool) -> None:
        """Ranks keep no copies: each shard is written, and gives way to its twin in the last step."""
        cut_for_reuse(draft, frozen_in(draft.desc)).write(place, True, mending=mending, last=last)
