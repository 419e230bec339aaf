"""Whether a module is whole, and whether this installation has all that it needs."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hubdesc.catalog import open_source
from hubdesc.descriptor.manifest import TENSOR_ROLES, WEIGHTS
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import ChecksumError, DecodeError, IntegrityError, NotFoundError, VersionError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.measuring import non_finite_in
from hubdesc.formats.opening import check_pin, checked_pin
from hubdesc.module import Module, given_base
from hubdesc.store.files import naming
from hubdesc.store.locations import Location, Source, StorageOptions
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.objects import check_known, find_specs
from hubdesc.values.registry import BUILT_IN_NAMES

if TYPE_CHECKING:
    from hubdesc.formats.native.signatures import PublicKey

_NO_DIGESTS = "these files hold no digests: their structure was checked, but a changed value would not show"
_ONLY_CHECKSUMS = "these files hold no digests: their structure and their CRC-32 checksums were checked"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What `verify` found about a module, with the module's `format` and `digest`.

    The faults are files that are `missing` or `changed` (`reasons` says how), `malformed` training state,
    `unknown_types`, `unsupported_operators`, and the tensors in `non_finite`. `extra` lists files that are
    not part of the module, and `notes` says what could not be checked. Those two are not faults.
    """

    format: str | None = None
    digest: str | None = None  # None where damage keeps it from being known
    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # for each changed file, what is wrong
    extra: list[str] = field(default_factory=list)
    malformed: list[str] = field(default_factory=list)
    unknown_types: list[str] = field(default_factory=list)
    unsupported_operators: list[str] = field(default_factory=list)
    # By tensor, its counts of "nan" and "inf", and its "size". A run's begin with "optimizer_state/" or
    # "state_tensors/".
    non_finite: dict[str, dict[str, int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """True if no fault was found. `bool(verdict)` gives the same answer."""
        faults = self.missing, self.changed, self.malformed, self.unknown_types, self.unsupported_operators
        return not any(faults) and not self.non_finite

    def __bool__(self) -> bool:
        return self.ok


def verify(
    path: Source,
    *,
    allow_types: Collection[str] = (),
    finite: bool = False,
    digest: str | None = None,
    public_key: PublicKey | None = None,
    key: str | None = None,
    base: Source | Module | None = None,
    store: Location | None = None,
    max_bytes: int = MAX_BYTES,
    storage_options: StorageOptions = None,
) -> Verdict:
    """Check every file at `path`, and that hubdesc knows the model's types and operators.

    Damage is reported in the `Verdict`, and is not raised. `allow_types` names the types that your own code
    registers. `finite=True` reads every tensor, the optimizer's too, and counts NaN and infinity as faults.
    The other arguments are those of `load`, and a `digest` that is not the module's is a fault. Verifying
    needs no Paddle.
    """
    pin = checked_pin(digest)
    options = ReadOptions.checked(None, max_bytes, True, key, public_key)
    try:
        contents = open_source(
            path, store, options, digest=pin, with_base=base is None, storage_options=storage_options
        )
    except IntegrityError as error:  # in a file that lists the others
        if isinstance(error, NotFoundError) or not (error.missing or error.changed):
            raise
        reasons = dict.fromkeys(error.changed, error.problem)
        return Verdict(missing=list(error.missing), changed=list(reasons), reasons=reasons)
    notes = [contents.caveats.partial] if contents.caveats.partial else []
    of_the_base = {}
    if base is not None or contents.base_contents:
        from hubdesc.formats.native.adapters import attach_base

        try:
            if base is not None:
                attach_base(contents, given_base(base, storage_options))
            if contents.base_contents:
                contents.base_contents.require_intact()
                contents.base_contents.require_checksums()
        except IntegrityError as error:
            if isinstance(error, NotFoundError):
                raise
            contents.base_contents, of_the_base = None, {"the base": "; ".join(str(error).splitlines())}
    elif contents.base:
        notes.append(f"this is an adapter, and its base was not checked: {contents.base.digest}")
    allowed = {allow_types} if isinstance(allow_types, str) else set(allow_types)
    with naming(contents.label), contextlib.ExitStack() as afterwards:
        afterwards.callback(contents.forget_tensors)
        if public_key is None and contents.signature() is not None:
            notes.append("the module is signed, but no key was given to check that with")
        verdict = _verdict(contents, allowed, notes, of_the_base)
        if pin and verdict.digest:
            verdict = _against_pin(verdict, contents, pin)
        return _scanned(verdict, contents) if finite else verdict


def outside_the_digest(contents: Contents) -> list[str]:
    """The files beside a model in another format that converting takes something from, unpinned."""
    return sorted({*contents.caveats.unhashed, *contents.nearby.files})


def _against_pin(verdict: Verdict, contents: Contents, pin: str) -> Verdict:
    try:
        check_pin(contents, pin)
    except IntegrityError as error:
        reasons = {**verdict.reasons, "the digest": error.problem}
        return replace(verdict, changed=list(reasons), reasons=reasons)
    notes = [f"the digest does not cover the file {path}" for path in outside_the_digest(contents)]
    return replace(verdict, notes=verdict.notes + notes)


def _scanned(verdict: Verdict, contents: Contents) -> Verdict:
    found: dict[str, dict[str, int]] = {}
    notes = []
    for role in TENSOR_ROLES:
        try:
            if role is not WEIGHTS:
                counts = non_finite_in(getattr(contents, role.field))
                found |= {f"{role.field}/{name}": each for name, each in counts.items()}
            elif contents.base and not contents.base_contents:
                notes.append("the tensors that the adapter borrows were not searched for NaN and infinity")
                found |= non_finite_in(contents.own_weights)
            else:
                found |= non_finite_in(contents.weights, skipped=contents.desc.ties)
        except IntegrityError:
            if verdict.ok:  # damage that only reading the values shows must not pass
                raise
            notes.append(f"damage kept the {role.field} from being searched for NaN and infinity")
    return replace(verdict, non_finite=found, notes=verdict.notes + notes)


def _verdict(contents: Contents, allowed: set[str], notes: list[str], of_the_base: dict[str, str]) -> Verdict:
    from hubdesc.graph.reading import unsupported_features

    files = contents.check(contents.listed)
    changed, checksums = files.changed, {}
    if contents.listed and not files.missing and not changed:
        checksums = contents.check_checksums()
        changed = {path: problem for path, problem in checksums.items() if problem} or _undecodable(contents)
    is_whole = not files.missing and not changed
    if not contents.has_digests:
        is_covered = checksums and all(at.path in checksums for at in contents.weights.locations.values())
        notes.insert(0, _ONLY_CHECKSUMS if is_covered else _NO_DIGESTS)
    reasons = {**contents.caveats.damaged, **changed, **of_the_base}
    if pickled := contents.caveats.pickled_names - allowed:
        notes.append(
            "hubdesc runs nothing that a pickle names, "
            "but paddle.load or torch.load would run the unknown types"
        )
    try:
        graph = contents.graph()
    except IntegrityError:  # reported among the files
        graph = None
    else:
        if graph is None and contents.desc.signatures:
            names = ", ".join(contents.desc.signatures)
            notes.append(f"there is no graph, so to_layer cannot run these entry points: {names}")
    return Verdict(
        format=contents.format,
        digest=contents.digest if contents.has_digests or is_whole else None,
        missing=files.missing,
        changed=list(reasons),
        reasons=reasons,
        extra=sorted(contents.extra_files()),
        malformed=_malformed(contents) if is_whole and contents.listed else [],
        unknown_types=sorted(_unknown_types(contents.desc) - allowed | pickled),
        unsupported_operators=unsupported_features(graph, contents.desc) if graph else [],
        notes=notes,
    )


def _undecodable(contents: Contents) -> dict[str, str]:
    """The file, if any, with an array that is stored compressed or as text, and does not decode."""
    try:
        contents.check_tensors()
    except ChecksumError as error:
        if not error.changed:
            raise
        return dict.fromkeys(error.changed, error.problem)
    return {}


def _malformed(contents: Contents) -> list[str]:
    from hubdesc.optimizers.stored import check_training_state

    if contents.base_contents:
        contents.weights  # noqa: B018  # checks the base's tensors against the descriptor
    tensors: Any = contents.optimizer_state.locations, contents.state_tensors.locations
    try:
        check_training_state(contents.desc, *tensors)
    except VersionError:
        raise
    except DecodeError as error:
        return [str(error)]
    return []


def _unknown_types(desc: ModuleDesc) -> set[str]:
    from hubdesc.optimizers.kinds import KNOWN_NAMES

    values = [(spec.regularizer, spec.clip, spec.optimize_attr) for spec in set(desc.params.values())]
    specs = [spec for _, spec in find_specs([values, desc.extra_info, desc.plain_state])]
    check_known([spec for spec in specs if spec.name in BUILT_IN_NAMES], None, "attributes")
    of_the_run = {spec.name for _, spec in find_specs([desc.optimizer, desc.optimizers, desc.state])}
    return ({spec.name for spec in specs} | of_the_run - KNOWN_NAMES) - BUILT_IN_NAMES
