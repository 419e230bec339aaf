"""Files that hold weights and no graph, as a module."""

from __future__ import annotations

import functools
import math
import posixpath
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from io import BufferedReader
from typing import Any, BinaryIO, TypeVar

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec
from hubdesc.errors import (
    ChecksumError,
    DecodeError,
    HubDescError,
    IntegrityError,
    UnsupportedError,
    UsageError,
)
from hubdesc.formats import kinds, weight_files
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.pickled.arrays import StoredArray, with_arrays
from hubdesc.formats.pickled.checkpoints import Checkpoint, is_array, take_apart
from hubdesc.formats.tensor_files import finding, parts, torch_files
from hubdesc.formats.tensor_files.file_formats import FORMATS, FileFormat
from hubdesc.formats.tensor_files.finding import find
from hubdesc.formats.weights import Array, Opener, Reader, TensorLocation, Weights
from hubdesc.optimizers.pdopt import own_optimizers, read_optimizers
from hubdesc.store import progress
from hubdesc.store.files import naming
from hubdesc.store.layout import is_clutter
from hubdesc.store.trees import Tree

__all__ = ["find", "read"]

T = TypeVar("T")
_Optimizers = tuple[dict[str, Any], dict[str, Any]]  # the descriptor's fields, and the tensors

_MOST_GROWTH = 16  # a pickle can name one array under any number of keys
_WEIGHT_NAME = re.compile(r"\.[wb]_\d+$")
# What PaddleNLP's trainer writes beside optimizer.pdopt.
_OF_A_TRAINER = re.compile(r"(?<![^/])(lora_|prefix_)?model_state(?=\.[^/]*$)", re.IGNORECASE)
_TRAINED = ".pdema"  # where there is one, PaddleClas and PaddleDetection put the averages in the .pdparams
_LAST_COPY = re.compile(r"_deepcopy_\d+$")
_PROGRESS = (".states", ".pdstates")  # PaddleOCR's, and PaddleClas's or PaddleScience's
_EPOCHS = ("epoch", "last_epoch")  # in a .pdopt

_PYTORCH = FORMATS[kinds.PYTORCH].name
_TORCH_NAMES = ("running_mean", "running_var", "num_batches_tracked")


def read(tree: Tree, found: str, options: ReadOptions) -> TensorFiles:
    return TensorFiles(tree, found, options)


class TensorFiles(ForeignContents):
    def __init__(self, tree: Tree, path: str, options: ReadOptions) -> None:
        super().__init__(tree, options)
        self._is_torch = False
        self._beside: dict[Any, Any] = {}  # plain values from the files, but for the checkpoint's own
        self._unused: set[str] = set()
        self._torch_files: list[str] = []
        checkpoint = self._read_model(path) if path else self._read_records()
        tensors = checkpoint.tensors
        params = _params_of(tensors)
        self._check_sizes({array.location for array in tensors.values()})  # before any are compared
        ties = _ties_among(tensors, self.opened) if self.format != _PYTORCH else _same_views(tensors)
        self.locations = {name: tensors[ties.get(name, name)].location for name in tensors}
        optimizers, state = self._read_optimizers(path, checkpoint)
        self._read_progress(path)
        self.optimizer_locations = {key: array.location for key, array in state.items()}
        untied = [array for name, array in tensors.items() if name not in ties]
        self._check_sizes([array.location for array in (*untied, *state.values())])
        extra_info, plain_state = self._with_arrays_read(
            (self._beside | checkpoint.rest, checkpoint.plain_state)
        )
        self.desc = ModuleDesc(
            params=params,
            ties=ties,
            internal_names={name: array.name for name, array in tensors.items() if array.name},
            layout="torch" if self._is_torch or _has_torch_names(tensors) else "paddle",
            extra_info=extra_info,
            plain_state=plain_state,
            **optimizers,
        )
        if not tree.entry:
            self.add_files_beside(posixpath.dirname(path))

    @property
    def listed(self) -> Collection[str]:
        return dict.fromkeys(path for path in super().listed if path not in self._unused)

    def check_tensors(self) -> None:
        for weights in (self.weights, self.optimizer_state) if self.options.verify else ():
            with weights.reader(weights):
                pass

    def check_checksums(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for path in self._torch_files:
            with self.opened([path]) as files, naming(self.name_of(path)):
                try:
                    if members := torch_files.checksummed_members(path, files[path]):
                        self._check_members(members, files[path])
                        found[path] = None
                except ChecksumError as error:
                    found[path] = error.problem
        return found

    def _check_members(self, members: list[torch_files.Member], file: BufferedReader) -> None:
        self._check_sizes(member.location for member in members)
        progress.begin("Verifying", sum(member.location.size for member in members))
        for member in members:
            for block in member.blocks(file):
                progress.advance(len(block))

    def _read_model(self, path: str) -> Checkpoint:
        kind, name = finding.kind_of(self.tree, path), posixpath.basename(path)
        if kind == finding.INDEX:
            tensors = parts.read_shards(self, path, self._read_flat)
            ranks = {parts.rank_in(array.location.path) for array in tensors.values()}
            if parts.rank_in(path) or (len(ranks) == 1 and ranks != {None}):
                self._note_a_part(f"by their names, the shards of {name} hold one rank's part of a model")
            return Checkpoint(tensors)
        self._refuse_a_part(path)
        if kind == finding.METADATA:
            root = parts.read_ranks(self, path, self._read_flat)
            self.format = "distributed"
        elif kind in FORMATS and FORMATS[kind].is_nested:
            root = self._read(path)
        else:
            return Checkpoint(self._read_flat(path))
        self.has_keys = True
        return take_apart(root, self.options.key, name, is_torch=self.format == _PYTORCH)

    def _refuse_a_part(self, path: str) -> None:
        """A rank's slices look like whole tensors."""
        name = posixpath.basename(path)
        metadata = path.removesuffix(name) + re.sub(r"^\d+_|\.\w+$", "", name) + ".metadata"
        if parts.RANK_FILE.fullmatch(name) and self.tree.size(metadata) is not None:
            raise UsageError("this file holds one rank's pieces of the tensors", hint="Load its folder.")
        if parts.RANK_FILE.fullmatch(name) and name.lower().endswith(".distcp"):
            raise IntegrityError(
                f"{name} holds one rank's pieces, and {metadata}, which places them, is missing",
                missing=[metadata],
                hint="Gather all the files of the checkpoint in one folder.",
            )
        if parts.SHARD.search(name) and not self.tree.entry:
            index = parts.SHARD.sub("", path) + ".index.json"
            problem = f"{name} is one shard of a model, and {index}, which lists them all, is missing"
            raise IntegrityError(problem, missing=[index], hint="Put the index beside the shards.")
        if parts.SHARD.search(name):
            self._note_a_part(f"{name} is one shard of a model")
        elif parts.rank_in(name) or parts.RANK_FILE.fullmatch(name):
            self._note_a_part(
                f"by its name, {name} holds one rank's part of a model, whose tensors may be slices"
            )
        elif folder := parts.ranks_folder(self.tree, path):
            self._note_a_part(f"by its name, the folder {folder} holds one rank's part of a model")

    def _note_a_part(self, evidence: str) -> None:
        self.caveats.partial = evidence
        self.notice(evidence)

    def _note_damage(self, path: str, problem: str) -> None:
        """The weights are still of use, so this is no error until the whole is asked for."""
        self.caveats.damaged[path] = problem
        self.notice(f"{path}: {problem}")

    def _read(self, path: str, expected: FileFormat | None = None) -> Any:
        """The file's value. Unless one format is `expected`, the file's own becomes the module's."""
        with self.parsing(path) as file:
            file_format = expected or _format_of(file)
            parsed = file_format.read(self.tree, path, file, self.options.max_bytes)
        if not expected:
            self.format = file_format.name
        if file_format.name == _PYTORCH:
            self._torch_files.append(path)
        self._beside |= parsed.metadata
        self._is_torch |= parsed.is_torch
        self.caveats.pickled_names.update(parsed.pickled_names)
        if parsed.damage:
            self._note_damage(path, parsed.damage)
        return parsed.value

    def _read_beside(self, path: str, read: Callable[[Any], T]) -> T | None:
        try:
            return read(self._read(path, FORMATS[kinds.PICKLE]))
        except HubDescError as error:
            self._note_damage(path, f"it is left out, as it cannot be read: {error.problem}")
            return None

    def _read_flat(self, path: str) -> dict[str, StoredArray]:
        """A file that is a model, a shard or a rank's part, and has nothing nested."""
        root = self._read(path)
        entries = root if type(root) is dict else {}
        arrays = {key: value for key, value in entries.items() if type(key) is str and is_array(value)}
        if len(arrays) < len(entries):
            self._beside |= {key: value for key, value in entries.items() if key not in arrays}
        return arrays

    def _read_records(self) -> Checkpoint:
        """Paddle 1.x gives each variable a file of its name, in which a "/" makes a folder."""
        tensors: dict[str, StoredArray] = {}
        for path in self.tree.paths():
            if not is_clutter(path) and not path.startswith(".") and self._is_record(path):
                tensors |= self._read_flat(path)
        return Checkpoint(tensors)

    def _is_record(self, path: str) -> bool:
        """One that is cut, or a pointer to one, must not pass for an asset."""
        head = self.tree.head(path, kinds.HEAD)
        is_stump = not (head[:16] + head[20:]).strip(b"\0") and bool(head or _WEIGHT_NAME.search(path))
        is_known = kinds.kind_of(head) in (kinds.RECORD, kinds.LFS_POINTER)
        return is_stump or is_known or kinds.is_selected_rows(self.tree, path)

    def _read_optimizers(self, path: str, checkpoint: Checkpoint) -> _Optimizers:
        names = {name: array.name or name for name, array in checkpoint.tensors.items()}
        if self.format == _PYTORCH:
            self.caveats.no_optimizer_hint = "The state of PyTorch's optimizers is not read. Start a new one."
        elif checkpoint.optimizers:
            own, revealed = own_optimizers(checkpoint.key, checkpoint.networks, checkpoint.optimizers)
            if own:
                return read_optimizers(own, names | revealed, is_array)
            self.caveats.no_optimizer_hint = (
                f"The file's optimizers did not train {checkpoint.key!r}. "
                "To resume, choose the trained network with key=."
            )
        elif beside := self._find_beside(path, finding.OPTIMIZER):
            state = self._read_beside(beside, lambda root: self._read_pdopt(root, path, names))
            if path.lower().endswith(finding.PARAMS) and (trained := self._find_beside(path, _TRAINED)):
                self._unused.add(beside)
                self.caveats.unhashed.add(trained)
                self.tree.fetch(trained)  # a download's copy in the cache must show the same
                self.caveats.no_optimizer_hint = (
                    f"These are averaged weights. To resume, load {trained}, which holds those that "
                    f"{beside} trained. If it is the other way round in your run, move {trained} away."
                )
            elif state:
                return state
        return {}, {}

    def _read_pdopt(self, root: Any, path: str, names: dict[str, str]) -> _Optimizers:
        readings = [read_optimizers(root, names, is_array)]
        if path.lower().endswith(_TRAINED):  # PaddleDetection's is a deep copy of the state dict
            originals = {name: _LAST_COPY.sub("", internal) for name, internal in names.items()}
            readings.append(read_optimizers(root, originals, is_array))
        if type(root) is dict:
            self._beside |= {key: root[key] for key in _EPOCHS if key in root}
        return min(readings, key=_count_unmatched)

    def _read_progress(self, path: str) -> None:
        """The digest does not cover these files, so that one which was pinned without them holds."""
        for suffix in _PROGRESS:
            if beside := self._find_beside(path, suffix):
                head = self.tree.head(beside, kinds.HEAD)
                if kinds.kind_of(head) == kinds.PICKLE:
                    self.caveats.unhashed.add(beside)
                    value = self._read_beside(beside, lambda root: root)
                    if value is not None:
                        self._beside |= value if type(value) is dict else {suffix[1:]: value}
                elif not head.strip(b"\0"):
                    self._note_damage(beside, "it is left out, as it is empty or begins with zeros")

    def _find_beside(self, path: str, suffix: str) -> str | None:
        """The checkpoint's file with this suffix, which may be in upper case if the weights' is."""
        stem, own = posixpath.splitext(re.sub(r"(?i)\.index\.json$", "", path))
        if self.format != "pdparams" or own.lower() == suffix:
            return None
        for ending in (suffix, suffix.upper()) if own.isupper() else (suffix,):
            trainers = [_OF_A_TRAINER.sub("optimizer", stem + ending)] if suffix == finding.OPTIMIZER else []
            for beside in dict.fromkeys([stem + ending, *trainers]):
                if self.tree.size(beside) is not None:
                    if ending != suffix:  # as with the files of `_read_progress`
                        self.caveats.unhashed.add(beside)
                    return beside
        return None

    def _with_arrays_read(self, value: Any) -> Any:
        locations: set[TensorLocation] = set()
        with_arrays(value, lambda array: locations.add(array.location))
        self._check_sizes(locations)

        @functools.cache
        def read(location: TensorLocation, is_uint16: bool) -> Array:
            array = Weights({"": location}, self.opened)[""]
            return array.view("uint16") if is_uint16 else array

        return with_arrays(value, lambda array: read(array.location, array.is_uint16))

    def _check_sizes(self, tensors: Iterable[TensorLocation]) -> None:
        """Each lies within its file, and together they are not far larger than the files."""
        sizes = {path: self.tree.size(path) or 0 for path in self.listed}
        needed, present = 0, sum(sizes.values())
        for at in tensors:
            needed += (size := at.size)
            if at.origin or at.deflated_at:  # its reader has checked where it lies
                needed += max(0, sum(part.size for part in at.parts() if part.deflated_at) - size)
            elif at.offset + size > sizes.get(at.path, math.inf) and not at.pieces:
                problem = f"the file is cut: it ends inside the array at byte {at.offset:,}"
                raise ChecksumError(problem, file=self.name_of(at.path), changed=[at.path])
        if needed > _MOST_GROWTH * present + self.options.max_bytes:
            problem = f"{present:,} bytes of files stand for {needed:,} bytes of tensors"
            raise DecodeError(problem, hint="If you trust them, pass a larger max_bytes=.")


def _format_of(file: BinaryIO) -> FileFormat:
    kind = kinds.kind_of_file(file)
    if kind in FORMATS:
        return FORMATS[kind]
    if weight_files.is_selected_rows(file):
        raise weight_files.selected_rows()
    raise ChecksumError("this is no weight file, or its first bytes are cut or damaged")


def _count_unmatched(reading: _Optimizers) -> int:
    fields = reading[0]
    specs = [fields["optimizer"]] if "optimizer" in fields else fields["optimizers"].values()
    return sum(len(spec.fields["unmatched"]) for spec in specs)


def _params_of(tensors: Mapping[str, StoredArray]) -> dict[str, ParamSpec]:
    @functools.cache
    def spec(shape: tuple[int, ...], dtype: str) -> ParamSpec:
        return ParamSpec(shape=shape, dtype=dtype, unrecorded=ATTRIBUTES)

    for name, array in tensors.items():
        if (dtype := array.location.dtype) not in SAFETENSORS_CODES:
            raise UnsupportedError(f"hubdesc reads no tensors of dtype {dtype}", path=name, features=[dtype])
    return {name: spec(array.location.shape, array.location.dtype) for name, array in tensors.items()}


def _has_torch_names(tensors: Mapping[str, StoredArray]) -> bool:
    """A tensor with an internal name was Paddle's, whatever its model called it."""
    return any(not array.name and name.rpartition(".")[2] in _TORCH_NAMES for name, array in tensors.items())


def _ties_among(tensors: Mapping[str, StoredArray], opener: Opener) -> dict[str, str]:
    """Paddle stores a tied tensor under each of its keys, with one internal name.

    Weights from two processes have the same names too. If any namesakes differ, the file is such a
    mixture, where equal ones are no proof either: new biases are all zero. Then only one stored array
    under several keys is a tie.
    """
    by_name = _repeats({name: array.name for name, array in tensors.items() if array.name})
    locations = {name: array.location for name, array in tensors.items()}
    reader = Reader(locations, {}, opener)
    distinct = {(first, locations[name]): name for name, first in by_name.items()}
    if all(reader.are_copies(name, first) for (first, _), name in distinct.items()):
        return by_name
    return _repeats({name: (array.name, array.location) for name, array in tensors.items() if array.name})


def _same_views(tensors: Mapping[str, StoredArray]) -> dict[str, str]:
    """PyTorch stores a tied tensor once."""
    return _repeats({name: array.location for name, array in tensors.items() if array.location.size})


def _repeats(marks: Mapping[str, Hashable]) -> dict[str, str]:
    """For each name whose mark an earlier one has, that one."""
    firsts = {mark: name for name, mark in reversed(list(marks.items()))}
    return {name: firsts[mark] for name, mark in marks.items() if firsts[mark] != name}
