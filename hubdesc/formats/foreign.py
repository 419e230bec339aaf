"""What the formats without digests have in common."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from io import BufferedReader

from blake3 import blake3

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import DecodeError, HubDescError, IntegrityError, UnsupportedError, bullets
from hubdesc.formats import belongings, kinds, unreadable
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.store import progress, system
from hubdesc.store.files import digest_of, naming, regular_file_status
from hubdesc.store.layout import DOWNLOAD_MARK
from hubdesc.store.trees import Nearby, Tree

# A Hub repository holds one model in several frameworks' formats, and a training run holds its state.
_NO_ASSETS = (
    *(".pdparams", ".pdopt", ".pdema", ".pdmodel", ".pdiparams", ".pdiparams.info", ".distcp", ".metadata"),
    *(".safetensors", ".index.json", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".onnx_data"),
    *(".h5", ".msgpack", ".ot", ".gguf", ".tflite", ".tar", ".tar.gz", ".tgz", ".zip"),
    *(".meta", ".pdstates", ".nb", "__params__"),
)
_MODEL_KINDS = (kinds.SAFETENSORS, kinds.PICKLE, kinds.RECORD, kinds.PYTORCH, kinds.ONNX)
# A layer keeps its assets in memory, and a model may lie in a folder of downloads.
_MOST_ASSETS = 100
_LARGEST_ASSET = 64 * 2**20
_MOST_GUESSES = 5000  # of which files were added to a folder
_LONGEST_REFUSAL = 512  # of a server, saved by a download as the file


Stamp = tuple[int, ...]


def stamp(status: os.stat_result) -> Stamp:
    """Changes when the file is rewritten or replaced, but not when it is linked or moved."""
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def explaining(tree: Tree, path: str) -> Iterator[None]:
    """If the file does not parse, and something else is in its place, say what."""
    with naming(tree.name_of(path)):
        try:
            yield
        except DecodeError as error:
            head = tree.head(path, kinds.HEAD)
            if (tree.size(path) or 0) <= _LONGEST_REFUSAL:
                error.hint = unreadable.hint_for_text(head) or error.hint
            cause = unreadable.explain_file(head) or error
            if isinstance(cause, IntegrityError):
                cause.changed = cause.changed or (path,)
            raise cause from cause.__cause__


def report_on(tree: Tree, paths: Collection[str], check: Callable[[str, Stamp], None]) -> FileReport:
    """`check` sees each file that is there, and raises a `DecodeError` for a changed one."""
    report = FileReport()
    for path in paths:
        with naming(tree.name_of(path)):
            if (status := regular_file_status(tree.fetch(path))) is None:
                report.missing.append(path)
                continue
            try:
                check(path, stamp(status))
            except (DecodeError, UnsupportedError) as error:
                report.changed[path] = error.problem
    return report


def _is_small_and_plain(tree: Tree, path: str) -> bool:
    with contextlib.suppress(HubDescError):
        if (size := tree.size(path)) is not None and size <= _LARGEST_ASSET and not tree.leads_out(path):
            return kinds.kind_of(tree.head(path, kinds.HEAD)) not in (*_MODEL_KINDS, kinds.LFS_POINTER)
    return False


class ForeignContents(Contents):
    """A reader opens each of the model's files through `parsing`, and may fill `asset_paths`."""

    unchecked: Sequence[str] = (
        "these files hold no digests: their structure was checked, but a changed value would not show",
    )
    unhashed_params: Collection[str] = ()  # parameters whose names the digest does not cover

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        super().__init__(tree, options)
        self.asset_paths: dict[str, str] = {}
        self.unhashed: set[str] = set()
        self._parsed: dict[str, Stamp] = {}

    @contextlib.contextmanager
    def parsing(self, path: str) -> Iterator[BufferedReader]:
        """What is learnt from a file holds only while it stays the same, which `check` watches."""
        if not is_inner_path(path):
            raise DecodeError(f"the name {path!r} leads out of the model's folder", file=self.label)
        with naming(self.name_of(path)):
            if self.tree.size(path) is None:
                raise IntegrityError("the file is missing, and the model needs it", missing=[path])
            with self.tree.fetch(path).open("rb") as file:
                self._parsed[path] = stamp(os.fstat(file.fileno()))
                with explaining(self.tree, path):
                    yield file

    def add_files_beside(self, folder: str = "", skipped: Collection[str] = ()) -> None:
        """Make assets of the other files in a folder of the tree. Call it after parsing the model's.

        Hidden files, subfolders and other models' files are none.
        """
        tree, prefix = self.tree, folder and f"{folder.rstrip('/')}/"
        paths = [
            path
            for name in (tree.below(prefix[:-1]) if prefix else tree).names()
            if not name.startswith(".") and not name.lower().endswith(_NO_ASSETS)
            if is_inner_path(path := prefix + name) and path not in self._parsed and path not in skipped
        ]
        if len(paths) > _MOST_ASSETS:
            self.notice(f"{len(paths):,} other files lie beside the model, too many to be its assets")
            return
        left_out = {}
        for path in paths:
            size = tree.size(path)
            if size is None:
                continue
            if tree.leads_out(path):
                left_out[path] = "it is a link that leads out of the folder"
            elif (kind := kinds.kind_of(tree.head(path, kinds.HEAD))) in _MODEL_KINDS:
                continue
            elif kind == kinds.LFS_POINTER:
                left_out[path] = "it is a Git LFS pointer: run `git lfs pull`"
            elif size > _LARGEST_ASSET:
                left_out[path] = f"it is larger than {_LARGEST_ASSET // 2**20} MiB"
            else:
                self.asset_paths[path.removeprefix(prefix)] = path
        if left_out:
            self.notice("these files beside the model are not among its assets:" + bullets(left_out))

    @functools.cached_property
    def nearby(self) -> Nearby:
        home = self.home
        if home.entry and self.format != "export":  # a weight file that is named stands alone
            return Nearby({}, ())
        top = self.top
        folder = posixpath.dirname(top + next(iter(self._parsed), ""))
        paths: dict[str, str] = {}
        others = []
        for name, path in belongings.files_around(home, folder, {top + path for path in self.listed}):
            is_free = name not in self.assets and name not in paths and len(paths) < _MOST_ASSETS
            if is_free and belongings.belongs(name) and _is_small_and_plain(home, path):
                paths[name] = path
            elif not name.lower().endswith(_NO_ASSETS) and (not home.entry or "/" in name):
                others.append(path)
        return Nearby({name: home.fetch(path) for name, path in paths.items()}, others)

    def carried(self) -> Nearby:
        """A PaddleHub module declares a file by putting it under assets/."""
        paths = {n: p for n, p in self.assets.items() if p.startswith("assets/") or belongings.belongs(n)}
        self.require_intact(paths.values())
        top = self.top
        return Nearby(
            {**self.nearby.files, **{name: self.tree.fetch(path) for name, path in paths.items()}},
            [*(top + path for name, path in self.assets.items() if name not in paths), *self.nearby.others],
        )

    def notice(self, message: str) -> None:
        self.notices = [*self.notices, f"{self.label}: {message}"]

    @property
    def assets(self) -> Mapping[str, str]:
        return self.asset_paths

    @property
    def listed(self) -> Collection[str]:
        return dict.fromkeys([*self._parsed, *self.assets.values()])

    @functools.cached_property
    def digest(self) -> str:
        """Of the files' bytes in the order of parsing, the key, the tensors' names and the assets."""
        return self._digest_from(self._hash_files(self.assets).values())

    def _hash_files(self, assets: Mapping[str, str]) -> dict[str, bytes]:
        self.require_intact()
        named = [*(("", path) for path in self._parsed if path not in self.unhashed), *sorted(assets.items())]
        progress.begin("Hashing", sum(self.tree.size(path) or 0 for _, path in named))
        marks = {}
        for name, path in named:
            with naming(self.name_of(path)):
                marks[f"{name}\0{path}"] = name.encode() + b"\0" + digest_of(self.tree.fetch(path))
        return marks

    def _digest_from(self, marks: Iterable[bytes]) -> str:
        names = [name for name in self.desc.params if name not in self.unhashed_params]
        head = repr((self.format, self.options.key, names)).encode()
        return blake3(head + b"".join(marks)).hexdigest()

    def had_digest(self, digest: str) -> bool:
        """It had, if that is its digest without some files that hold no weights, as few as will do."""
        # Release 2 took Windows' download marks for assets.
        marked = [f"{path}:{DOWNLOAD_MARK}" for path in self.listed]
        marked = [path for path in marked if not system.name_fault(path) and self.tree.size(path) is not None]
        marks = self._hash_files({**self.assets, **{posixpath.basename(path): path for path in marked}})
        needed = {f"\0{part.path}" for at in self.weights.locations.values() for part in at.parts()}
        spare = [key for key in marks if key not in needed]
        added = (some for count in range(len(spare) + 1) for some in itertools.combinations(spare, count))
        return any(
            self._digest_from(mark for key, mark in marks.items() if key not in some) == digest
            for some in itertools.chain([spare], itertools.islice(added, _MOST_GUESSES))
        )

    def check(self, paths: Collection[str]) -> FileReport:
        return report_on(self.tree, paths, self._require_unchanged)

    def _require_unchanged(self, path: str, current: Stamp) -> None:
        if self._parsed.get(path, current) != current:
            raise DecodeError("the file has changed since it was loaded")
