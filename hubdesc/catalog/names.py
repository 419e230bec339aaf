"""Names, versions and requirements: which are valid, which are equal, and the folder that each gets."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from dataclasses import dataclass

from blake3 import blake3
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_version
from packaging.version import Version

from hubdesc.errors import UsageError
from hubdesc.store.locations import label_of

LONGEST = 128  # characters of a name, or of a version
NAME_RULE = f'A name has up to {LONGEST} letters and digits of any script, with "-", "_" or "." between them.'
VERSION_RULE = "A version is written as a Python package's is, such as 1.10, 2.0rc1 or 2026.3.1."


def canonical(name: str) -> str:
    """The spelling that all equal names share. Folding the case can undo a normal form."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"[-_.]+", "-", folded)


def is_name(name: object) -> bool:
    if not isinstance(name, str) or len(name) > LONGEST or len(folded := canonical(name)) > LONGEST:
        return False
    # "Cn" is unassigned, which may be a letter that a newer Python has published.
    kinds = map(unicodedata.category, folded.replace("-", ""))
    return all(folded.split("-")) and all(kind.startswith(("L", "M", "N", "Cn")) for kind in kinds)


def is_version(version: object) -> bool:
    if isinstance(version, str) and len(version) <= LONGEST and version.isascii():
        with contextlib.suppress(ValueError):
            return bool(Version(version))
    return False


def name_folder(name: str) -> str:
    return _folder(canonical(name))


def version_folder(version: str) -> str:
    return _folder(canonicalize_version(version))


def _folder(text: str) -> str:
    """The hash tells folders apart on any file system, and the words before it are for people."""
    words = re.findall(r"[a-z0-9]+", text[:32])
    return "-".join([*words, blake3(text.encode()).hexdigest(8)])


@dataclass(frozen=True)
class Requirement:
    """A name, and the versions of it that will do."""

    name: str
    versions: SpecifierSet

    @classmethod
    def of(cls, text: object) -> Requirement:
        if isinstance(text, str):
            # A Chinese keyboard gives full-width signs and commas.
            name, *rest = re.split(r"(?=[<>=!~])", unicodedata.normalize("NFKC", text), maxsplit=1)
            with contextlib.suppress(ValueError):
                if is_name(name.strip()):
                    versions = SpecifierSet("".join(rest))
                    versions.contains("0")  # a number may be too long to compare
                    return cls(name.strip(), versions)
        raise UsageError(
            f"{label_of(repr(text)):.200} is not a module's name, with or without versions",
            hint='Write it as for pip: "lac", "lac==1.2" or "lac>=1,<2". A path or a URL needs no store.',
        )

    @property
    def exact(self) -> str | None:
        """The one version that it names."""
        named = [each.version for each in self.versions if each.operator == "=="]
        return next(filter(is_version, named), None)

    def covers(self, version: str) -> bool:
        return self.versions.contains(version, prereleases=True)

    def accepts(self, version: str) -> bool:
        """Left to itself, `packaging` takes a pre-release when nothing else fits."""
        return self.versions.contains(version, prereleases=bool(self.versions.prereleases))

    def __str__(self) -> str:
        return f"{self.name}{self.versions}"
