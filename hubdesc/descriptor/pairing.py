"""Where a restore puts each stored tensor, for whatever must follow it, as an optimizer's state does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """Tied aliases are listed like any other name. A stored name that `names` lacks is not used."""

    names: Mapping[str, str]  # stored name to the model's, for each tensor that is filled
    # The rest are the model's names.
    skipped: frozenset[str] = frozenset()  # they keep what they have: excluded, missing or mismatched
    resized: frozenset[str] = frozenset()
    transposed: frozenset[str] = frozenset()
    cast: frozenset[str] = frozenset()
