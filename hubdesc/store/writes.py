"""What each kind of write may replace and must keep: a module's folder, an archive, or plain files."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import ChecksumError, DecodeError, ExistsError, NotFoundError, UsageError, bullets
from hubdesc.store import archives, packing, system, transactions
from hubdesc.store.files import digest_of, link_or_copy, write_flushed
from hubdesc.store.layout import Change, Layout, Stage, is_clutter
from hubdesc.store.stores import Store
from hubdesc.store.transactions import Transaction
from hubdesc.store.trees import Landing

Sign = Callable[[bytes], bytes]
# From the files that a write would change or remove, and all the names in their folder. It may refuse.
CheckReplaced = Callable[[Sequence[str], Sequence[str]], None]

_REPOSITORY_MARKS = {".git", ".git/", ".gitattributes"}


def write_folder(
    store: Store, layout: Layout, stage: Stage, *, overwrite: bool, mending: bool, reuse: Store | None
) -> None:
    with transactions.on_folder(store, layout, reuse) as transaction:
        if not mending:
            names = transaction.foreign_names()
            _check_replaceable(layout, transaction.old, names, overwrite, store.commits_at_once)
        staged = stage(transaction.work)
        transaction.commit(staged, kept=staged, mending=mending, reuse=reuse)


def edit_folder(store: Store, layout: Layout, change: Change, sign: Sign | None, supply: Path | None) -> None:
    with transactions.on_folder(store, layout) as transaction:
        kept, supplied = _change(layout, transaction.old, transaction.work, change, sign, supply)
        transaction.commit(supplied, kept=kept)


def _change(
    layout: Layout, old: bytes | None, folder: Path, change: Change, sign: Sign | None, supply: Path | None
) -> tuple[Sequence[FileEntry], Sequence[FileEntry]]:
    """Lay out the new index and its signature. Gives all that it lists, and what of that was supplied."""
    if old is None:
        raise NotFoundError(f"this is no module: {layout.index} is missing")
    write_flushed(folder / layout.index, new := change(old))
    if sign:
        write_flushed(folder / layout.signature, sign(new))
    listed = layout.listed_in(new) or ()
    if supply is None:
        return listed, []
    supplied = [entry for entry in listed if (supply / entry.path).exists()]
    for entry in supplied:
        (folder / entry.path).parent.mkdir(parents=True, exist_ok=True)
        system.flush(shutil.copyfile(supply / entry.path, folder / entry.path))
    return listed, supplied


def remove_folder(store: Store, layout: Layout) -> None:
    if store.names():
        with transactions.on_folder(store, layout) as transaction:
            transaction.remove()
    store.remove_if_empty()


def _check_replaceable(
    layout: Layout, index: bytes | None, names: Collection[str], overwrite: bool, is_repository: bool
) -> None:
    if index is not None and layout.is_index(index):
        if not overwrite:
            raise ExistsError("a module is already here", hint="Pass overwrite=True to replace it.")
        return
    _check_unprotected(layout, names)
    if not names:
        return
    is_card = all(name.upper().startswith(("README", "LICENSE")) for name in names)
    if index is not None or not (is_repository or is_card or _REPOSITORY_MARKS.intersection(names)):
        raise ExistsError("something that is not a hubdesc module is here", hint="Choose another path.")
    if not overwrite:
        raise ExistsError(
            "a repository's files are here, and no module",
            hint="Pass overwrite=True to save beside them. They stay as they are.",
        )


def _check_unprotected(layout: Layout, names: Collection[str]) -> None:
    for marker, reason in layout.protected.items():
        if marker in names:
            raise ExistsError(reason, hint="Convert it to another path.")


@contextlib.contextmanager
def replacing(store: Store, name: str, overwrite: bool, what: str = "it") -> Iterator[Transaction]:
    with transactions.on_file(store, name) as transaction:
        if transaction.exists and not overwrite:
            raise ExistsError("a file is already here", hint=f"Pass overwrite=True to replace {what}.")
        yield transaction


def write_files(
    transaction: Transaction,
    beside: Sequence[str],
    stage: Callable[[Path], None],
    check: CheckReplaced,
    overwrite: bool,
) -> None:
    """A file beside the transaction's own that already has the right bytes is in nobody's way."""
    store, name = transaction.store, transaction.name
    names = store.names()
    for path in beside:
        top, slash, _ = path.partition("/")
        if (top if slash else f"{top}/") in names:
            raise ExistsError(f"{top} is in the way of the file {path}", hint="Move it away.")
    (folder := transaction.work / "staged").mkdir()
    stage(folder)
    changed = [path for path in (*beside, name) if not transaction.holds(path, folder / path)]
    replaced = [path for path in changed if store.size_of(path) is not None]
    check(replaced, names)
    if replaced and not overwrite:
        problem = "other files of these names are already here:" + bullets(replaced)
        raise ExistsError(problem, hint="Pass overwrite=True to replace them.")
    transaction.replace_together(folder, changed)


def write_archive(store: Store, name: str, layout: Layout, stage: Stage, overwrite: bool) -> None:
    with replacing(store, name, overwrite, "a module") as transaction:
        old, added = _look_into(store, name, layout, transaction.work) if transaction.exists else (None, {})
        signature = added.pop(layout.signature, None)
        (folder := transaction.work / "module").mkdir()
        paths = [layout.index, *(entry.path for entry in stage(folder))]
        is_signed = (folder / layout.signature).exists()
        if signature and not is_signed and old == (folder / layout.index).read_bytes():
            added[layout.signature], signature = signature, None  # it still fits
        paths += [layout.signature] * is_signed
        for path, file in added.items():
            if path not in paths:
                link_or_copy(file, folder / path)
                paths.append(path)
            elif digest_of(file) != digest_of(folder / path):
                raise ExistsError(f"{path} is in the way, and belongs to no module", hint="Move it away.")
        kind = packing.kind_named_by(name)
        packing.pack(folder, paths, transaction.new, kind, first=(layout.index, layout.signature))
    if signature and not is_signed:
        transactions.warn_of_lost_signature(store.label, layout)


def _look_into(store: Store, name: str, layout: Layout, work: Path) -> tuple[bytes, dict[str, Path]]:
    """The index of an archive that may be replaced, and the files in it that the index does not list."""
    try:
        with store.opened(name, work) as file:
            if not archives.kind_of(file.peek(archives.HEAD)):
                raise DecodeError("it is no archive")
            tree = archives.ArchiveTree(file, Landing(work), store.label, lazily=True)
            index = tree.fetch(layout.index).read_bytes() if tree.size(layout.index) else b""
            if layout.is_index(index):
                return index, _unlisted(tree, layout, index)
            _check_unprotected(layout, tree.names())
    except DecodeError as error:
        raise ExistsError(f"a file that is not a module is here ({error.problem})") from error
    raise ExistsError("something that is not a hubdesc module is here", hint="Choose another path.")


def _unlisted(tree: archives.ArchiveTree, layout: Layout, index: bytes) -> dict[str, Path]:
    is_listed = layout.is_own_file  # for an index that is damaged, or comes from a newer writer
    with contextlib.suppress(DecodeError):
        is_listed = {entry.path for entry in layout.listed_in(index) or ()}.__contains__
    try:
        return tree.files_but(lambda path: path == layout.index or is_listed(path) or is_clutter(path))
    except (ChecksumError, DecodeError) as error:
        raise ExistsError(
            f"files that were added to this archive could be lost, because {error.problem}",
            hint="Take out what you need and delete it, or choose another path.",
        ) from error


def edit_file(
    store: Store, name: str, layout: Layout, change: Change, sign: Sign | None, supply: Path | None
) -> None:
    """A bare index, or an archive, which keeps its kind, its top folder and its other files."""
    with transactions.on_file(store, name) as transaction:
        if not transaction.exists:
            raise NotFoundError("there is no such folder or file")
        old = store.local_copy(name, transaction.work)
        if not (kind := archives.kind_of_file(old)):
            if sign:
                raise UsageError("a descriptor by itself cannot be signed", hint="Give the module.")
            transaction.new.write_bytes(change(old.read_bytes()))
            return
        tree = archives.ArchiveTree(old.open("rb"), Landing(transaction.work), store.label, lazily=False)
        index, signature = tree.fetch(layout.index), tree.fetch(layout.signature)
        before = index.read_bytes() if index.is_file() else None
        listed, supplied = _change(layout, before, tree.root, change, sign, supply)
        if before is None or (index.read_bytes() == before and not sign):
            return
        top = index.relative_to(tree.top).as_posix().removesuffix(layout.index)
        freed = {entry.path for entry in {*(layout.listed_in(before) or ())} - {*listed}} | {layout.signature}
        added = [entry.path for entry in supplied] + [layout.signature] * bool(sign)
        paths = {*tree.members()} - {top + path for path in freed} | {top + path for path in added}
        unsigns = signature.exists() and not sign
        packing.pack(tree.top, paths, transaction.new, kind, first=(layout.index, layout.signature))
    if unsigns:
        transactions.warn_of_lost_signature(store.label, layout)
