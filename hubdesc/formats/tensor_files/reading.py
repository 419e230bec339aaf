"""Files that hold weights and no graph, as a module."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from typing import Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import (
    ChecksumError,
    DecodeError,
    HubDescError,
    IntegrityError,
    UsageError,
    bullets,
)
from hubdesc.formats import kinds, weight_files
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.pickled.checkpoints import Checkpoint, is_array, take_apart
from hubdesc.formats.pickled.objects import parse
from hubdesc.formats.pickled.optimizer import read_optimizers
from hubdesc.formats.tensor_files import describing, distributed, finding, indexes, safetensors
from hubdesc.formats.tensor_files.finding import find
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.store.layout import is_clutter
from hubdesc.store.trees import Tree

__all__ = ["find", "read"]

_MOST_GROWTH = 16  # a pickle can name one array under any number of keys
_WEIGHT_NAME = re.compile(r"\.[wb]_\d+$")
# What PaddleNLP's trainer writes beside optimizer.pdopt.
_OF_A_TRAINER = re.compile(r"(?<![^/])(lora_|prefix_)?model_state(?=\.[^/]*$)")
_RANK_IN_NAME = re.compile(r"[._](tp|pp)\d\d\b")  # as PaddleNLP names them


def read(tree: Tree, found: str, options: ReadOptions) -> TensorFiles:
    return TensorFiles(tree, found, options)


class TensorFiles(ForeignContents):
    def __init__(self, tree: Tree, path: str, options: ReadOptions) -> None:
        super().__init__(tree, options)
        self._metadata: dict[str, str] = {}
        checkpoint = self._read_model(path) if path else self._read_records()
        tensors = checkpoint.tensors
        params = describing.params_of(tensors)
        self._check_growth({array.location for array in tensors.values()})  # before any are compared
        ties = describing.ties_among(tensors, self.opened, by_sample=options.only_looks)
        self._weights = Weights(
            {name: tensors[ties.get(name, name)].location for name in tensors}, self.opened
        )
        optimizers, state = self._read_optimizers(path, checkpoint)
        self._optimizer_state = Weights({key: array.location for key, array in state.items()}, self.opened)
        untied = [array for name, array in tensors.items() if name not in ties]
        self._check_growth([array.location for array in (*untied, *state.values())])
        is_torch = self._metadata.pop(safetensors.FORMAT, None) == safetensors.TORCH
        self.desc = ModuleDesc(
            params=params,
            ties=ties,
            internal_names={name: array.name for name, array in tensors.items() if array.name},
            layout="torch" if is_torch or describing.has_torch_names(tensors) else "paddle",
            extra_info=self._metadata | self._plain_values(checkpoint.rest),
            **optimizers,
        )
        if not tree.entry:
            self.add_files_beside(posixpath.dirname(path))

    @property
    def weights(self) -> Weights:
        return self._weights

    @property
    def optimizer_state(self) -> Weights:
        return self._optimizer_state

    def check_tensors(self) -> None:
        for weights in (self._weights, self._optimizer_state) if self.options.verify else ():
            with weights.reader(weights):
                pass

    def _read_model(self, path: str) -> Checkpoint:
        kind, name = finding.kind_of(self.tree, path), posixpath.basename(path)
        if kind == finding.INDEX:
            return Checkpoint(indexes.read_shards(self, path, self._read_flat))
        self._refuse_a_part(path)
        if kind not in (finding.METADATA, kinds.PICKLE):
            return Checkpoint(self._read_flat(path))
        if kind == finding.METADATA:
            root = distributed.read_ranks(self, path, self._read_flat)
            self.format = "distributed"
        else:
            root = self._read_pickle(path)
            self.format = "pdparams"
        self.has_keys = True
        return take_apart(root, self.options.key, name)

    def _refuse_a_part(self, path: str) -> None:
        """A rank's slices look like whole tensors."""
        name = posixpath.basename(path)
        metadata = path.removesuffix(name) + re.sub(r"^\d+_|\.\w+$", "", name) + ".metadata"
        if distributed.RANK_FILE.fullmatch(name) and self.tree.size(metadata) is not None:
            raise UsageError("this file holds one rank's pieces of the tensors", hint="Load its folder.")
        if distributed.RANK_FILE.fullmatch(name) and name.endswith(".distcp"):
            raise IntegrityError(
                f"{name} holds one rank's pieces, and {metadata}, which places them, is missing",
                missing=[metadata],
            )
        if indexes.SHARD.search(name) and not self.tree.entry:
            index = indexes.SHARD.sub("", path) + ".index.json"
            problem = f"{name} is one shard of a model, and {index}, which lists them all, is missing"
            raise IntegrityError(problem, missing=[index])
        if indexes.SHARD.search(name):
            self.notice(f"{name} is one shard of a model. Its index file opens the whole")
        elif _RANK_IN_NAME.search(name) or distributed.RANK_FILE.fullmatch(name):
            self.notice(f"by its name, {name} holds one rank's part of a model, whose tensors may be slices")

    def _read_pickle(self, path: str) -> Any:
        with self.parsing(path) as file:
            return parse(file, path, self.options.max_bytes)

    def _read_flat(self, path: str) -> dict[str, StoredArray]:
        """A file that is a model, a shard or a rank's part, and has nothing nested."""
        with self.parsing(path) as file:
            kind = kinds.kind_of(file.read(kinds.HEAD))
            if kind == kinds.RECORD:
                self.format = "weight files"
                return {path: StoredArray(TensorLocation(path, *weight_files.read_header(file)), path)}
            if kind == kinds.PICKLE:
                self.format, root = "pdparams", parse(file, path, self.options.max_bytes)
                entries = root.items() if type(root) is dict else ()
                return {key: value for key, value in entries if type(key) is str and is_array(value)}
            if kind != kinds.SAFETENSORS:
                raise ChecksumError("this is no weight file, or its first bytes are cut or damaged")
        self.format = "safetensors"
        tensors, metadata = safetensors.read_safetensors(self, path)
        self._metadata |= metadata
        return tensors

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
        is_stump = len(head) <= 20 and not head[:16].strip(b"\0") and bool(head or _WEIGHT_NAME.search(path))
        return is_stump or kinds.kind_of(head) in (kinds.RECORD, kinds.LFS_POINTER)

    def _read_optimizers(self, path: str, checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, Any]]:
        names = {name: array.name or name for name, array in checkpoint.tensors.items()}
        if checkpoint.optimizers:
            return read_optimizers(checkpoint.optimizers, names, is_array)
        for beside in self._optimizer_paths(path):
            try:
                if self.tree.size(beside) is not None:
                    return read_optimizers(self._read_pickle(beside), names, is_array)
            except HubDescError as error:
                problem = f"the optimizer's state is left out, as {beside} cannot be read: {error.problem}"
                self.unchecked = (*self.unchecked, problem)
                self.notice(problem)
        return {}, {}

    def _optimizer_paths(self, path: str) -> list[str]:
        own = posixpath.splitext(path.removesuffix(".index.json"))[0] + finding.OPTIMIZER
        paths = dict.fromkeys([own, _OF_A_TRAINER.sub("optimizer", own)])
        return [] if self.format != "pdparams" or path in paths else list(paths)

    def _check_growth(self, tensors: Iterable[TensorLocation]) -> None:
        needed = sum(location.size for location in tensors)
        present = sum(self.tree.size(path) or 0 for path in self.listed)
        if needed > _MOST_GROWTH * present + self.options.max_bytes:
            raise DecodeError(f"{present:,} bytes of files stand for {needed:,} bytes of tensors")

    def _plain_values(self, rest: dict[Any, Any]) -> dict[Any, Any]:
        plain = describing.PlainValues(self.opened)
        values: dict[Any, Any] = plain.read(rest)
        if plain.left_out:
            self.notice(
                "these arrays are too large for extra_info, and read as None:" + bullets(plain.left_out)
            )
        return values
