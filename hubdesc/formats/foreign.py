"""What the formats without digests have in common: watching their files, and finding what belongs to them."""

from __future__ import annotations

import contextlib
import functools
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from io import BufferedReader

from blake3 import blake3

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import DecodeError, HubDescError, IntegrityError, UnsupportedError, bullets
from hubdesc.formats import kinds
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.old.adapters import earlier_folders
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
# A layer keeps its assets in memory, and a model may lie in a folder of downloads.
_MOST_ASSETS = 100
_LARGEST_ASSET = 64 * 2**20
_LONGEST_REFUSAL = 512  # of a server, saved by a download as the file


Stamp = tuple[int, ...]

_KINDS = re.compile(
    r"""
      ( (model|tokenizer|generation|(pre|post|image_|video_)?process(or|ing)?|feature_extractor|adapter|lora
        |prefix|quant(ize|ization)?|infer(ence)?|deploy|export|sentence_bert)[_-] )
      (config|cfg|configuration) \.(json|ya?ml)
    | (inference|deploy|model|pipeline) \.ya?ml
    | (.*[_.-])? (vocab|vocabs|vocabulary) ([_.-].*)? \.(txt|json|model|bpe) | vocab
    | (.*[_.-])? (dict|dictionary|charset) ([_.-].*)? \.txt | ppocr_keys.*\.txt | .*\.(dic|dict|vocab)
    | (tokenizer|special_tokens_map|added_tokens|chat_template)\.(json|jinja) | (merges|bpe_codes)\.txt
    | (stop_?words|phone_id_map|tone_id_map)\.txt
    | (.*[_.-])? (tokenizer|spiece|sentencepiece|spm|bpe) ([_.-].*)? \.model | .*\.(spm|tiktoken)
    | (readme|licen[cs]e|copying|notice|model_?card) ( ([_-][^.]*)? | ([_.-].*)? \.(md|txt|rst) )
    """,
    re.VERBOSE,
)
# Other programs and data sets have these too, as in docker/config.json and images/labels.txt.
_COMMON_KINDS = re.compile(
    r"""
      (config|cfg|configuration) \.(json|ya?ml)
    | (.*[_.-])? (labels?|label_?(list|map|names)|classes|class_?(list|map|names|index)|id2label|label2id
                 |synset(_words)?) \.(txt|json|ya?ml|pbtxt)
    | labels?[_-].*\.txt | .*\.(names|labels)
    """,
    re.VERBOSE,
)
_MODELS_FOLDER = re.compile(
    r"assets|conf|configs?|cfg|dict|labels?|vocab|tokenizer.*|(pre|post)?processor|\d+_pooling"
)
# A word in a path that tells of secrets, of a data set, or of other software.
_STRANGE = re.compile(
    r"(?<![a-z])(secrets?|private|credentials?|passw(or)?ds?|train|val|valid|test|eval|datasets?|logs?"
    r"|wandb|mlruns|v?env|node_modules|site-packages|third_party)(?![a-z])"
)
# A model that is named by its file may lie among anything, as in a folder of downloads.
_USUAL_FOLDERS = ("assets/", "conf/", "dict/", "tokenizer/", "vocab/")
_OF_A_MODEL = (
    ".pdparams",
    ".pdiparams",
    ".safetensors",
    ".onnx",
    "__model__",
    "hubdesc.pb",
    "module_desc.pb",
)
_DEEPEST, _MOST_FOLDERS = 2, 100


def stamp(status: os.stat_result) -> Stamp:
    """Changes when the file is rewritten or replaced, but not when it is linked or moved."""
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def needing(tree: Tree, path: str) -> Iterator[None]:
    """Around parsing a file. If it is missing, or something else is in its place, say so."""
    with naming(tree.name_of(path)):
        if tree.size(path) is None:
            raise IntegrityError(
                "the file is missing, and the model needs it", missing=[path], hint="Fetch the model again."
            )
        try:
            yield
        except DecodeError as error:
            head = tree.head(path, kinds.HEAD)
            if (tree.size(path) or 0) <= _LONGEST_REFUSAL:
                error.hint = kinds.hint_for_text(head) or error.hint
            cause = kinds.explain_file(head) or error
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
            return kinds.kind_of(tree.head(path, kinds.HEAD)) not in (*kinds.MODELS, kinds.LFS_POINTER)
    return False


class ForeignContents(Contents):
    """A reader opens each of its files through `parsing`, and sets `format`, `desc` and `locations`."""

    unhashed_params: Collection[str] = ()  # parameters whose names the digest does not cover

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        super().__init__(tree, options)
        self.asset_paths: dict[str, str] = {}
        self.locations: dict[str, TensorLocation] = {}  # of the weights, by their names in `desc`
        self.optimizer_locations: dict[str, TensorLocation] = {}
        self._parsed: dict[str, Stamp] = {}

    @contextlib.contextmanager
    def parsing(self, path: str) -> Iterator[BufferedReader]:
        """What is learnt from a file holds only while it stays the same, which `check` watches."""
        if not is_inner_path(path):
            raise DecodeError(f"the name {path!r} leads out of the model's folder", file=self.label)
        with needing(self.tree, path), self.tree.fetch(path).open("rb") as file:
            self._parsed[path] = stamp(os.fstat(file.fileno()))
            yield file

    def add_files_beside(self, folder: str = "", skipped: Collection[str] = ()) -> None:
        """Make assets of the other files in a folder of the tree. Call it after parsing the model's.

        Hidden files, subfolders and other models' files are none.
        """
        tree, prefix = self.tree, folder and f"{folder}/"
        paths = [
            path
            for name in (tree.below(folder) if folder else tree).names()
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
            elif (kind := kinds.kind_of(tree.head(path, kinds.HEAD))) in kinds.MODELS:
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
        for name, path in files_around(home, folder, {top + path for path in self.listed}):
            is_free = name not in self.assets and name not in paths and len(paths) < _MOST_ASSETS
            if is_free and belongs(name) and _is_small_and_plain(home, path):
                paths[name] = path
            elif not name.lower().endswith(_NO_ASSETS) and (not home.entry or "/" in name):
                others.append(path)
        return Nearby({name: home.fetch(path) for name, path in paths.items()}, others)

    def carried(self) -> Nearby:
        """A PaddleHub module declares a file by putting it under assets/."""
        paths = {n: p for n, p in self.assets.items() if p.startswith("assets/") or belongs(n)}
        self.require_intact(paths.values())
        top = self.top
        return Nearby(
            {**self.nearby.files, **{name: self.tree.fetch(path) for name, path in paths.items()}},
            [*(top + path for name, path in self.assets.items() if name not in paths), *self.nearby.others],
        )

    def notice(self, message: str) -> None:
        self.caveats.notices.append(f"{self.label}: {message}")

    @functools.cached_property
    def weights(self) -> Weights:
        return Weights(self.locations, self.opened)

    @functools.cached_property
    def optimizer_state(self) -> Weights:
        return Weights(self.optimizer_locations, self.opened)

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
        named = [
            *(("", path) for path in self._parsed if path not in self.caveats.unhashed),
            *sorted(assets.items()),
        ]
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
        """It had, if that is its digest without some files that hold no weights."""
        # Release 2 took Windows' download marks for assets.
        marked = [f"{path}:{DOWNLOAD_MARK}" for path in self.listed]
        marked = [path for path in marked if not system.name_fault(path) and self.tree.size(path) is not None]
        marks = self._hash_files({**self.assets, **{posixpath.basename(path): path for path in marked}})
        needed = {f"\0{part.path}" for at in self.weights.locations.values() for part in at.parts()}
        return digest in map(self._digest_from, earlier_folders(marks, needed))

    def check(self, paths: Collection[str]) -> FileReport:
        return report_on(self.tree, paths, self._require_unchanged)

    def _require_unchanged(self, path: str, current: Stamp) -> None:
        if self._parsed.get(path, current) != current:
            raise DecodeError("the file has changed since it was loaded", hint="Load it again.")


def belongs(name: str) -> bool:
    """Whether a file is the model's, by its name and the folders between the two.

    Writing publishes these, so anything doubtful stays.
    """
    *folders, file = name.lower().split("/")
    is_at_home = all(map(_MODELS_FOLDER.fullmatch, folders))
    is_kind = _KINDS.fullmatch(file) or (is_at_home and _COMMON_KINDS.fullmatch(file))
    return bool(is_kind) and not _STRANGE.search(name.lower())


def files_around(home: Tree, folder: str, own: Collection[str]) -> Iterator[tuple[str, str]]:
    """The name and the path of each file that is not `own`, from the model's folder outwards.

    A name starts at the nearest folder that holds both the file and the model. A folder that is not
    searched is given itself, with a "/" at its end.
    """
    own_folders = {f"{path.rsplit('/', up)[0]}/" for path in own for up in range(1, path.count("/") + 1)}
    starts = [f"{folder.rsplit('/', up)[0]}/" for up in range(folder.count("/") + 1) if folder] + [""]
    queue = [(start, "") for start in starts]
    for count, (start, inner) in enumerate(queue):
        here = start + inner
        is_other = bool(inner) and here not in own_folders
        if is_other and home.entry and inner not in _USUAL_FOLDERS:
            continue
        is_closed = is_other and (count > _MOST_FOLDERS or inner.count("/") > _DEEPEST)
        names = None if is_closed or _STRANGE.search(inner.lower()) else _names_in(home, here)
        if names is None or (is_other and any(name.lower().endswith(_OF_A_MODEL) for name in names)):
            yield inner, here
            continue
        for name in names:
            path = here + name
            if name.startswith(".") or path in own or path in starts or not is_inner_path(path.rstrip("/")):
                continue
            if name.endswith("/"):
                queue.append((start, inner + name))
            else:
                yield inner + name, path


def _names_in(home: Tree, folder: str) -> list[str] | None:
    try:
        if not folder:
            return home.names()
        return None if home.leads_out(folder) else home.below(posixpath.dirname(folder)).names()
    except HubDescError:  # another user's
        return None
