"""Whether a module is whole, and whether this installation has all that it needs."""

from __future__ import annotations

from dataclasses import dataclass, field

from hubdesc.descriptor.optimizer_names import KNOWN_NAMES
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.errors import IntegrityError, NotFoundError
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.graphs.formats import unsupported_features
from hubdesc.store.files import naming
from hubdesc.store.locations import Place
from hubdesc.values import paddle_types
from hubdesc.values.objects import check_objects, find_specs


@dataclass(frozen=True, kw_only=True)
class Verdict:
    format: str | None = None
    digest: str | None = None  # None where damage keeps it from being known
    missing: list[str] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)  # path to what is wrong
    extra: list[str] = field(default_factory=list)
    unknown_types: list[str] = field(default_factory=list)
    unsupported_operators: list[str] = field(default_factory=list)


def examine(location: str) -> Verdict:
    try:
        folder = open_unchecked(Place.of(location), ReadOptions())
    except IntegrityError as error:  # in a file that lists the others
        if isinstance(error, NotFoundError) or not (error.missing or error.changed):
            raise
        return Verdict(missing=list(error.missing), changed=dict.fromkeys(error.changed, error.problem))
    with naming(location):
        files = folder.check(folder.listed)
        is_native, is_whole = folder.has_digests, not files.missing and not files.changed
        if is_whole and folder.listed:
            folder.weights, folder.optimizer_state  # noqa: B018  # checks them against the descriptor
        damaged = {*files.missing, *files.changed}
        graph = None if any(path.startswith("graph-") for path in damaged) else folder.graph()
        return Verdict(
            format=folder.format,
            digest=folder.digest if is_native or is_whole else None,
            missing=files.missing,
            changed=files.changed,
            extra=sorted(folder.extra_files()),
            unknown_types=_unknown_types(folder.desc),
            unsupported_operators=unsupported_features(graph) if graph else [],
        )


def _unknown_types(desc: ModuleDesc) -> list[str]:
    values = [(spec.regularizer, spec.clip, spec.optimize_attr) for spec in set(desc.params.values())]
    specs = [spec for _, spec in find_specs([values, desc.extra_info])]
    check_objects([spec for spec in specs if spec.name in paddle_types.CURRENT_NAMES], None, "attributes")
    names = {spec.name for spec in specs} | {
        spec.name for _, spec in find_specs(desc.optimizer)
    } - KNOWN_NAMES
    return sorted(names - paddle_types.CURRENT_NAMES.keys())
