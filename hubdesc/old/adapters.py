"""An adapter of version 2 knows its base only by the digest of all the base's files."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping

_MOST_GUESSES = 5000


def earlier_folders(marks: Mapping[str, bytes], needed: Container[str]) -> Iterator[list[bytes]]:
    """The marks of the files that a base may have had, before some that are not `needed` were added.

    The likeliest come first: all the others were added, or as few as will do.
    """
    spare = [file for file in marks if file not in needed]
    some = (files for count in range(len(spare) + 1) for files in itertools.combinations(spare, count))
    for added in itertools.chain([spare], itertools.islice(some, _MOST_GUESSES)):
        yield [mark for file, mark in marks.items() if file not in added]
