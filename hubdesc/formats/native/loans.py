"""The notes, in a run's folder, of the tensors that adapters borrow from its steps. Pruning heeds them."""

from __future__ import annotations

import contextlib
import json
import re
from typing import NamedTuple

from hubdesc.descriptor.manifest import Base
from hubdesc.errors import HubDescError, StorageError
from hubdesc.formats.contents import Contents
from hubdesc.formats.native import layout
from hubdesc.formats.native.editing import place_to_change
from hubdesc.store import system
from hubdesc.store.files import write_flushed
from hubdesc.store.locations import Place

_NOTE = re.compile(r"adapter-[0-9a-f]{16}\.json")


class Loan(NamedTuple):
    names: tuple[str, ...]
    borrowed: bytes


def note_loan(base: Contents, loan: Base | None, adapter: str) -> None:
    """Does nothing unless the base is a step of a run."""
    if not (base.place and base.manifest and loan and loan.names and "step" in base.desc.extra_info):
        return
    step = place_to_change(base.place, base)
    if step.path:
        step = Place(step.label, path=system.resolved(base.tree.root))  # it may be named by a link
    if not layout.STEP.fullmatch(step.name()):
        return
    note = {"adapter": adapter, "borrowed": loan.borrowed.hex(), "names": sorted(set(loan.names.values()))}
    with contextlib.suppress(HubDescError):  # it is noted already, or the run is another's and read only
        place = step.parent().child(f"adapter-{loan.borrowed.hex()[:16]}.json")
        place.write_file(lambda file: write_flushed(file, json.dumps(note).encode()), False)
    if step.path and not step.has(layout.DESCRIPTOR):
        raise StorageError(
            "this step has just been pruned", file=step.label, hint="Give a later one as base=."
        )


def loans_in(run: Place) -> set[Loan]:
    loans = set()
    for name in filter(_NOTE.fullmatch, run.names()):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):  # a user's own file
            note = json.loads(run.read(name) or b"")
            loans.add(Loan(tuple(map(str, note["names"])), bytes.fromhex(note["borrowed"])))
    return loans
